// A worker sleeps in a function. The main thread prints its id and works until the file `stop` is made.

const fs = require("node:fs");
const { Worker, isMainThread } = require("node:worker_threads");
const { burn } = require("./work.cjs");

function sleeps() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0); // the worker stops here
}

function works() {
  while (!fs.existsSync("stop")) burn(10);
  process.kill(process.pid, "SIGTERM");
}

if (isMainThread) {
  new Worker(__filename, { argv: [] }).on("message", () => {
    fs.writeSync(1, `pid ${process.pid}\n`);
    works();
  });
} else {
  require("node:worker_threads").parentPort.postMessage("started");
  sleeps();
}
