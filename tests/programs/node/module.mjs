// An ECMAScript module, whose name V8 has as a URL.

import { burn } from "./work.cjs";

function inModule() {
  burn(300);
}

await null;
inModule();
