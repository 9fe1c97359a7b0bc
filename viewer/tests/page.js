// The viewer, as a user drives it. `shop` is scripted in crates/cli/tests/reading/script.rs.

import assert from "node:assert/strict";
import { test } from "node:test";
import { hostileNames, open } from "./browser.js";

async function viewer(t, name = "shop", fragment = "") {
  const page = await open(t, `${name}.html`, fragment);
  await page.waitForSelector("body.ready");
  return page;
}

const lines = async (page, selector) =>
  (await page.locator(selector).allInnerTexts()).map((text) => text.replace(/\s+/g, " ").trim());
const table = (page) => lines(page, "#function-rows tr");
const status = (page) => page.innerText("#status");
const box = (page, name) => page.locator(`.box[aria-label^="${name};"]`);
const row = (page, text) => page.locator(".row .name", { hasText: text });
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
const boxesAt = (page, level) =>
  page.$$eval(`.box[aria-level="${level}"]`, (boxes) => boxes.map((item) => item.ariaLabel));

test("without a script the page still holds the heaviest functions and the warnings", async (t) => {
  const page = await open(t, "shop.html", "", { javaScriptEnabled: false });
  assert.equal((await table(page))[1], "500.0 ms 26.3% 500.0 ms 26.3% deflate");
  assert.match(await page.innerText("#remarks"), /3 samples.*dropped[\s\S]*not followed: busybox/);
});

test("the timeline shows the tree with execs and endings, and folds brief runs", async (t) => {
  const page = await viewer(t);
  assert.deepEqual(await lines(page, ".row"), [
    "All processes 8 1.90 s",
    "sh 10 exit 0 1.00 s",
    "env → python3 20 SIGKILL 800 ms",
    "cc ×5 1 failed 100 ms",
    "env → busybox 40 not followed exit 0 –",
  ]);
  await row(page, "cc").click();
  assert.equal(await status(page), "Showing 100 ms of 1.90 s (5.3%)");
  assert.deepEqual(await boxesAt(page, 2), ["cc; 100 ms, 100.0%"]);
  await row(page, "python3").click({ modifiers: ["Control"] });
  assert.match(await status(page), /^Showing 900 ms/);
  await row(page, /^sh$/).click({ modifiers: ["Shift"] });
  assert.match(await status(page), /^Showing 1.90 s of/);

  await page.locator(".row", { hasText: "×5" }).locator(".twisty").click();
  assert.ok((await lines(page, ".row")).includes("cc 33 exit 1 20.0 ms"));
  await page.locator(".row", { hasText: "SIGKILL" }).locator(".twisty").click();
  await row(page, "logger").click();
  assert.equal((await table(page))[0], "200 ms 100.0% 200 ms 100.0% deflate");
});

test("a track is painted in the colour of what its thread was doing", async (t) => {
  const page = await viewer(t, "shop", "#theme=light");
  const track = page.locator(".row", { hasText: "SIGKILL" }).locator("canvas");
  const colours = await track.evaluate((canvas) =>
    [0.02, 0.3, 0.9].map((part) => {
      const pixel = canvas.getContext("2d").getImageData(canvas.width * part, 11, 1, 1);
      return [...pixel.data].join();
    }),
  );
  assert.deepEqual(colours, ["0,0,0,0", "25,148,115,255", "0,0,0,0"]);
});

test("dragging selects a range, which cuts long samples to fit and can be magnified", async (t) => {
  const page = await viewer(t);
  const { x, y, width } = await page.locator(".row canvas").nth(1).boundingBox();
  await page.mouse.move(x + 0.4 * width, y + 8);
  await page.mouse.down();
  await page.mouse.move(x + 0.2 * width, y + 8, { steps: 3 });
  await page.mouse.up();
  const shown = Number(/Showing (\d+) ms/.exec(await status(page))[1]);
  assert.ok(Math.abs(shown - 400) <= 4, `${shown} ms`);

  await page.fill("#from", "0.35");
  await page.fill("#to", "0.45");
  await page.keyboard.press("Enter");
  assert.deepEqual((await table(page)).slice(0, 3), [
    "100 ms 50.0% 100 ms 50.0% waitproc",
    "50.0 ms 25.0% 100 ms 50.0% pack",
    "50.0 ms 25.0% 50.0 ms 25.0% deflate",
  ]);
  await press(page, "Magnify");
  assert.equal((await lines(page, "#ticks span"))[0], "350 ms");
});

test("clicking a frame zooms to it and shows its lines, callers and callees", async (t) => {
  const page = await viewer(t);
  const colour = (name) =>
    box(page, name).evaluate((item) => item.style.getPropertyValue("--colour"));
  assert.deepEqual(
    [await colour("pack"), await colour("poll")],
    ["var(--python)", "var(--native)"],
  );
  await box(page, "pack").click();
  const width = async (name) => (await box(page, name).boundingBox()).width;
  assert.ok(Math.abs((await width("deflate")) / (await width("all")) - 0.75) < 0.01);
  assert.equal(await box(page, "compile").count(), 0);
  assert.deepEqual(await lines(page, "#details tr"), [
    "300 ms 75.0% shop.py:12",
    "100 ms 25.0% shop.py:14",
    "400 ms 100.0% serve",
    "300 ms 75.0% deflate",
  ]);
  await page.click("#callees tr");
  assert.deepEqual(await lines(page, "#callers tr"), ["300 ms 60.0% pack", "200 ms 40.0% flush"]);
  await page.goBack();
  assert.equal(await page.innerText("#details-title"), "pack");
});

test("search marks frames, narrows the table and counts each stack once", async (t) => {
  const page = await viewer(t);
  await page.fill("#search", "FL");
  assert.equal(await page.innerText("#matched"), "Matches: 500 ms, 26.3%");
  assert.equal(await page.locator(".box.match").count(), 4);
  assert.deepEqual(await table(page), [
    "500 ms 26.3% 500 ms 26.3% deflate",
    "0 ms 0.0% 200 ms 10.5% flush",
  ]);
  await page.fill("#search", "/^p(ack|oll)$/");
  assert.equal(await page.innerText("#matched"), "Matches: 550 ms, 28.9%");
  await page.fill("#search", "(");
  assert.deepEqual(await table(page), []);
});

test("states, labels, frames, inversion and sorting work, and survive a reload", async (t) => {
  const page = await viewer(t);
  await press(page, "Running");
  await press(page, "Inverted");
  assert.equal((await boxesAt(page, 2))[0], "deflate; 500 ms, 71.4%");
  assert.deepEqual((await boxesAt(page, 3)).slice(0, 2), [
    "pack; 300 ms, 42.9%",
    "flush; 200 ms, 28.6%",
  ]);
  await press(page, "Runtime");
  await page.click("th[data-sort=name] button");
  assert.deepEqual(await table(page), [
    "300 ms 42.9% 300 ms 42.9% [no runtime frames]",
    "400 ms 57.1% 400 ms 57.1% pack",
    "0 ms 0.0% 400 ms 57.1% serve",
  ]);
  await page.getByLabel("Label route").selectOption("route=/search");
  assert.equal(await status(page), "Showing 100 ms of 1.90 s (5.3%)");

  const before = [await table(page), await boxesAt(page, 2)];
  await page.reload();
  await page.waitForSelector("body.ready");
  assert.deepEqual([await table(page), await boxesAt(page, 2)], before);
  await press(page, "Reset");
  assert.equal(await status(page), "Showing all 1.90 s");
});

test("the keyboard alone reaches processes, frames, search and the theme", async (t) => {
  const page = await viewer(t);
  const keys = async (...names) => {
    for (const name of names) await page.keyboard.press(name);
  };
  const tabTo = async (selector) => {
    for (let tabs = 0; (await page.locator(`${selector}:focus`).count()) === 0; tabs++) {
      assert.ok(tabs < 30, `${selector} is no tab stop`);
      await keys("Tab");
    }
  };
  await tabTo(".row");
  await keys("ArrowDown", "ArrowDown", "Enter");
  assert.match(await status(page), /^Showing 800 ms/);
  await tabTo(".box");
  await keys("ArrowDown", "ArrowDown", "ArrowRight", "Enter");
  assert.equal(await page.innerText("#details-title"), "start_thread");
  await keys("Escape", "Escape");
  assert.equal(await status(page), "Showing all 1.90 s");

  const ground = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await ground();
  await keys("t", "/", "p", "o", "l");
  assert.notEqual(await ground(), light);
  assert.equal((await table(page)).length, 1);
});

test("hostile names stay text everywhere", async (t) => {
  const page = await viewer(t, "hostile");
  await page.locator("#function-rows tr", { hasText: "onerror" }).click();
  await row(page, "<img").click();
  await press(page, "Reset");
  await page.locator(".box").last().hover();
  const names = await page.locator("#function-rows .name").allTextContents();
  assert.equal(names.length, hostileNames.length);
  for (const index of [0, 1, 2, 5, 6]) assert.ok(names.includes(hostileNames[index]));
  assert.ok(names.includes("new\\nline 7"));
  const harm = () => [window.owned, document.images.length, document.scripts.length];
  assert.deepEqual(await page.evaluate(harm), [undefined, 0, 2]);
});

test("an imported profile, an empty one and a nonsensical link all open", async (t) => {
  const imported = await viewer(t, "imported", "#range=5_9&zoom=99_x&processes=7&func=-1&sort=z");
  assert.deepEqual(await boxesAt(imported, 3), [
    "a; 3.0 ms, 75.0%; Self: 3.0 ms, 75.0%",
    "b; 1.0 ms, 25.0%; Self: 1.0 ms, 25.0%",
  ]);
  assert.equal(await imported.isVisible("#timeline"), false);
  assert.equal(await (await viewer(t, "empty")).innerText("#flame"), "No samples here.");
});

test("a Java method gives up its package where its box is narrow", async (t) => {
  const names = await lines(await viewer(t, "java"), ".box");
  assert.deepEqual(names.slice(-2), ["org.example.shop.Cart.add_[j]", "Till.pay_[j]"]);
});

test("a language, a state and a unit that the page does not know are shown by name", async (t) => {
  const page = await viewer(t, "novel");
  assert.deepEqual(await lines(page, "#kind-legend span"), ["Lua", "Native"]);
  const colour = (name) =>
    box(page, name).evaluate((item) => getComputedStyle(item).backgroundColor);
  assert.equal(new Set([await colour("draw"), await colour("main"), "rgba(0, 0, 0, 0)"]).size, 3);
  await press(page, "Parked");
  assert.equal(await status(page), "Showing 10.0 ms of 40.0 ms (25.0%)");

  const energy = await viewer(t, "energy", "#range=20_40");
  assert.equal(await status(energy), "Showing 3 joules of 12 joules (25.0%)");
});
