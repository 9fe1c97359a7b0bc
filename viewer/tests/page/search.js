import assert from "node:assert/strict";
import { box, isSeen, keys, open, page, search, table, test, text, texts } from "../browser.js";

test("search marks frames, narrows the table, counts each stack once and explains", async () => {
  await open("shop");
  await search("FL");
  assert.equal(await text("#matched"), "2 functions: 500 ms, 26.3%");
  assert.deepEqual(await texts(".highlight"), ["deflate", "flush", "flush", "deflate"]);
  assert.deepEqual(await table(), [
    "500 ms 26.3% 500 ms 26.3% deflate",
    "0 ms 0.0% 200 ms 10.5% flush",
  ]);
  await search("/^p[ao]/");
  assert.equal(await text("#matched"), "2 functions: 550 ms, 28.9%");
  await search("/(p/");
  assert.match(await text("#matched"), /^Not a regular expression: unterminated/);
  await search("p.*k");
  assert.match(await text("#matched"), /^No match. Write a pattern as \//);
  assert.deepEqual(await table(), []);
});

test("a match is scrolled into view, Enter steps through them, and Esc leaves the box", async () => {
  await open("flat");
  assert.equal(await isSeen(box("needle")), false);
  await search("needle");
  assert.equal(await isSeen(box("needle")), true);

  // These are too narrow to have boxes until they are zoomed to.
  await search("tiny99");
  await keys("Enter");
  const first = await text("#details-title");
  assert.equal(await isSeen(box(first)), true);
  await keys("Enter");
  assert.notEqual(await text("#details-title"), first);
  await page.keyboard.down("Shift");
  await keys("Enter");
  await page.keyboard.up("Shift");
  assert.equal(await text("#details-title"), first);

  await keys("Escape");
  assert.match(await page.evaluate(() => document.activeElement.ariaLabel), RegExp(`^${first};`));
  await keys("2");
  assert.equal(await page.$eval("#search", (input) => input.value), "");
  assert.equal(await text('#tabs [aria-pressed="true"]'), "Call tree");
});
