// The measures of the heap, from the blocks that crates/formats/src/html/heap.rs packs. They mean
// what they do in crates/profile/src/model/heap. Times here are nanoseconds.

import { indices, numbers } from "#model/columns.js";
import { findPeak } from "#model/peak.js";

/**
 * @typedef {object} HeapFacts
 * @property {string | null} shown The measure that the page starts with, if it is not time.
 * @property {number[]} blocks How many each thread has.
 * @property {number[]} range That of the command's filters.
 * @property {number[]} peak The window that the command found, before any filter left blocks out.
 * @property {number} frees
 *
 * @typedef {object} Blocks
 * @property {Float64Array<ArrayBuffer>} time Of the allocation.
 * @property {Float64Array} start When it became part of the heap in this file.
 * @property {Float64Array} end When it left.
 * @property {Float64Array<ArrayBuffer>} value The bytes that it stands for.
 * @property {Float64Array} size
 * @property {Int32Array} flags
 * @property {Int32Array<ArrayBuffer>} context
 * @property {Int32Array<ArrayBuffer>} site
 * @property {Int32Array<ArrayBuffer>} first For each thread, where its blocks begin.
 *
 * @typedef {object} Weighing One measure, for some threads and a range of time.
 * @property {(block: number) => number} weightOf In millions, as every weight is.
 * @property {number[]} [peak] The window that it is the mean of, in milliseconds.
 */

/** The unit of each measure. */
export const HEAP_UNITS = {
  allocated: "bytes",
  allocations: "count",
  live: "bytes",
  peak: "bytes",
};

const [NEVER_FREED, CARRIED] = [1, 2];

/**
 * @param {HeapFacts} facts
 * @param {Uint8Array[]} columns
 * @returns {Blocks}
 */
export function unpackBlocks(facts, columns) {
  const first = new Int32Array(facts.blocks.length + 1);
  for (const [id, count] of facts.blocks.entries()) first[id + 1] = first[id] + count;
  const length = first[facts.blocks.length];
  const [time, start, end, value, size] = columns.slice(0, 5).map((it) => numbers(it, length));
  const [flags, context, site] = columns.slice(5).map((it) => indices(it, length));
  for (const id of facts.blocks.keys()) {
    for (let at = first[id]; at < first[id + 1]; at++) {
      if (at > first[id]) time[at] += time[at - 1];
      start[at] += time[at];
      end[at] += start[at];
    }
  }
  return { time, start, end, value, size, flags, context, site, first };
}

/**
 * The blocks of the threads that are chosen, or of all.
 * @param {Blocks} blocks
 * @param {boolean[]} [isChosen]
 */
export function blocksOf({ first }, isChosen) {
  const found = [];
  for (let thread = 0; thread < first.length - 1; thread++) {
    if (isChosen && !isChosen[thread]) continue;
    for (let at = first[thread]; at < first[thread + 1]; at++) found.push(at);
  }
  return found;
}

/**
 * @param {HeapFacts} facts
 * @param {Blocks} blocks
 * @param {string} measure
 * @param {number[]} range In milliseconds, or nothing.
 * @param {boolean[]} [isChosen] Whether each thread's process counts for the time of the peak.
 * @returns {Weighing}
 */
export function weigh(facts, blocks, measure, range, isChosen) {
  const { time, start, end, value, size, flags } = blocks;
  const [ownFrom = 0, ownTo = Infinity] = range.map((ms) => Math.round(ms * 1e6));
  const [from, to] = [Math.max(ownFrom, facts.range[0]), Math.min(ownTo, facts.range[1])];
  if (measure === "peak") {
    const [left, right] =
      range.length > 0 || isChosen
        ? findPeak(blocks, blocksOf(blocks, isChosen), [from, to], facts.frees)
        : facts.peak;
    const scale = 1e-6 / Math.max(1, right - left);
    /** @param {number} at */
    const heldBytes = (at) =>
      end[at] - start[at] === 1 && !(flags[at] & NEVER_FREED) ? size[at] : value[at];
    return {
      weightOf: (at) =>
        heldBytes(at) * Math.max(0, Math.min(end[at], right) - Math.max(start[at], left)) * scale,
      peak: [left / 1e6, right / 1e6],
    };
  }
  /** @type {(at: number) => boolean} */
  const counts =
    measure === "live"
      ? (at) => start[at] <= to && (to < end[at] || Boolean(flags[at] & NEVER_FREED))
      : (at) => !(flags[at] & CARRIED);
  return {
    weightOf: (at) => {
      if ((from > 0 && time[at] <= from) || time[at] > to || !counts(at)) return 0;
      return value[at] / (measure === "allocations" ? size[at] : 1) / 1e6;
    },
  };
}
