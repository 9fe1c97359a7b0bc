// Spends 400 ms, nearly all in the kernel, after its event loop has begun to use io_uring if it can.

const fs = require("node:fs");
const { repeat } = require("./work.cjs");

function reads() {
  const [zero, buffer] = [fs.openSync("/dev/zero"), Buffer.alloc(4 << 20)];
  repeat(400, () => fs.readSync(zero, buffer));
}

setTimeout(reads, 5);
