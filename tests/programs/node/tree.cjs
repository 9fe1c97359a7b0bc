// Spends 300 ms of CPU time in each of a few places all over a tree, and is then killed.

const { execFileSync } = require("node:child_process");
const cluster = require("node:cluster");
const { once } = require("node:events");
const { Worker, isMainThread } = require("node:worker_threads");
const { burn, cpuMs } = require("./work.cjs");

class Shop {
  größe() {
    burn(300);
  }
}

function calledBack() {
  burn(300);
}

function callsAddon() {
  require(process.argv[2]).burnAndCall(300, calledBack);
}

/** One collection may last as long as a stall, so this prints the time that it has taken. */
function collects() {
  const [start, kept] = [cpuMs(), Array.from({ length: 50_000 }, (_, index) => ({ index }))];
  while (cpuMs() < start + 300) globalThis.gc();
  console.log("collected", cpuMs() - start, kept.length);
}

function inWorker() {
  burn(300);
}

function inCluster() {
  burn(300);
  cluster.worker.disconnect();
}

function lastBeforeKill() {
  burn(300);
  process.kill(process.pid, "SIGKILL");
}

async function main() {
  const others = [once(new Worker(__filename), "exit"), once(cluster.fork(), "exit")];
  new Shop().größe();
  callsAddon();
  collects();
  execFileSync(process.execPath, ["in 100% a module.mjs"]);
  await Promise.all(others);
  lastBeforeKill();
}

if (!isMainThread) inWorker();
else if (cluster.isWorker) inCluster();
else main();
