import { existsSync } from "node:fs";
import { join } from "node:path";
import { chromium } from "playwright-core";

/** Starts the Chromium on PATH, headless. */
export function launch() {
  const places = process.env.PATH.split(":").map((folder) => join(folder, "chromium"));
  return chromium.launch({ executablePath: places.find(existsSync) });
}
