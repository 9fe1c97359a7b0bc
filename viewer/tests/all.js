// The page's tests, and also those that need only one browser, or none.

import "./page.js";
import "./exports.js";
import "./shorten.js";
