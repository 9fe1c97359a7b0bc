import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import {
  box,
  boxesAt,
  click,
  hostileNames,
  isSeen,
  keys,
  load,
  open,
  page,
  press,
  status,
  table,
  test,
  text,
  texts,
} from "../browser.js";

test("only the page's own script may run, and without it the page still says something", async () => {
  const withoutNonce = readFileSync("shop.html", "utf8").replace(/ nonce="[^"]*"/g, "");
  writeFileSync("blocked.html", withoutNonce.replace("</body>", "<script>window.ran = 1</script>"));
  await load("blocked.html");
  assert.equal(await page.evaluate(() => window.ran), undefined);
  assert.equal((await table())[1], "500.0 ms 26.3% 500.0 ms 26.3% deflate");
  assert.equal(await isSeen("#function-rows tr"), true);
  assert.match(await text("#remarks"), /3 samples.*dropped.*not followed: busybox/);
});

test("the keyboard alone reaches processes, frames and views", async () => {
  await open("shop");
  const tabTo = async (selector) => {
    for (let tabs = 0; (await texts(`${selector}:focus`)).length === 0; tabs++) {
      assert.ok(tabs < 30, `${selector} is no tab stop`);
      await keys("Tab");
    }
  };
  await tabTo(".row");
  await keys("ArrowDown", "ArrowDown", "Enter");
  assert.match(await status(), /^Showing 800 ms/);
  await tabTo(".box");
  await keys("ArrowDown", "ArrowDown", "ArrowRight", "Enter");
  assert.equal(await text("#details-title"), "start_thread");
  await keys("Escape", "Escape", "3");
  assert.equal(await status(), "Showing all 1.90 s");
  assert.equal(await isSeen("#chart .thread"), true);
});

test("hostile names stay text everywhere", async () => {
  await open("hostile");
  await click("#function-rows [title*=onerror]");
  await click(".row:nth-child(2) .fit");
  await keys("2", "3", "4");
  await press("Reset");
  const names = await page.$$eval("#function-rows .fit", (all) => all.map((item) => item.title));
  assert.equal(names.length, hostileNames.length);
  for (const index of [0, 1, 2, 5, 6]) assert.ok(names.includes(hostileNames[index]));
  assert.ok(names.includes("new\\nline 7"));
  const harm = () => [Boolean(window.owned), document.images.length, document.scripts.length];
  assert.deepEqual(await page.evaluate(harm), [false, 0, 6]);
});

test("an imported profile, an empty one and a nonsensical link all open", async () => {
  await open("imported", "#range=5_9&zoom=99_x&processes=7&func=-1&sort=z&tab=z&line=x");
  assert.deepEqual(await boxesAt(3), [
    "a; 3.0 ms, 75.0%; Self: 3.0 ms, 75.0%",
    "b; 1.0 ms, 25.0%; Self: 1.0 ms, 25.0%",
  ]);
  assert.deepEqual(await texts("#timeline"), []);
  await press("Flame chart");
  assert.match(await text("#empty"), /do not say when they were taken/);
  await open("empty");
  assert.equal(await text("#empty"), "No samples here.");
});

test("each language that softstep reads has a name and a colour of its own", async () => {
  await open("languages");
  const names = ["Java", "JavaScript", "Native", "PHP", "Python", "Ruby"];
  assert.deepEqual((await texts("#kind-legend span")).sort(), names);
  const colours = await page.$$eval("#kind-legend span", (items) =>
    items.map((item) => getComputedStyle(item).getPropertyValue("--colour")),
  );
  // One that the theme lacks is made up, as a hue.
  assert.equal(new Set(colours.filter((colour) => colour.includes("#"))).size, names.length);
});

test("a language, a state and a unit that the page does not know are shown by name", async () => {
  await open("novel");
  assert.deepEqual(await texts("#kind-legend span"), ["Lua", "Native"]);
  const colour = (name) => page.$eval(box(name), (item) => getComputedStyle(item).backgroundColor);
  assert.equal(new Set([await colour("draw"), await colour("main"), "rgba(0, 0, 0, 0)"]).size, 3);
  await press("Parked");
  assert.equal(await status(), "Showing 10.0 ms of 40.0 ms (25.0%)");

  await open("energy", "#range=20_40");
  assert.equal(await status(), "Showing 3 joules of 12 joules (25.0%)");
});

test("the heading counts a thread for each process that was never sampled", async () => {
  await open("build");
  assert.match(await text("#summary"), /^7 processes · 7 threads/);
});

test("at 420 px a folded row keeps its count, and no view is wider than the screen", async () => {
  await open("shop-source", "", 420);
  const fold = await page.$eval(".row:nth-child(4) .fit", (item) => [
    item.textContent,
    item.scrollWidth <= item.clientWidth,
  ]);
  assert.deepEqual(fold, ["cc ×5", true]);
  for (const view of ["1", "2", "3", "4"]) {
    await keys(view);
    assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= 420, view);
  }
});
