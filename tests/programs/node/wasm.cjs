// Spends 300 ms in WebAssembly.

const { repeat } = require("./work.cjs");

// (func (export "count") (param i32) (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
const WASM =
  "0061736d0100000001050160017f000302010007090105636f756e7400000a10010e000340200041016b22000d000b0b";

function runsWasm() {
  const module = new WebAssembly.Module(Buffer.from(WASM, "hex"));
  const { count } = new WebAssembly.Instance(module).exports;
  repeat(300, () => count(200_000));
}

module.exports = { runsWasm };
