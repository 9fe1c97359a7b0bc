import assert from "node:assert/strict";
import { click, keys, open, press, search, test, text, texts } from "../browser.js";

const rows = () => texts("#tree-rows tr");
const names = () => texts("#tree-rows .name");

test("the call tree opens its hot path, and folds a run of single calls", async () => {
  await open("build");
  await press("Call tree");
  assert.deepEqual(await rows(), [
    "4.00 s 73.9% 0 ms 0.0% java",
    "4.00 s 73.9% 0 ms 0.0% 3 single calls",
    "4.00 s 73.9% 0 ms 0.0% dispatch",
    "3.00 s 55.5% 1.00 s 18.5% checkout",
    "2.00 s 37.0% 2.00 s 37.0% price",
    "1.00 s 18.5% 0 ms 0.0% browse",
    "1.40 s 25.9% 0 ms 0.0% cc1",
    "10.0 ms 0.2% 0 ms 0.0% make",
  ]);
  await click("#tree-rows tr", "single calls");
  assert.deepEqual((await names()).slice(0, 5), ["java", "start", "accept", "route", "dispatch"]);
  await click("#tree-rows tr", "browse", { part: ".twisty" });
  assert.deepEqual((await names()).slice(7, 10), ["browse", "render", "query"]);

  await keys(
    "ArrowLeft",
    "ArrowLeft",
    "ArrowLeft",
    "ArrowDown",
    "ArrowRight",
    "ArrowDown",
    "Enter",
  );
  assert.deepEqual(await names(), ["java", "cc1", "main", "compile", "make"]);
  assert.equal(await text("#details-title"), "main");
});

test("the call tree follows inversion and filters, and opens the way to a match", async () => {
  await open("shop", "#tab=tree&inverted=true&states=running");
  assert.deepEqual((await rows()).slice(0, 2), ["500 ms 71.4% deflate", "300 ms 42.9% pack"]);
  await keys("i");
  assert.ok(!(await names()).includes("compile"));
  await search("compi");
  assert.deepEqual(await texts("#tree-rows .match"), ["100 ms 14.3% 100 ms 14.3% compile"]);
});
