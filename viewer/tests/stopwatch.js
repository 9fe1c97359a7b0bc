// For benches/page.py: the seconds to open a page, to answer the slowest key of a search, to
// select a process and to invert the graph. Each lasts until the next frame has been painted.

import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { launch } from "./launch.js";

/** In the benchmark's profile the first keys match every function, and the last ones few. */
const SEARCH = "function123";
const STARTING_MS = 3000;

const browser = await launch("chromium");
const page = await browser.newPage();
await page.setViewport({ width: 1400, height: 900 });

// A user's browser is already running, with its fonts loaded. A new one goes on starting its own
// interface for some seconds, which would compete with the page.
await page.setContent("<p>text</p><canvas></canvas>");
await page.screenshot();
await sleep(STARTING_MS);

const painted = () =>
  page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));

async function lap(action) {
  const start = performance.now();
  await action();
  await painted();
  return (performance.now() - start) / 1000;
}

/** A key is too brief to time from outside, so the page does, from when the browser received it. */
async function keyLap(key) {
  await page.evaluate(() => {
    window.lap = new Promise((done) => {
      const afterPaint = ({ timeStamp }) =>
        requestAnimationFrame(() => setTimeout(() => done(performance.now() - timeStamp)));
      addEventListener("keypress", afterPaint, { once: true });
    });
  });
  await page.keyboard.press(key);
  return (await page.evaluate(() => window.lap)) / 1000;
}

const open = await lap(async () => {
  await page.goto(pathToFileURL(process.argv[2]).href);
  await page.waitForFunction(() => document.querySelector(".row canvas"));
});

await page.keyboard.press("/");
await painted();
const keys = [];
for (const key of SEARCH) keys.push(await keyLap(key));
await page.keyboard.press("Escape");
await painted();

const select = await lap(() => page.evaluate(() => document.querySelectorAll(".row")[2].click()));
await page.click("#reset");
await painted();
const invert = await lap(() => page.keyboard.press("i"));

console.log([open, Math.max(...keys), select, invert].join("\n"));
await browser.close();
