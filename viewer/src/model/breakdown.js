// One function's total, by caller, by callee and by line.

import { withDescendants } from "#model/selection.js";

/** @import { Selection } from "#model/selection.js" */
/** @typedef {{file: number, number: number, total: number, self: number}} LineCost */

/**
 * Sums totals by key. A node under another with the same key adds nothing, so recursion counts once.
 * @param {Int32Array} parent
 * @param {Float64Array} totals
 * @param {(node: number) => number} keyOf -1 leaves a node out.
 */
function sumByKey(parent, totals, keyOf) {
  /** @type {Map<number, number>} */
  const sums = new Map();
  const keys = new Int32Array(parent.length);
  const keyedAbove = new Int32Array(parent.length);
  for (let node = 0; node < parent.length; node++) {
    if (totals[node] === 0) continue;
    const key = keyOf(node);
    const up = parent[node];
    keys[node] = key;
    keyedAbove[node] = up < 0 || keys[up] >= 0 ? up : keyedAbove[up];
    if (key < 0) continue;
    let above = keyedAbove[node];
    while (above >= 0 && keys[above] !== key) above = keyedAbove[above];
    if (above < 0) sums.set(key, (sums.get(key) ?? 0) + totals[node]);
  }
  return sums;
}

/**
 * @param {Selection} selection
 * @param {number} wanted
 */
export function callersOf({ tree: { parent, func }, callTotal }, wanted) {
  return sumByKey(parent, callTotal, (call) =>
    func[call] === wanted && parent[call] >= 0 ? func[parent[call]] : -1,
  );
}

/**
 * @param {Selection} selection
 * @param {number} wanted
 */
export function calleesOf({ tree: { parent, func }, callTotal }, wanted) {
  return sumByKey(parent, callTotal, (call) =>
    parent[call] >= 0 && func[parent[call]] === wanted ? func[call] : -1,
  );
}

/**
 * The lines that have samples, heaviest first. Samples without a line are left out.
 * @param {Selection} selection
 * @param {number} wanted
 * @returns {LineCost[]}
 */
export function linesOf({ profile, tree, siteSelf }, wanted) {
  const { sites, calls } = profile;
  const [parent, line, { file, number }] = [sites.parent(), sites.line(), profile.lines()];
  // The line of this function that each site is at or under. A line's self cost includes that of
  // the hidden frames below it.
  const nearestLine = new Int32Array(parent.length);
  const self = new Float64Array(file.length);
  for (let site = 0; site < parent.length; site++) {
    if (calls.func[sites.call[site]] === wanted) nearestLine[site] = line[site];
    else nearestLine[site] = parent[site] < 0 ? -1 : nearestLine[parent[site]];
    const isLeaf = nearestLine[site] >= 0 && tree.func[tree.leafOf[site]] === wanted;
    if (isLeaf) self[nearestLine[site]] += siteSelf[site];
  }
  const totals = sumByKey(parent, withDescendants(siteSelf, parent), (site) =>
    calls.func[sites.call[site]] === wanted ? line[site] : -1,
  );
  return Array.from(totals, ([id, total]) => {
    return { file: file[id], number: number[id], total, self: self[id] };
  })
    .filter((cost) => cost.number > 0)
    .sort((a, b) => b.total - a.total);
}
