import assert from "node:assert/strict";
import {
  box,
  click,
  drag,
  isSeen,
  keys,
  open,
  page,
  painted,
  press,
  scrollOf,
  table,
  test,
  text,
  texts,
} from "../browser.js";

const LONG = "com.sun.tools.javac.comp.DeferredAttr$DeferredType.checkArguments_[j]";

/** What each element shows of the long name. None may be cut off by its own edge. */
async function shown(selector) {
  await painted();
  const found = await page.$$eval(selector, (all) =>
    all.map((item) => ({ text: item.textContent, isCut: item.scrollWidth > item.clientWidth })),
  );
  assert.ok(found.length > 0 && found.every(({ isCut }) => !isCut), JSON.stringify(found));
  return found.map((item) => item.text);
}

test("a long name keeps its class and method everywhere, and the side panel widens", async () => {
  await open("flat");
  const name = `.fit[title="${LONG}"]`;
  assert.match((await shown(box(LONG)))[0], /checkA.*_\[j\]$/);
  await click("#function-rows tr", "needle");
  await click(box("main"));
  for (const short of await shown(`#side ${name}`)) {
    assert.match(short, /^(?!com\.sun).*Type\.checkArguments_\[j\]$/);
  }
  await click(`#callees ${name}`);
  assert.match((await shown("#details-title .fit"))[0], /Type\.checkArguments_\[j\]$/);
  assert.equal(await text("#whole-name"), LONG);

  await drag("#splitter", 0.5, -45);
  assert.deepEqual(await shown(`#functions ${name}`), [LONG]);
  await press("Call tree");
  assert.match((await shown(`#tree ${name}`))[0], /^(?!com\.sun).*checkArguments_\[j\]$/);
});

test("choosing a row keeps the table as it is, and a new order starts from the top", async () => {
  await open("flat");
  await click("#more");
  await click("#function-rows tr:nth-child(500)");
  assert.equal((await table()).length, 800);
  assert.equal(await isSeen('#function-rows tr:nth-child(500)[aria-current="true"]'), true);

  for (const change of [
    () => click("th[data-sort=total] button"),
    () => keys("/", "t"),
    () => press("Runtime"),
  ]) {
    await page.$eval("#functions", (port) => port.scrollTo(0, 2000));
    await change();
    assert.equal(await scrollOf("#functions"), 0);
  }
});

test("callers and callees are in sight, however many hot lines a function has", async () => {
  await open("build");
  await click("#function-rows tr", "checkout");
  for (const list of ["#callers", "#callees", "#lines"])
    assert.equal(await isSeen(`${list} tr`), true, list);
  await click("#lines button", "more");
  assert.equal((await texts("#lines tr")).length, 41);
});
