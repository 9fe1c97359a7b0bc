import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { back, click, open, page, press, status, table, test, text, texts } from "../browser.js";

/** The functions that have a self value, each with that. */
async function leaves() {
  const rows = (await table()).map((row) => /^(.+?) [\d.]+% .*% (.+)$/.exec(row));
  return rows.filter(([, own]) => !/^0\b/.test(own)).map(([, own, name]) => `${name} ${own}`);
}

test("one page has time and every measure of the heap", async () => {
  await open("leaky");
  assert.deepEqual(await leaves(), ["serve 100 ms"]);
  await press("Live");
  assert.deepEqual(await leaves(), ["remember 120.0 MiB", "load 4.0 MiB"]);
  await press("Allocations");
  assert.equal((await leaves())[0], "parse 2,048");
  await press("Allocated");
  assert.equal(await status(), "Showing all 342.0 MiB");
  await press("Peak");
  assert.equal(await status(), "Showing 244.0 MiB, at 7.50 s");
  await click(".row .fit", "server");
  assert.equal(await status(), "Showing 120.0 MiB, at 23.00 s");
  await back();
  await back();
  assert.equal(await status(), "Showing all 342.0 MiB");
});

test("a range means what --from and --to do, for a noisy heap too", async () => {
  await open("noisy");
  assert.match(await status(), /^Showing .* MiB, at /);
  const reports = JSON.parse(readFileSync("noisy.json", "utf8"));
  assert.ok(reports.length > 5);
  for (const { fragment, rows } of reports) {
    await page.evaluate(async (hash) => {
      location.hash = hash;
      await new Promise((resolve) => addEventListener("hashchange", resolve, { once: true }));
    }, fragment);
    assert.deepEqual(await leaves(), rows, fragment);
  }
});

test("the timeline has the heap and the resident size of what is selected", async () => {
  await open("leaky", "#theme=light");
  assert.deepEqual(await texts("#memory .swatch"), ["Heap to 244.0 MiB", "Resident to 300.0 MiB"]);
  const colours = await page.$eval("#memory canvas", (canvas) =>
    [0.1, 0.6, 0.9].map((part) => {
      const { data } = canvas.getContext("2d").getImageData(canvas.width * 0.9, 52 * part, 1, 1);
      return [...data].join();
    }),
  );
  assert.deepEqual(colours, ["0,0,0,0", "213,219,229,255", "139,111,216,255"]);
  await click(".row .fit", "convert");
  assert.deepEqual(await texts("#memory .swatch"), ["Heap to 204.0 MiB", "Resident to 210.0 MiB"]);

  await open("build");
  assert.equal(await text("#memory"), "Resident to 80.0 MiB");
  assert.equal(await text("#measures"), "");
});
