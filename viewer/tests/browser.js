// Headless Chromium, on the files that crates/cli/tests/reading/viewer.rs put in the current folder.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after } from "node:test";
import { pathToFileURL } from "node:url";
import { launch } from "./chromium.js";

const browser = await launch();
after(() => browser.close());

export const hostileNames = JSON.parse(readFileSync("names.json", "utf8"));

/** Opens a file offline. The test fails if the page throws or asks the network for anything. */
export async function open(test, file, fragment = "", options = {}) {
  const viewport = { width: 1400, height: 900 };
  const page = await browser.newPage({ viewport, offline: true, ...options });
  page.setDefaultTimeout(20_000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => /^http/.test(request.url()) && faults.push(request.url()));
  test.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(pathToFileURL(file) + fragment);
  return page;
}
