import assert from "node:assert/strict";
import { box, boxesAt, click, open, page, place, test, text, texts } from "../browser.js";

const widthOf = async (name) => (await place(box(name))).width;

test("clicking a frame zooms to it and shows its callers, callees and lines", async () => {
  await open("shop");
  const colour = (name) => page.$eval(box(name), (item) => item.style.getPropertyValue("--colour"));
  assert.deepEqual(
    [await colour("pack"), await colour("poll")],
    ["var(--python)", "var(--native)"],
  );
  await click(box("pack"));
  assert.ok(Math.abs((await widthOf("deflate")) / (await widthOf("all")) - 0.75) < 0.01);
  assert.deepEqual(await texts(box("compile")), []);
  assert.deepEqual(await texts("#details tr"), [
    "400 ms 100.0% serve",
    "300 ms 75.0% deflate",
    "300 ms 75.0% shop.py:12",
    "100 ms 25.0% shop.py:14",
  ]);
  await click("#callees tr");
  assert.deepEqual(await texts("#callers tr"), ["300 ms 60.0% pack", "200 ms 40.0% flush"]);
});

test("a double click acts once, although the first click puts something else under it", async () => {
  await open("flat");
  await click(box("level6"), "", { count: 2 });
  assert.equal(await text("#details-title"), "level6");
  await click("#callees tr", "level7", { count: 2 });
  assert.equal(await text("#details-title"), "level7");
});

test("what is too narrow to draw is one box that says so, and can be zoomed to", async () => {
  await open("flat", "#inverted=true");
  const group = "1,000 functions, each too narrow to draw";
  assert.deepEqual(await boxesAt(2), [
    "needle; 1.50 s, 42.9%",
    "com.sun.tools.javac.comp.DeferredAttr$DeferredType.checkArguments_[j]; 500 ms, 14.3%",
    `${group}; 1.50 s, 42.9%`,
  ]);
  assert.deepEqual(await texts(box(group)), [group]);
  await click(box(group));
  assert.equal(await widthOf(group), await widthOf("all"));
});
