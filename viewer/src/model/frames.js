// The tree that the flame graph and the call tree show. A frame finds its children only when it is
// opened, so a huge tree is cheap.

import { lazy } from "#model/cache.js";

/**
 * @import { Comparison } from "#model/comparison.js"
 * @import { Selection } from "#model/selection.js"
 */

/**
 * @typedef {object} Frame
 * @property {number} func -1 for the root.
 * @property {number} total
 * @property {number} self
 * @property {number} oldTotal Its total in the earlier profile of a comparison, and otherwise 0.
 * @property {number} size What its width stands for: its total, in both profiles if there are two.
 * @property {() => Frame[]} open Its callees, or if inverted its callers, the largest first.
 */

/**
 * @param {Selection} selection
 * @param {Comparison | undefined} comparison
 * @param {boolean} inverted
 */
export function rootFrame(selection, comparison, inverted) {
  const rootOf = inverted ? bottomUp : topDown;
  if (!comparison) return rootOf(selection);
  return paired(-1, rootOf(comparison.before), rootOf(selection), comparison.oldScale);
}

/** @param {() => Frame[]} findChildren */
function largestFirst(findChildren) {
  return lazy(() => findChildren().sort((a, b) => b.size - a.size || a.func - b.func));
}

/**
 * @param {number} func
 * @param {number} total
 * @param {number} self
 * @param {() => Frame[]} findChildren
 * @returns {Frame}
 */
function frame(func, total, self, findChildren) {
  return { func, total, self, oldTotal: 0, size: total, open: largestFirst(findChildren) };
}

/** @param {Selection} selection */
function topDown({ tree, total, callSelf, callTotal }) {
  /** @type {(first: number) => Frame[]} */
  const siblings = (first) => {
    const frames = [];
    for (let call = first; call >= 0; call = tree.nextSibling[call]) {
      if (callTotal[call] === 0) continue;
      const callees = () => siblings(tree.firstChild[call]);
      frames.push(frame(tree.func[call], callTotal[call], callSelf[call], callees));
    }
    return frames;
  };
  return frame(-1, total, 0, () => siblings(tree.firstRoot));
}

/** @param {Selection} selection */
function bottomUp({ tree, total, callSelf }) {
  /** @type {(calls: number[], weights: number[]) => Frame[]} */
  const byFunction = (calls, weights) => {
    /** @type {Map<number, {sum: number, callers: number[], weights: number[]}>} */
    const groups = new Map();
    calls.forEach((call, index) => {
      if (call < 0) return;
      let group = groups.get(tree.func[call]);
      if (!group) {
        group = { sum: 0, callers: [], weights: [] };
        groups.set(tree.func[call], group);
      }
      group.sum += weights[index];
      group.callers.push(tree.parent[call]);
      group.weights.push(weights[index]);
    });
    return Array.from(groups, ([func, group]) =>
      frame(func, group.sum, 0, () => byFunction(group.callers, group.weights)),
    );
  };
  return frame(-1, total, 0, () => {
    const leaves = [];
    for (let call = 0; call < callSelf.length; call++) if (callSelf[call] > 0) leaves.push(call);
    const weights = leaves.map((call) => callSelf[call]);
    return byFunction(leaves, weights);
  });
}

/**
 * The same place in two profiles. Its size counts both, so that what has vanished is still seen.
 * @param {number} func
 * @param {Frame | undefined} before
 * @param {Frame | undefined} after
 * @param {number} oldScale
 * @returns {Frame}
 */
function paired(func, before, after, oldScale) {
  const [oldTotal, total] = [before?.total ?? 0, after?.total ?? 0];
  const open = largestFirst(() => {
    const [older, newer] = [before, after].map(
      (side) => new Map(side?.open().map((child) => [child.func, child])),
    );
    const funcs = new Set([...older.keys(), ...newer.keys()]);
    return Array.from(funcs, (id) => paired(id, older.get(id), newer.get(id), oldScale));
  });
  return { func, total, self: after?.self ?? 0, oldTotal, size: total + oldTotal * oldScale, open };
}

/**
 * One frame that stands for several siblings, and opens to them.
 * @param {number} func
 * @param {Frame[]} members
 * @returns {Frame}
 */
export function groupOf(func, members) {
  /** @param {"total" | "oldTotal" | "size"} field */
  const sum = (field) => members.reduce((weight, member) => weight + member[field], 0);
  const [total, oldTotal, size] = [sum("total"), sum("oldTotal"), sum("size")];
  return { func, total, self: 0, oldTotal, size, open: () => members };
}
