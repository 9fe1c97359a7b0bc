import assert from "node:assert/strict";
import {
  boxesAt,
  click,
  drag,
  keys,
  open,
  page,
  press,
  status,
  table,
  test,
  text,
  texts,
} from "../browser.js";

const rows = () => texts(".row");

test("the timeline shows the tree with execs and endings, and folds brief runs", async () => {
  await open("shop");
  assert.deepEqual(await rows(), [
    "All processes 8 1.90 s",
    "sh start.sh exit 0 10 1.00 s",
    "env → python3 shop.py SIGKILL 20 800 ms",
    "cc ×5 1 failed 100 ms",
    "env → busybox ls not followed exit 0 40 –",
  ]);
  await click(".row .fit", "cc");
  assert.equal(await status(), "Showing 100 ms of 1.90 s (5.3%)");
  assert.deepEqual(await boxesAt(2), ["cc; 100 ms, 100.0%"]);
  await click(".row .fit", "python3", { key: "Control" });
  assert.match(await status(), /^Showing 900 ms/);
  await click(".row .fit", "sh start", { key: "Shift" });
  assert.match(await status(), /^Showing 1.90 s of/);

  await click(".row", "SIGKILL", { part: ".twisty" });
  await click(".row .fit", "logger", { count: 2 });
  assert.equal((await table())[0], "200 ms 100.0% 200 ms 100.0% deflate");
});

test("a track has the colour of what its thread did, and a drag selects a range", async () => {
  await open("shop", "#theme=light");
  const track = await page.waitForSelector(".row:nth-child(3) canvas");
  const colours = await track.evaluate((canvas) =>
    [0.02, 0.3, 0.9].map((part) => {
      const pixel = canvas.getContext("2d").getImageData(canvas.width * part, 11, 1, 1);
      return [...pixel.data].join();
    }),
  );
  assert.deepEqual(colours, ["0,0,0,0", "25,148,115,255", "0,0,0,0"]);

  await drag(".row:nth-child(2) canvas", 0.4, 0.2);
  const shown = Number(/Showing (\d+) ms/.exec(await status())[1]);
  assert.ok(Math.abs(shown - 400) <= 4, `${shown} ms`);
});

test("a range cuts long samples to fit, and can be magnified", async () => {
  await open("shop", "#range=350_450");
  assert.deepEqual((await table()).slice(0, 3), [
    "100 ms 50.0% 100 ms 50.0% waitproc",
    "50.0 ms 25.0% 100 ms 50.0% pack",
    "50.0 ms 25.0% 50.0 ms 25.0% deflate",
  ]);
  await press("Magnify");
  assert.equal((await texts("#ticks span"))[0], "350 ms");

  await click(".row .fit", "python3");
  await click(".chip", "python3", { count: 2 });
  assert.equal(await text("#chips"), "350 ms – 450 ms");
});

test("a typed range is read only once both of its ends are there", async () => {
  await open("build", "#range=1000_2000");
  const type = async (...names) => {
    await click("#from", "", { count: 3 });
    await keys(...names);
    return text("#chips");
  };
  assert.equal(await type("4", "Tab", "5", "Enter"), "4.00 s – 5.00 s");
  assert.equal(await type("1", "Tab", "3", "Tab"), "1.00 s – 3.00 s");
  assert.equal(await type("2", "Escape"), "1.00 s – 3.00 s");
  assert.equal(await type("5", "Enter"), "3.00 s – 5.00 s");
});

test("processes sort by time, and an unfolded one says what it was given", async () => {
  await open("build");
  await click(".row", "×3", { part: ".twisty" });
  const names = async () => (await texts(".row .fit")).slice(2, 7);
  assert.deepEqual(await names(), ["cc1 ×3", "cc1 small.c", "cc1 big.c", "cc1 mid.c", "java Shop"]);
  await press("By time");
  assert.deepEqual(await names(), ["java Shop", "cc1 ×3", "cc1 big.c", "cc1 mid.c", "cc1 small.c"]);
});

/** For each process's row, whether the path's line is in it at 5%, 40% and 85% of the run. */
async function pathMarks() {
  await page.waitForSelector(".row:last-child canvas");
  return page.$$eval(".row canvas", (canvases) =>
    canvases.slice(1).map((canvas) => {
      const pen = canvas.getContext("2d");
      const at = (part) => pen.getImageData(canvas.width * part, canvas.height / 2, 1, 1).data;
      return [0.05, 0.4, 0.85]
        .map((part) => (at(part).join() === "18,56,168,255" ? "x" : "-"))
        .join("");
    }),
  );
}

test("the critical path is drawn through the rows of those that were waited for", async () => {
  const drawn = ["x--", "-x-", "---", "--x"];
  await open("steps", "#theme=light");
  assert.deepEqual(await pathMarks(), ["---", "---", "---", "---"]);
  await press("Critical path");
  assert.deepEqual(await pathMarks(), drawn);

  await open("path", "#theme=light");
  assert.deepEqual(await pathMarks(), drawn);
  assert.match(await text("#summary"), /1\.000 s on the critical path/);
  assert.equal((await table())[0], "600 ms 60.0% 600 ms 60.0% slow");
  assert.deepEqual(await boxesAt(2), ["main; 1.00 s, 100.0%"]);

  await open("build");
  assert.equal(await text("#path-toggle"), "");
});
