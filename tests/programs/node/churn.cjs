// For so many seconds: makes functions, has them optimised and deoptimised, and drops them among garbage.
// `callerN` calls only `calleeN`, which is on line N % 100 + 1 of `madeN.js`.

const vm = require("node:vm");
const { Worker, isMainThread } = require("node:worker_threads");

const VALUES = [1, 1.5, "text", { valueOf: () => 2 }, null];
const FEWEST = 8;
const kept = [];

function make(number) {
  const source = `${"\n".repeat(number % 100)}(() => { function callee${number}(row) { return [row.value + 1, { row }]; }
    return function caller${number}(rows) { let all = 0; for (const row of rows) all += callee${number}(row).length; return all; } })()`;
  return vm.runInThisContext(source, { filename: `made${number}.js` });
}

function churn(end, first) {
  // However slow the machine, it makes a few.
  for (let number = first; Date.now() < end || number < FEWEST * 2; number += 2) {
    const caller = make(number);
    for (const [index, value] of VALUES.entries()) {
      const rows = Array.from({ length: 500 }, () => ({ [`shape${index}`]: 0, value }));
      for (let round = 0; round < 20; round++) caller(rows);
      kept[(number * 5 + index) % 200] = rows;
    }
    if (number % 40 < 2) globalThis.gc();
  }
}

const end = Date.now() + 1000 * Number(process.argv[2]);
if (isMainThread) {
  // Each worker has a heap and code of its own, which it frees.
  const next = (first) => {
    const argv = [Math.min(1, (end - Date.now()) / 1000), first];
    if (argv[0] > 0) new Worker(__filename, { argv }).on("exit", () => next(first + 100_000));
  };
  const round = (first) => {
    churn(Math.min(end, Date.now() + 200), first);
    if (Date.now() < end) setImmediate(round, first + 1000);
  };
  next(1);
  round(0);
} else {
  churn(end, Number(process.argv[3]));
}
