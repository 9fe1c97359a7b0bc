// Lays out the flame chart: each thread's stacks in the order of time.

/** @import { Selection } from "#model/selection.js" */

/**
 * @typedef {{start: number, end: number}} Span
 *
 * @typedef {object} ChartBox Consecutive samples that share a call.
 * @property {number} func
 * @property {boolean} isMixed Whether it is instead a stretch of calls that are too brief to draw.
 *   Then `func` is the heaviest of their functions, and `weight` is that function's.
 * @property {number} start
 * @property {number} end
 * @property {number} weight
 * @property {number} left From 0 to 1, like `width`.
 * @property {number} width
 * @property {number} row
 */

const NARROWEST_PIXELS = 3;
/** These two are in units of the narrowest box. A busy machine leaves many short gaps in a thread. */
const BRIDGED_GAP = 2;
const CELL_WIDTH = 12;
const MAX_ROWS = 500;
/** Samples that keep overlapping are squeezed, rather than moved ever further from their time. */
const MAX_DELAY_MS = 100;

/**
 * The selected threads that have samples with a time, and when those lie. The thread that ran
 * longest comes first: by wall time alone, every idle thread would be its equal.
 * @param {Selection} selection
 */
export function chartThreads({ profile, isSelected, threadTotal, weightOf }) {
  const { time, weight, context } = profile.samples;
  const isRunning = profile.contexts.map(({ state }) => state === "running");
  const threads = [...isSelected.keys()].filter((id) => isSelected[id] && threadTotal[id] > 0);
  return threads
    .map((id) => {
      const thread = { id, total: threadTotal[id], running: 0, start: Infinity, end: 0 };
      for (let at = profile.firstSample[id]; at < profile.firstSample[id + 1]; at++) {
        if (time[at] === 0 || weightOf(at) === 0) continue;
        if (isRunning[context[at]]) thread.running += weightOf(at);
        thread.start = Math.max(0, Math.min(thread.start, time[at] - weight[at]));
        thread.end = time[at];
      }
      return thread;
    })
    .filter(({ end }) => end > 0)
    .sort((a, b) => b.running - a.running || b.total - a.total);
}

/**
 * One thread's boxes, from left to right. Calls are merged until there are at most `maxBoxes`.
 * @param {Selection} selection
 * @param {number} thread
 * @param {Span} span
 * @param {number} pixels
 * @param {number} maxBoxes
 */
export function layOutChart(selection, thread, span, pixels, maxBoxes) {
  const samples = placeSamples(selection, thread, span);
  const pixel = (span.end - span.start) / pixels;
  for (let narrowest = NARROWEST_PIXELS; ; narrowest *= 2) {
    const collector = new BoxCollector(span, narrowest * pixel);
    findCalls(selection.tree, samples, narrowest * pixel * BRIDGED_GAP, collector);
    const boxes = collector.finish();
    if (boxes.length <= maxBoxes || narrowest > pixels) return boxes;
  }
}

/**
 * A thread's samples, one after another, as far as they pass the filters and lie in the span. The end
 * of a wait is known only roughly, so samples overlap. Then the one that begins later is delayed,
 * and each keeps its length.
 * @param {Selection} selection
 * @param {number} thread
 * @param {Span} span
 */
function placeSamples({ profile, tree, passes }, thread, span) {
  const { time, weight, context, site } = profile.samples;
  const order = [];
  for (let at = profile.firstSample[thread]; at < profile.firstSample[thread + 1]; at++) {
    if (time[at] > 0) order.push(at);
  }
  order.sort((a, b) => time[a] - weight[a] - (time[b] - weight[b]));
  const placed = [];
  let free = 0;
  for (const at of order) {
    const begins = Math.max(free, time[at] - weight[at]);
    free = Math.max(begins, Math.min(begins + weight[at], time[at] + MAX_DELAY_MS));
    const [start, end] = [Math.max(begins, span.start), Math.min(free, span.end)];
    if (start < end && passes[context[at]])
      placed.push({ start, end, leaf: tree.leafOf[site[at]] });
  }
  return placed;
}

/**
 * Hands each call to the collector as it ends.
 * @param {Selection["tree"]} tree
 * @param {ReturnType<typeof placeSamples>} samples
 * @param {number} longestGap A call goes on across this much time without samples.
 * @param {BoxCollector} collector
 */
function findCalls(tree, samples, longestGap, collector) {
  /**
   * The stack of the last sample. `sumBefore` is the thread's weight before the call began.
   * @type {{call: number, start: number, sumBefore: number}[]}
   */
  const stack = [];
  let last = { start: 0, end: 0 };
  let sum = 0;
  const endCall = () => {
    const { call, start, sumBefore } = stack[stack.length - 1];
    stack.pop();
    collector.add(tree.func[call], stack.length, start, last.end, sum - sumBefore);
  };

  for (const sample of samples) {
    const { start, end, leaf } = sample;
    // Ticks come a little unevenly. Only a longer gap means that the thread was not sampled.
    const jitter = Math.min(end - start, last.end - last.start) / 2;
    if (start - last.end > Math.max(longestGap, jitter)) {
      while (stack.length > 0) endCall();
    }
    // A call's number is above its parent's, so this walks both stacks up to where they meet.
    const begun = [];
    for (let call = leaf; ; ) {
      const innermost = stack.length > 0 ? stack[stack.length - 1].call : -1;
      if (call === innermost) break;
      if (call < innermost) endCall();
      else {
        if (tree.kinds[tree.func[call]] !== "program") begun.push(call);
        call = tree.parent[call];
      }
    }
    for (const call of begun.reverse()) stack.push({ call, start, sumBefore: sum });
    last = sample;
    sum += end - start;
  }
  while (stack.length > 0) endCall();
}

/**
 * Makes a box of each call. Calls that are too brief to draw are gathered into cells, each of which
 * goes by its heaviest function, and neighbouring cells of one function become one box.
 */
class BoxCollector {
  /** @type {ChartBox[]} */
  #boxes = [];
  /** @type {({start: number, end: number, weights: Map<number, number>} | undefined)[]} */
  #cellInRow = [];
  /** @type {(ChartBox | undefined)[]} */
  #lastMixedInRow = [];
  #span;
  #briefest;

  /**
   * @param {Span} span
   * @param {number} briefest
   */
  constructor(span, briefest) {
    this.#span = span;
    this.#briefest = briefest;
  }

  /**
   * @param {number} func
   * @param {number} row
   * @param {number} start
   * @param {number} end
   * @param {number} weight
   */
  add(func, row, start, end, weight) {
    if (row >= MAX_ROWS) return;
    const last = this.#cellInRow[row];
    const isFull = last && end - last.start > CELL_WIDTH * this.#briefest;
    if (isFull || (last && start - last.end >= this.#briefest)) this.#endCell(row);
    if (end - start >= this.#briefest) {
      this.#boxes.push({ func, row, start, end, weight, isMixed: false, left: 0, width: 0 });
      return;
    }
    this.#cellInRow[row] ??= { start, end, weights: new Map() };
    const cell = this.#cellInRow[row];
    cell.end = end;
    cell.weights.set(func, (cell.weights.get(func) ?? 0) + weight);
  }

  /** The boxes, from left to right. */
  finish() {
    for (const row of this.#cellInRow.keys()) this.#endCell(row);
    const length = this.#span.end - this.#span.start;
    for (const box of this.#boxes) {
      box.left = (box.start - this.#span.start) / length;
      box.width = (box.end - box.start) / length;
    }
    return this.#boxes.sort((a, b) => a.start - b.start || a.row - b.row);
  }

  /** @param {number} row */
  #endCell(row) {
    const cell = this.#cellInRow[row];
    if (!cell) return;
    this.#cellInRow[row] = undefined;
    const { start, end, weights } = cell;
    const [func, weight] = [...weights].reduce((most, next) => (next[1] > most[1] ? next : most));
    const last = this.#lastMixedInRow[row];
    if (last?.func === func && start - last.end < this.#briefest) {
      last.end = end;
      last.weight += weight;
      return;
    }
    const box = { func, row, start, end, weight, isMixed: true, left: 0, width: 0 };
    this.#lastMixedInRow[row] = box;
    this.#boxes.push(box);
  }
}
