import { existsSync } from "node:fs";
import { join } from "node:path";
import puppeteer from "puppeteer-core";

/** Starts the "chromium" or the "firefox" on PATH, headless. */
export function launch(name) {
  const places = process.env.PATH.split(":").map((folder) => join(folder, name));
  // Chromium's sandbox refuses to run as root, as it does in a container.
  const args = process.getuid() === 0 ? ["--no-sandbox"] : [];
  return puppeteer.launch({
    executablePath: places.find(existsSync),
    ...(name === "firefox" ? { browser: "firefox" } : { args }),
    // Otherwise the browser reports each of the page's modules, with all its text.
    networkEnabled: false,
    timeout: 120_000,
  });
}
