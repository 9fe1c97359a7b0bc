// The svg, speedscope and firefox exports, in the programs that really read them.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import Ajv from "ajv";
import { click, hostileNames, load, page, test } from "./browser.js";

const installed = (path) => fileURLToPath(new URL(`../node_modules/${path}`, import.meta.url));
const json = (path) => JSON.parse(readFileSync(path, "utf8"));

test("the SVG is well formed, zooms, and keeps hostile names as text", async () => {
  await load("hostile.svg");
  const titles = await page.$$eval("#frames title", (all) => all.map((it) => it.textContent));
  assert.equal(titles.length, hostileNames.length + 1);
  assert.ok(titles.includes(`${hostileNames[0]} (10,000 µs, 14.29%)`));
  await click("#frames g", "onerror");
  assert.equal((await page.$$("#frames g:not(.hide)")).length, 2);
  assert.equal(await page.evaluate(() => window.owned), undefined);
});

test("speedscope files meet its schema, and hold each thread's time in order", () => {
  const schema = json(installed("speedscope/dist/release/file-format-schema.json"));
  const validate = new Ajv({ strict: false }).compile(schema);
  for (const name of ["shop", "hostile", "imported"]) {
    assert.ok(validate(json(`${name}.speedscope.json`)), JSON.stringify(validate.errors));
  }
  const { profiles, shared } = json("shop.speedscope.json");
  const python = profiles.find(({ name }) => name === "python3 (pid 20): python3 (tid 20)");
  assert.deepEqual(
    python.samples.map((stack, at) => [
      stack.map((id) => shared.frames[id].name).join(),
      python.weights[at] / 1e6,
    ]),
    [
      ["main,serve,pack,deflate", 300],
      ["main,serve,pack", 100],
      ["main,serve,poll", 150],
      ["main,serve", 50],
    ],
  );
  assert.deepEqual(
    json("hostile.speedscope.json").shared.frames.map(({ name }) => name),
    hostileNames,
  );
});

test("speedscope itself opens the file", async () => {
  await load(installed("speedscope/dist/release/index.html"));
  const chooser = await page.waitForSelector("input[type=file]");
  await chooser.uploadFile(resolve("shop.speedscope.json"));
  await page.locator("::-p-text(Sandwich)").click();
  await page.waitForSelector("::-p-text(waitproc)");
  const shown = await page.evaluate(() => document.body.textContent);
  assert.match(shown, /1\.00s \(100%\)\s*1\.00s \(100%\)\s*waitproc/);
});

test("the Firefox Profiler finds each process, thread, time and name", async (t) => {
  const env = {
    ...process.env,
    PROFILER_CLI_SESSION_DIR: resolve("sessions"),
    PROFILER_CLI_NO_SYMBOLICATE: "1",
  };
  const call = (words) => [
    installed(".bin/profiler-cli"),
    [...words.split(" "), "--session", "shop"],
    { env, encoding: "utf8" },
  ];
  const ask = (words) => execFileSync(...call(words));
  const selfSamples = () => {
    const { functions } = JSON.parse(ask("thread functions --json"));
    return Object.fromEntries(functions.map(({ name, selfSamples }) => [name, selfSamples]));
  };

  // `load` gives its daemon only half a second to start, and leaves it to go on starting.
  const { stderr } = spawnSync(...call("load shop.firefox.json"));
  t.after(() => ask("stop"));
  for (let tries = 0; spawnSync(...call("profile info")).status !== 0; tries++) {
    assert.ok(tries < 60, stderr);
    await setTimeout(250);
  }
  const info = ask("profile info --all");
  assert.match(info, /11 threads across 10 processes/);
  // It leaves out the CPU time before a thread's first sample.
  assert.match(info, /logger \[tid 22\] - 199\.000ms/);
  assert.match(info, /busybox/);
  ask(`thread select ${/(t-\d+): python3/.exec(info)[1]}`);
  assert.deepEqual(selfSamples(), { deflate: 300, poll: 150, pack: 100, serve: 50, main: 0 });
  // It counts time from the first sample, at 101 ms.
  ask("zoom push 0.2495,0.3495");
  assert.deepEqual(selfSamples(), { deflate: 50, pack: 50, serve: 0, main: 0 });

  const names = json("hostile.firefox.json").threads.flatMap((thread) => thread.stringArray);
  assert.ok(hostileNames.every((name) => names.includes(name)));
});
