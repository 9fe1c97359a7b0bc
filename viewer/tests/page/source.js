import assert from "node:assert/strict";
import { click, open, page, press, test, text, texts } from "../browser.js";

const lines = () => texts("#source tr");

test("source shows a function's lines with their costs, under the filters", async () => {
  await open("shop-source");
  await press("Source");
  assert.equal(await text("#source-title"), "pack 400 ms, 21.1% of all");
  assert.deepEqual(await lines(), [
    "11 def pack(cart):",
    "300 ms 75.0% 12 packed = deflate(cart)",
    "13 # </script><img src=x onerror=window.owned=1>",
    "100 ms 25.0% 100 ms 25.0% 14 return sign(packed)",
  ]);
  assert.deepEqual(await texts("#source .remark"), []);
  assert.equal(await page.evaluate(() => document.images.length), 0);

  await click("#function-rows tr", "pack");
  await page.select("#labels select", "route=/cart");
  assert.equal((await lines())[3], "14 return sign(packed)");
  await click("#function-rows tr", "deflate");
  assert.deepEqual(await lines(), ["300 ms 100.0% 300 ms 100.0% 90"]);
  assert.match(await text("#source .remark"), /was not found.*--source-path/);
  await click("#function-rows tr", "main");
  assert.match(await text("#empty"), /no line numbers for main/);
});

test("source says when it may have changed, and how to get it if it is not there", async () => {
  await open("shop-changed", "#tab=source");
  assert.match(await text("#source .remark"), /may have changed/);

  await open("shop");
  await click("#function-rows tr", "pack");
  await click("#lines tr", "shop.py:14");
  assert.deepEqual(await texts("#source [aria-current]"), ["100 ms 25.0% 100 ms 25.0% 14"]);
  assert.match(await text("#source .remark"), /holds no source.*softstep view.*--source/);
});
