// One tab of the browser that VIEWER_BROWSER names, driven as a user would drive it. The files are
// those that crates/cli/tests/reading/viewer/mod.rs puts in the current folder.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test as plainTest } from "node:test";
import { pathToFileURL } from "node:url";
import { launch } from "./launch.js";

const browser = await launch(process.env.VIEWER_BROWSER ?? "chromium");
after(() => browser.close());

export const hostileNames = JSON.parse(readFileSync("names.json", "utf8"));
export const page = await browser.newPage();
page.setDefaultTimeout(120_000);

const faults = [];
page.on("pageerror", ({ message }) => {
  // Firefox reports the scripts that one test has blocked on purpose.
  if (!/^Content-Security-Policy: .* an inline script/.test(message)) faults.push(message);
});

/** A test that also fails if the page throws, or asks the network for anything. */
export function test(name, body) {
  plainTest(name, async (context) => {
    faults.length = 0;
    await body(context);
    const fetched = await page.evaluate(() =>
      performance.getEntriesByType("resource").map(({ name }) => name),
    );
    assert.deepEqual([...faults, ...fetched.filter((url) => url.startsWith("http"))], []);
  });
}

let loads = 0;

export async function load(file, fragment = "", width = 1400) {
  if (page.viewport().width !== width) await page.setViewport({ width, height: 900 });
  // With the same address but for the fragment, the browser would not load the file again.
  await page.goto(`${pathToFileURL(file)}?${++loads}${fragment}`);
}

/** Opens one of the viewer's pages, and waits until it is drawn. */
export async function open(name, fragment = "", width = 1400) {
  await load(`${name}.html`, fragment, width);
  await started();
}

export async function started() {
  await page.waitForFunction(() => document.body.matches(".ready"));
  await painted();
}

/** Waits for what the page does only as it is laid out: fitting names, and painting tracks. */
export function painted() {
  return page.evaluate(async () => {
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
  });
}

/** The text of each element, with one space between its parts. */
export function texts(selector) {
  return page.evaluate((selector) => {
    const parts = (node) =>
      node instanceof Text ? node.data : [...node.childNodes].flatMap(parts);
    const text = (item) => parts(item).join(" ").replace(/\s+/g, " ").trim();
    const shown = [...document.querySelectorAll(selector)].filter((it) => !it.closest("[hidden]"));
    return shown.map(text);
  }, selector);
}

export const text = async (selector) => (await texts(selector)).join("\n");
export const table = () => texts("#function-rows tr");
export const status = () => text("#status");
export const box = (name) => `.port:not([hidden]) .box[aria-label^="${name};"]`;

/** What a screen reader says of each box in one row of the flame graph. */
export function boxesAt(level, list = "#flame") {
  const selector = `${list} .box[aria-level="${level}"]`;
  return page.evaluate(
    (it) => [...document.querySelectorAll(it)].map((box) => box.ariaLabel),
    selector,
  );
}

/**
 * Where an element is: the first that holds the text, or else its `part`. With `scrollTo`, it is
 * first brought into view. `isSeen` tells whether it is what lies at its own middle.
 */
export async function place(selector, { holding = "", part, scrollTo = false } = {}) {
  const found = await page.evaluate(
    async (selector, holding, part, scrollTo) => {
      const all = [...document.querySelectorAll(selector)];
      const whole = all.find((item) => item.textContent.includes(holding));
      if (whole && scrollTo) {
        whole.scrollIntoView({ block: "nearest" });
        for (let frame = 0; frame < 2; frame++) await new Promise(requestAnimationFrame);
      }
      const item = part ? whole?.querySelector(part) : whole;
      if (!item) return undefined;
      const { left, top, width, height } = item.getBoundingClientRect();
      const [x, y] = [left + width / 2, top + height / 2].map(Math.round);
      return { left, top, width, x, y, isSeen: item.contains(document.elementFromPoint(x, y)) };
    },
    selector,
    holding,
    part,
    scrollTo,
  );
  assert.ok(found, `there is no ${selector} that holds "${holding}"`);
  return found;
}

export const isSeen = async (selector, holding) => (await place(selector, { holding })).isSeen;
export const scrollOf = (selector) => page.$eval(selector, (port) => port.scrollTop);

export async function click(selector, holding, { part, key, count } = {}) {
  const { x, y, isSeen } = await place(selector, { holding, part, scrollTo: true });
  assert.ok(isSeen, `something covers ${selector} "${holding}"`);
  if (key) await page.keyboard.down(key);
  await page.mouse.click(x, y, { count });
  if (key) await page.keyboard.up(key);
}

export const press = (title) => click("button", title);

/** Drags along an element, between two fractions of its width. */
export async function drag(selector, from, to) {
  const { left, width, y } = await place(selector);
  await page.mouse.move(Math.round(left + from * width), y);
  await page.mouse.down();
  await page.mouse.move(Math.round(left + to * width), y, { steps: 2 });
  await page.mouse.up();
}

export async function keys(...names) {
  for (const name of names) await page.keyboard.press(name);
}

/** Types over whatever the search box holds. */
export async function search(words) {
  await page.$eval("#search", (input) => {
    input.focus();
    input.select();
  });
  await page.keyboard.type(words);
}

/** Goes back one step, which must be within the page. */
export function back() {
  return page.evaluate(async () => {
    history.back();
    await new Promise((resolve) => addEventListener("popstate", resolve, { once: true }));
  });
}
