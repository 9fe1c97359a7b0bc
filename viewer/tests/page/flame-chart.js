import assert from "node:assert/strict";
import { box, boxesAt, click, drag, open, place, press, test, text, texts } from "../browser.js";

const calls = (level) => boxesAt(level, "#chart section:first-child");

test("the flame chart has each selected thread's calls in the order of time", async () => {
  await open("shop", "#processes=1");
  await press("Flame chart");
  assert.deepEqual(await texts("#chart .thread"), [
    "python3 20 · python3 shop.py 600 ms",
    "logger 22 · python3 shop.py 200 ms",
  ]);
  assert.deepEqual(await calls(2), ["serve; 600 ms; 100 ms – 700 ms"]);
  assert.deepEqual(await calls(3), [
    "pack; 400 ms; 100 ms – 500 ms",
    "poll; 150 ms; 500 ms – 650 ms",
  ]);
  const [poll, flush] = [await place(box("poll")), await place(box("flush"))];
  assert.ok(
    Math.abs(poll.left - flush.left) < 1 && Math.abs(poll.width / flush.width - 0.75) < 0.01,
  );

  await click(box("deflate"), "", { count: 2 });
  assert.equal(await text("#details-title"), "deflate");
  assert.deepEqual(await calls(3), ["pack; 300 ms; 100 ms – 400 ms"]);
  assert.equal((await texts("#chart .thread")).length, 1);
  await click("#chart .thread");
  assert.deepEqual(await calls(1), []);
});

test("calls that are too brief for the chart are marked, until a drag zooms in on them", async () => {
  await open("build", "#tab=chart&processes=4");
  const [checkout, again] = (await calls(5)).filter((call) => call.startsWith("checkout"));
  assert.deepEqual(
    [checkout, again],
    ["checkout; 2.00 s; 1.50 s – 3.50 s", "checkout; 1.00 s; 4.50 s – 5.50 s"],
  );
  const [, brief, other] = await calls(6);
  assert.match(brief, /^render; 750 ms; 3.50 s – 4.50 s; The heaviest of calls that are too brief/);
  assert.equal(other, undefined);

  await drag("#chart .boxes", 0.6, 0.62);
  const exact = (await calls(6)).slice(1, -1).map((call) => call.split("; ").slice(0, 2).join(" "));
  assert.deepEqual(new Set(exact), new Set(["render 3.0 ms", "query 1.0 ms"]));
});

test("a wait whose end was seen late leaves no hole in the chart", async () => {
  await open("overlapping", "#tab=chart");
  assert.deepEqual(await calls(1), ["main; 200 ms; 0 ms – 200 ms"]);
  assert.deepEqual(await calls(2), [
    "sleep; 100 ms; 0 ms – 100 ms",
    "work; 100 ms; 100 ms – 200 ms",
  ]);
});
