// For benches/reading.py: the seconds to open a page, to select a process and to invert the graph.

import { pathToFileURL } from "node:url";
import { launch } from "./chromium.js";

const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });

// A user's browser is already running, with its fonts loaded.
await page.setContent("<p>text</p><canvas></canvas>");
await page.screenshot();

async function lap(action) {
  const start = performance.now();
  await action();
  await page.waitForSelector(".row canvas");
  await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
  console.log((performance.now() - start) / 1000);
}

await lap(() => page.goto(pathToFileURL(process.argv[2]).href));
await lap(() => page.locator(".row").nth(2).dispatchEvent("click"));
await page.click("#reset");
await lap(() => page.keyboard.press("i"));
await browser.close();
