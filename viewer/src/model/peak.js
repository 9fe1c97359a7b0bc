// Finds when the heap was highest, as crates/profile/src/model/heap/peak.rs does. That file
// explains the method. Times are nanoseconds.

/** @import { Blocks } from "#model/heap.js" */

const SHORTEST_WINDOW = 16_000;
const CLASSES = 16;

/** The current window of one length, with what its changes add to the sums over the live blocks. */
class Window {
  changes = 0;
  size = 0;
  excess = new Float64Array(CLASSES);
  linear = new Float64Array(CLASSES);
  constant = new Float64Array(CLASSES);

  /**
   * @param {number} start
   * @param {number} length
   */
  constructor(start, length) {
    this.start = start;
    this.length = length;
  }

  /** @param {number} time */
  moveTo(time) {
    this.start = time - ((time - this.start) % this.length);
    this.changes = this.size = 0;
    for (const sums of [this.excess, this.linear, this.constant]) sums.fill(0);
  }
}

/**
 * Calls back for the start and the end of each of these blocks until a time, in order.
 * @param {Blocks} blocks
 * @param {number[]} chosen
 * @param {number} to
 * @param {(block: number, time: number, isStart: boolean) => void} onChange
 */
function forEachChange({ start, end }, chosen, to, onChange) {
  const held = Int32Array.from(chosen.filter((at) => start[at] < end[at]));
  const starts = held.toSorted((a, b) => start[a] - start[b]);
  const ends = held.sort((a, b) => end[a] - end[b]);
  for (let started = 0, ended = 0; ended < ends.length; ) {
    const isStart = started < starts.length && start[starts[started]] < end[ends[ended]];
    const block = isStart ? starts[started++] : ends[ended++];
    const time = isStart ? start[block] : end[block];
    if (time > to) return;
    onChange(block, time, isStart);
  }
}

/**
 * The start and the end of the window with the highest lower confidence bound.
 * @param {Blocks} blocks
 * @param {number[]} chosen
 * @param {number[]} range
 * @param {number} frees How many the whole profile has.
 */
export function findPeak(blocks, chosen, [from, to], frees) {
  /** @type {Window[]} */
  const windows = [];
  for (let length = to - from; length >= SHORTEST_WINDOW; length = Math.ceil(length / 2)) {
    windows.push(new Window(from, length));
  }
  const live = { size: 0, excess: new Float64Array(CLASSES), variance: new Float64Array(CLASSES) };
  const strictness = Math.log1p(frees) + 2;
  const instant = new Window(0, 1);
  let best = { bound: 0, window: [0, 0] };

  /** @type {(window: Window, start: number, length: number) => void} */
  const consider = ({ size, excess, linear, constant }, start, length) => {
    let bound = live.size + size / length;
    for (let at = 0; at < CLASSES; at++) {
      const mean = live.excess[at] + excess[at] / length;
      if (mean < 1) continue;
      const variance = live.variance[at] + (linear[at] + constant[at] / length) / length;
      const doubt = (2 * strictness * Math.max(0, variance)) / (mean * mean);
      bound += mean * Math.exp(-Math.sqrt(doubt) - doubt);
    }
    if (bound > best.bound) best = { bound, window: [start, start + length] };
  };

  let [now, isRising] = [from, false];
  forEachChange(blocks, chosen, to, (block, time, isStart) => {
    const isInRange = time > from;
    if (isRising && !isStart && isInRange) consider(instant, now, 1);
    now = Math.max(now, time);
    isRising = isStart || !isInRange;
    const size = blocks.size[block];
    const excess = blocks.value[block] - size;
    const variance = blocks.value[block] * excess;
    const kind = Math.min(CLASSES - 1, Math.floor(Math.log2(Math.max(1, excess)) / 2));
    const sign = isStart ? 1 : -1;
    for (const window of isInRange ? windows : []) {
      if (now - window.start >= window.length) {
        if (window.changes > 1) consider(window, window.start, window.length);
        window.moveTo(now);
      }
      const offset = now - window.start;
      const start = Math.max(0, blocks.start[block] - window.start);
      window.changes++;
      window.size -= sign * size * offset;
      window.excess[kind] -= sign * excess * offset;
      window.linear[kind] -= sign * variance * 2 * start;
      window.constant[kind] += variance * (isStart ? start * start : offset * (offset - 2 * start));
    }
    live.size += sign * size;
    live.excess[kind] += sign * excess;
    live.variance[kind] += sign * variance;
  });
  if (from <= to) consider(instant, now, 1);
  for (const window of windows.filter(({ changes, start }) => changes > 1 && start < to)) {
    consider(window, window.start, Math.min(window.length, to - window.start));
  }
  return best.window;
}
