// What the other programs share: known amounts of CPU time.

const fs = require("node:fs");

const STALL_MS = 20;
const AFTER_STALL_MS = 40;
const OVERRUNS = ".overruns";

/** The calling thread's, to within a tick of the kernel. Node.js 18 has only the process's. */
function cpuMs() {
  return Number(fs.readFileSync("/proc/thread-self/schedstat", "latin1").split(" ")[0]) / 1e6;
}

/** Repeats some work for this much CPU time. It treats a stall as `burn.h` does. */
function repeat(ms, work) {
  let now = cpuMs();
  const askedGoal = now + ms;
  let goal = askedGoal;
  while (now < goal) {
    const due = performance.now() + 3;
    do work();
    while (performance.now() < due);
    const roundMs = cpuMs() - now;
    now += roundMs;
    if (roundMs > STALL_MS && goal === askedGoal) {
      goal = Math.max(goal + roundMs, now + AFTER_STALL_MS);
      if (fs.existsSync(OVERRUNS)) fs.appendFileSync(OVERRUNS, `${goal - askedGoal}\n`);
    }
  }
}

let state = 1;

function spin() {
  for (let left = 5000; left > 0; left--) state = (Math.imul(state, 31) + left) & 0xffffff;
}

function burn(ms) {
  repeat(ms, spin);
}

module.exports = { burn, cpuMs, repeat };
