import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { box, click, open, page, press, status, table, test, texts } from "../browser.js";

/** Each function that moved by itself, with its two changes, from rows of `diff` or of the page. */
function changes(rows) {
  const words = rows.map((row) => row.replaceAll("−", "-").replaceAll("%", "").split(/ +/));
  const moved = words.map((row) => [
    row.at(-1),
    ...row.filter((word) => /^[+-](?!0\.0)\d/.test(word)),
  ]);
  return moved.filter((row) => row.length === 3);
}

test("a comparison has the figures of `softstep diff`, by amounts and by shares", async () => {
  await open("changes");
  assert.equal(await status(), "1.00 s → 1.42 s: +42.0%*, with noise of 11.5%");
  assert.equal((await table())[0], "200 ms 700 ms +50.0%* 200 ms 700 ms +50.0%* parse");
  for (const by of ["Amounts", "Shares"]) {
    await press(by);
    const printed = changes(readFileSync(`diff-${by}.txt`, "utf8").split("\n"));
    assert.equal(printed.length, 4);
    assert.deepEqual(changes(await table()), printed);
  }
});

test("a comparison colours what grew and shrank, and draws what has vanished", async () => {
  await open("changes");
  const colours = await page.$$eval('.box[aria-level="3"]', (boxes) =>
    boxes.map((item) => `${item.ariaLabel} ${item.style.getPropertyValue("--colour")}`),
  );
  assert.deepEqual(colours, [
    "steady; 500 ms → 520 ms, +2.0% var(--marker)",
    "parse; 200 ms → 700 ms, +50.0%* var(--grew)",
    "legacy; 300 ms → 0 ms, −30.0%* var(--shrank)",
    "cache; 0 ms → 200 ms, +20.0%* var(--grew)",
  ]);
  await click(box("legacy"));
  assert.deepEqual(await texts("#callers tr"), ["300 ms 0 ms −30.0%* main"]);
  await press("Call tree");
  assert.deepEqual(await texts("#tree-rows .name"), ["main", "parse", "legacy", "cache", "steady"]);
});
