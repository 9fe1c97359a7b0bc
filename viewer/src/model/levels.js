// The heap and the resident size over time, as a mean for each column of a track.

import { blocksOf } from "#model/heap.js";

/**
 * @import { Span } from "#model/chart-layout.js"
 * @import { Selection } from "#model/selection.js"
 */

/** Sums sizes that are each held for some time. */
class Levels {
  #span;
  /** How much each column's mean is above the one before. */
  #steps;

  /**
   * @param {Span} span
   * @param {number} columns
   */
  constructor(span, columns) {
    this.#span = span;
    this.#steps = new Float64Array(columns);
  }

  /**
   * @param {number} bytes
   * @param {number} from
   * @param {number} to
   */
  add(bytes, from, to) {
    if (from >= to) return;
    this.#step(bytes, from);
    this.#step(-bytes, to);
  }

  means() {
    let level = 0;
    return this.#steps.map((step) => {
      level += step;
      // Less is what rounding has left.
      return level < 0.5 ? 0 : level;
    });
  }

  /**
   * @param {number} bytes
   * @param {number} ms
   */
  #step(bytes, ms) {
    const [{ start, end }, steps] = [this.#span, this.#steps];
    const place = Math.max(0, ((ms - start) / (end - start)) * steps.length);
    const column = Math.floor(place);
    if (column < steps.length) steps[column] += bytes * (column + 1 - place);
    if (column + 1 < steps.length) steps[column + 1] += bytes * (place - column);
  }
}

/**
 * The heap of the selected threads, if the page has one, and the resident size of their processes.
 * @param {Selection} selection
 * @param {number[]} chosen The processes that were selected as such.
 * @param {Span} span
 * @param {number} columns
 */
export function memoryLevels({ profile, isSelected, isEverything }, chosen, span, columns) {
  const { blocks, threads, processes } = profile;
  const [heap, resident] = [new Levels(span, columns), new Levels(span, columns)];
  if (blocks && profile.heap) {
    // Outside the command's range, the page lacks some of the blocks.
    const [from, to] = profile.heap.range;
    for (const at of blocksOf(blocks, isSelected)) {
      const [start, end] = [Math.max(from, blocks.start[at]), Math.min(to, blocks.end[at])];
      heap.add(blocks.value[at], start / 1e6, end / 1e6);
    }
  }
  const owners = threads.filter((_, id) => isSelected[id]).map(({ process }) => process);
  for (const id of isEverything ? processes.keys() : new Set([...chosen, ...owners])) {
    const { resident: sizes, end } = processes[id];
    for (const [at, [ms, bytes]] of sizes.entries())
      resident.add(bytes, ms, sizes[at + 1]?.[0] ?? end);
  }
  return { heap: heap.means(), resident: resident.means() };
}
