import assert from "node:assert/strict";
import { open, page, started, status, table, test, text, texts } from "../browser.js";

/** Does something that leads to the other side, and waits for the page to start again there. */
async function cross(action) {
  await page.evaluate(() => document.body.classList.remove("ready"));
  await page.evaluate(action);
  await started();
}

const pressed = () => text('#owners [aria-pressed="true"]');

test("the switch leads from threads to tasks, and Back returns", async () => {
  await open("threads", "#search=sleep");
  assert.equal(await pressed(), "Threads");
  assert.equal(await status(), "Showing all 1.00 s");
  assert.ok(!(await table()).some((row) => row.endsWith("sleep")));

  await cross(() => document.querySelector("#owners button:last-child").click());
  assert.equal(await pressed(), "Tasks");
  assert.equal(await status(), "Showing all 2.30 s");
  assert.match(await text("#summary"), /4 tasks .* more than the clock's/);
  assert.match((await table())[0], /^800 ms .* sleep$/);
  assert.equal(await page.$eval("#search", (box) => box.value), "sleep");

  await cross(() => history.back());
  assert.equal(await status(), "Showing all 1.00 s");
});

test("with --tasks a page opens by task, and one without tasks has no switch", async () => {
  await open("tasks");
  assert.equal(await pressed(), "Tasks");
  await open("tasks", "#owners=threads");
  assert.equal(await status(), "Showing all 1.00 s");
  await open("shop", "#owners=tasks");
  assert.deepEqual(await texts("#owners button"), []);
});
