// The tests that run in each browser. They share one process, so that it is started only once.

import "./page/call-tree.js";
import "./page/comparison.js";
import "./page/flame-chart.js";
import "./page/flame-graph.js";
import "./page/history.js";
import "./page/memory.js";
import "./page/search.js";
import "./page/source.js";
import "./page/tables.js";
import "./page/tasks.js";
import "./page/timeline.js";
import "./page/whole-page.js";
