import assert from "node:assert/strict";
import {
  back,
  boxesAt,
  click,
  drag,
  open,
  page,
  press,
  search,
  started,
  status,
  table,
  test,
} from "../browser.js";

const searched = () => page.$eval("#search", (input) => input.value);
const ground = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);

test("Back undoes one step: a whole search, even the first, but never the theme", async () => {
  await open("shop");
  await search("pol");
  await back();
  assert.equal(await searched(), "");

  await drag("#ticks", 0.2, 0.4);
  const [range, firstGround] = [await status(), await ground()];
  await search("pol");
  await press("Theme");
  const secondGround = await ground();
  assert.notEqual(secondGround, firstGround);
  await back();
  assert.deepEqual([await searched(), await status(), await ground()], ["", range, secondGround]);
  await back();
  assert.deepEqual([await status(), await ground()], ["Showing all 1.90 s", secondGround]);
});

test("states, labels, frames, inversion and sorting work, and survive a reload", async () => {
  await open("shop");
  await press("Running");
  await press("Inverted");
  assert.equal((await boxesAt(2))[0], "deflate; 500 ms, 71.4%");
  assert.deepEqual((await boxesAt(3)).slice(0, 2), ["pack; 300 ms, 42.9%", "flush; 200 ms, 28.6%"]);
  await press("Runtime");
  await click("th[data-sort=name] button");
  assert.deepEqual(await table(), [
    "300 ms 42.9% 300 ms 42.9% [no runtime frames]",
    "400 ms 57.1% 400 ms 57.1% pack",
    "0 ms 0.0% 400 ms 57.1% serve",
  ]);
  await page.select("#labels select", "route=/search");
  assert.equal(await status(), "Showing 100 ms of 1.90 s (5.3%)");

  const before = [await table(), await boxesAt(2)];
  await page.reload();
  await started();
  assert.deepEqual([await table(), await boxesAt(2)], before);
  await press("Reset");
  assert.equal(await status(), "Showing all 1.90 s");
});
