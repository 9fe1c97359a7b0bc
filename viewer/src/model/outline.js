// Which rows the call tree has. A *run* is a chain of single calls: each frame of it but the last
// does nothing but call the next. A run opens and closes as one, and its middle folds.

/** @import { Frame } from "#model/frames.js" */

/**
 * @typedef {object} Run
 * @property {Frame[]} frames
 * @property {Run | undefined} parent
 * @property {boolean} isOpen
 * @property {boolean} isFolded
 * @property {number} limit How many of its children are listed.
 * @property {Run[]} [children] Those that have been listed so far.
 *
 * @typedef {object} OutlineRow
 * @property {"first" | "next" | "fold" | "more"} kind The first frame of a run, a later one, the
 *   folded middle, or the children beyond the limit.
 * @property {Run} run
 * @property {Frame[]} frames What the row stands for.
 * @property {number} depth
 */

/** A shorter run has no middle that is worth folding. */
const FOLDS_FROM = 4;
const CHILDREN_AT_FIRST = 30;
/** The hot path goes on through a callee that has this part of the whole, or half of its caller. */
const HOT_SHARE = 0.05;
const MAX_HOT_DEPTH = 100;

export class Outline {
  #root;
  #weigh;

  /**
   * @param {Frame} root
   * @param {(frame: Frame) => number} weigh Orders siblings, and so decides the hot path.
   */
  constructor(root, weigh) {
    this.#weigh = weigh;
    this.#root = newRun([root], undefined);
    this.open(this.#root);
  }

  /**
   * Opens a run, and the hot path below it.
   * @param {Run} run
   */
  open(run) {
    const whole = this.#root.frames[0].size;
    for (let at = run, depth = 0; depth < MAX_HOT_DEPTH; depth++) {
      at.isOpen = true;
      const [next] = this.#children(at);
      if (next === undefined) return;
      const { size } = next.frames[0];
      if (size < HOT_SHARE * whole && size < at.frames[0].size / 2) return;
      at = next;
    }
  }

  /**
   * Opens whatever hides the frame at the end of a path, and returns that frame.
   * @param {number[]} path Functions, from the root.
   */
  reveal(path) {
    let run = this.#root;
    for (let depth = 0; depth < path.length; depth += run.frames.length) {
      const rank = this.#callees(run).findIndex(({ func }) => func === path[depth]);
      if (rank < 0) return undefined;
      run.isOpen = true;
      run.limit = Math.max(run.limit, rank + 1);
      run = this.#children(run)[rank];
      const index = path.length - 1 - depth;
      if (index >= run.frames.length) continue;
      run.isOpen ||= index > 0;
      run.isFolded &&= index === 0 || index === run.frames.length - 1;
      return run.frames[index];
    }
    return undefined;
  }

  /** The rows, from the top. */
  rows() {
    /** @type {OutlineRow[]} */
    const rows = [];
    const pending = this.#below(this.#root, 0).reverse();
    for (let row = pending.pop(); row; row = pending.pop()) {
      rows.push(row);
      if (row.kind !== "first" || !row.run.isOpen) continue;
      const below = [...restOfRun(row.run, row.depth), ...this.#below(row.run, row.depth + 1)];
      for (const next of below.reverse()) pending.push(next);
    }
    return rows;
  }

  /**
   * @param {Run} run
   * @param {number} depth
   */
  #below(run, depth) {
    /** @type {OutlineRow[]} */
    const rows = this.#children(run).map((child) => {
      return { kind: "first", run: child, frames: [child.frames[0]], depth };
    });
    const frames = this.#callees(run).slice(run.limit);
    if (frames.length > 0) rows.push({ kind: "more", run, frames, depth });
    return rows;
  }

  /** @param {Run} run */
  #callees({ frames }) {
    return frames[frames.length - 1].open().toSorted((a, b) => this.#weigh(b) - this.#weigh(a));
  }

  /** @param {Run} run */
  #children(run) {
    run.children ??= [];
    for (const frame of this.#callees(run).slice(run.children.length, run.limit)) {
      run.children.push(newRun(singleCallsFrom(frame), run));
    }
    return run.children;
  }
}

/**
 * @param {Frame[]} frames
 * @param {Run | undefined} parent
 * @returns {Run}
 */
function newRun(frames, parent) {
  const isFolded = frames.length >= FOLDS_FROM;
  return { frames, parent, isOpen: false, isFolded, limit: CHILDREN_AT_FIRST };
}

/** @param {Frame} first */
function singleCallsFrom(first) {
  const frames = [first];
  for (let last = first; ; ) {
    const [only, other] = last.open();
    // Sums of the same samples may differ in their last digits.
    if (!only || other || only.size < last.size * (1 - 1e-9)) return frames;
    frames.push(only);
    last = only;
  }
}

/**
 * @param {Run} run
 * @param {number} depth
 * @returns {OutlineRow[]}
 */
function restOfRun(run, depth) {
  const rest = run.frames.slice(1);
  if (!run.isFolded) return rest.map((frame) => ({ kind: "next", run, frames: [frame], depth }));
  return [
    { kind: "fold", run, frames: rest.slice(0, -1), depth },
    { kind: "next", run, frames: rest.slice(-1), depth },
  ];
}
