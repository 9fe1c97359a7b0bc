// Renders pages, 30 calls deep, in the turns that crossover.py asks for.

const inspector = require("node:inspector");
const readline = require("node:readline");
const vm = require("node:vm");

function render() {
  const items = Array.from({ length: 300 }, (_, index) => ({
    name: `item <${index}>`,
    price: (index * 7919) % 1000,
  }));
  items.sort((one, other) => one.price - other.price);
  const rows = items.map((item) => `<li>${item.name.replace(/</g, "&lt;")} ${item.price}`);
  return rows.join("\n") + JSON.stringify(items);
}

/** Each layer is a function of its own, in a file of its own, as in a framework. */
function page() {
  let handler = render;
  for (let layer = 0; layer < 30; layer++) {
    const wrap = vm.runInThisContext("(next) => () => next().slice(1)", `/layer${layer}.js`);
    handler = wrap(handler);
  }
  return handler;
}

function cpuSeconds() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}

const work = page();
// This is what --cpu-prof starts.
const session = new inspector.Session();
let state = "off";

readline.createInterface({ input: process.stdin }).on("line", (line) => {
  const [seconds, wanted] = line.split(" ");
  if (wanted === "on" && state === "off") {
    session.connect();
    for (const method of ["enable", "start"]) session.post(`Profiler.${method}`);
  } else if (wanted !== state) {
    session.disconnect();
  }
  state = wanted;
  const start = cpuSeconds();
  let pages = 0;
  for (; cpuSeconds() < start + Number(seconds); pages++) work();
  console.log(`pages_per_s=${pages / (cpuSeconds() - start)}`);
});
