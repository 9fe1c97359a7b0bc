// Spends 300 ms in each kind of code that is not a plain function in a file.

const vm = require("node:vm");
const { runsWasm } = require("./wasm.cjs");
const { burn, repeat } = require("./work.cjs");

const rows = Array.from({ length: 500 }, (_, index) => ({ index, name: `row ${index}` }));
const text = JSON.stringify(rows);

function parses() {
  repeat(300, () => JSON.parse(text));
}

function matches() {
  repeat(300, () => /(\w+)\W+(\w+)\W+never/.test(text));
}

// Loads from so many shapes go through a builtin that has no frame.
const shapes = Array.from({ length: 64 }, (_, index) => ({ [`own${index}`]: 0, a: 1, b: 2, c: 3 }));

function loads(shape) {
  return shape.a + shape.b + shape.c + shape.a + shape.b + shape.c + shape.a + shape.b + shape.c;
}

function loops() {
  let sum = 0;
  for (let index = 0; index < 2000; index++) sum += loads(shapes[index & 63]);
  return sum;
}

// The code of `outer`, with `middle` inlined, is thrown away while both are on the stack.
const settings = { scale: 1 };
const callees = [() => 0, () => 1];

function middle(index) {
  return callees[index]() + settings.scale;
}

function outer(index) {
  return middle(index) + 1;
}

function invalidates() {
  settings.scale = "other";
  burn(300);
}

parses();
matches();
runsWasm();
repeat(300, loops);
vm.runInThisContext("(function evaluated(burn) {\n burn(300) })", {
  filename: "made-up.js",
  lineOffset: 40,
})(burn);
let calls = 0;
repeat(150, () => outer(calls++ & 1));
callees[1] = invalidates;
outer(1);
