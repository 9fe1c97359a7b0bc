// Lays out the flame graph. Only frames wide enough to see are opened, so a huge tree is cheap.

/**
 * @typedef {import("./selection.js").Selection} Selection
 *
 * @typedef {object} Frame
 * @property {number} func -1 for the root.
 * @property {number} time
 * @property {number} self
 * @property {() => Frame[]} open Its callees; or in the inverted graph, its callers.
 *
 * @typedef {object} Box
 * @property {Frame} frame
 * @property {Box | undefined} parent
 * @property {Box[]} children
 * @property {number} left From 0 to 1, like `width`.
 * @property {number} width
 * @property {number} row -1 if it is not drawn.
 * @property {boolean} isAbove Whether it is a caller of the frame that is zoomed to.
 */

const NARROWEST_PIXELS = 2;
/** A graph with more boxes than this leaves out the narrowest. */
const MAX_BOXES = 6000;
/** How many of a zoomed frame's callers are drawn, beside the root. */
const ROWS_ABOVE = 3;

/**
 * @param {Selection} selection
 * @returns {Frame}
 */
function topDown({ tree, total, callSelf, callTotal }) {
  /** @type {(first: number) => Frame[]} */
  const siblings = (first) => {
    const frames = [];
    for (let at = first; at >= 0; at = tree.nextSibling[at]) {
      const [call, time] = [at, callTotal[at]];
      const open = () => siblings(tree.firstChild[call]);
      if (time > 0) frames.push({ func: tree.func[call], time, self: callSelf[call], open });
    }
    return frames;
  };
  return { func: -1, time: total, self: 0, open: () => siblings(tree.firstRoot) };
}

/**
 * @param {Selection} selection
 * @returns {Frame}
 */
function bottomUp({ tree, total, callSelf }) {
  /** @type {(calls: number[], times: number[]) => Frame[]} */
  const byFunction = (calls, times) => {
    /** @type {Map<number, {time: number, callers: number[], times: number[]}>} */
    const groups = new Map();
    calls.forEach((call, index) => {
      if (call < 0) return;
      let group = groups.get(tree.func[call]);
      if (!group) {
        group = { time: 0, callers: [], times: [] };
        groups.set(tree.func[call], group);
      }
      group.time += times[index];
      group.callers.push(tree.parent[call]);
      group.times.push(times[index]);
    });
    return Array.from(groups, ([func, group]) => {
      return {
        func,
        time: group.time,
        self: 0,
        open: () => byFunction(group.callers, group.times),
      };
    });
  };
  /** @type {number[]} */
  const leaves = [];
  for (let call = 0; call < callSelf.length; call++) if (callSelf[call] > 0) leaves.push(call);
  const times = leaves.map((call) => callSelf[call]);
  return { func: -1, time: total, self: 0, open: () => byFunction(leaves, times) };
}

/**
 * The boxes, each before its children, and the one that fills the width. A zoom that the filters
 * have emptied stops at the last frame that is left.
 * @param {Selection} selection
 * @param {import("./view.js").View} view
 * @param {number} pixels
 */
export function layOut(selection, view, pixels) {
  const root = view.inverted ? bottomUp(selection) : topDown(selection);
  /** @type {(frame: Frame, parent: Box | undefined) => Box} */
  const box = (frame, parent) => {
    return { frame, parent, children: [], left: 0, width: 1, row: -1, isAbove: false };
  };
  const path = [box(root, undefined)];
  for (const func of view.zoom) {
    const last = path[path.length - 1];
    const next = last.frame.open().find((frame) => frame.func === func);
    if (!next) break;
    last.isAbove = true;
    path.push(box(next, last));
  }
  const zoomed = path[path.length - 1];
  const above = path.filter((_, depth) => depth === 0 || depth >= path.length - 1 - ROWS_ABOVE);
  above.forEach((shown, row) => {
    shown.row = row;
    shown.children = above.slice(row + 1, row + 2);
  });

  for (let narrowest = NARROWEST_PIXELS / pixels; ; narrowest *= 2) {
    const boxes = above.slice(0, -1);
    const pending = [zoomed];
    for (let parent = pending.pop(); parent; parent = pending.pop()) {
      if (boxes.push(parent) > MAX_BOXES) break;
      const wide = parent.frame.open().filter(({ time }) => time >= narrowest * zoomed.frame.time);
      let { left } = parent;
      parent.children = [];
      for (const frame of wide.sort((a, b) => b.time - a.time || a.func - b.func)) {
        const width = frame.time / zoomed.frame.time;
        parent.children.push({ ...box(frame, parent), left, width, row: parent.row + 1 });
        left += width;
      }
      pending.push(...parent.children.toReversed());
    }
    if (boxes.length <= MAX_BOXES || narrowest > 0.25) return { boxes, zoomed };
  }
}

/**
 * The functions from the root to a box.
 * @param {Box} box
 */
export function pathTo(box) {
  const path = [];
  for (let at = box; at.parent; at = at.parent) path.push(at.frame.func);
  return path.reverse();
}
