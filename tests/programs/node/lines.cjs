// Spends a third of 750 ms on one line of `work` and two thirds on another, in a function that is inlined.

const { repeat } = require("./work.cjs");

// Each step needs the one before, so nothing is gained by moving or overlapping them.
function step(value) {
  return (Math.imul(value, value) + 3) % 999983;
}

function work(seed) {
  let value = seed;
  for (let left = 1000; left > 0; left--) value = step(value); // first
  // Long enough that the offsets of bytecodes need a prefix.
  if (value === 0.5) value = [seed, 70000, { seed }, `${seed}`].map((it) => it + 100000).length;
  for (let left = 2000; left > 0; left--) value = step(value); // second
  return value;
}

let last = 1;
repeat(750, () => {
  last = work(last);
});
