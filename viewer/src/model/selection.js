// Sums over the samples that pass the filters.

import { weigh } from "#model/heap.js";

/**
 * @import { CallTree } from "#model/calls.js"
 * @import { Profile } from "#model/profile.js"
 * @import { View } from "#state/view.js"
 */

/**
 * @typedef {Pick<View, "processes" | "threads" | "range" | "states" | "labels">} Filters
 * @typedef {ReturnType<typeof select>} Selection
 */

/**
 * Whether each combination of a state and labels passes.
 * @param {Profile} profile
 * @param {Filters} filters
 */
function passingContexts(profile, filters) {
  return profile.contexts.map(
    ({ state, labels }) =>
      (filters.states.length === 0 || filters.states.includes(state)) &&
      filters.labels.every((wanted) => labels.some((pair) => pair.join("=") === wanted)),
  );
}

/**
 * A function that gives the weight of a sample, as far as it lies in the range and passes.
 * @param {Profile} profile
 * @param {boolean[]} passes For each context.
 * @param {number[]} range
 * @returns {(sample: number) => number}
 */
function passingWeight(profile, passes, [from, to]) {
  const { time, weight, context } = profile.samples;
  if (to === undefined) return (at) => (passes[context[at]] ? weight[at] : 0);
  return (at) => {
    if (!passes[context[at]] || time[at] === 0) return 0;
    if (!profile.hasLengths) return time[at] > from && time[at] <= to ? weight[at] : 0;
    const start = Math.max(time[at] - weight[at], from || -Infinity);
    return Math.max(0, Math.min(time[at], to) - start);
  };
}

/**
 * The same function for any measure, and for `peak` its window. As in `report`, that depends on the
 * processes and the range, and other filters only leave blocks out.
 * @param {Profile} profile
 * @param {boolean[]} passes
 * @param {Filters} filters
 * @returns {{weightOf: (sample: number) => number, peak?: number[]}}
 */
function weighing(profile, passes, { processes, range }) {
  const { heap, blocks, measure, threads } = profile;
  if (!profile.isOfHeap || !heap || !blocks) {
    return { weightOf: passingWeight(profile, passes, range) };
  }
  const chosen = new Set(processes);
  const isChosen = chosen.size > 0 ? threads.map(({ process }) => chosen.has(process)) : undefined;
  const { weightOf, peak } = weigh(heap, blocks, measure, range, isChosen);
  return { weightOf: (at) => (passes[blocks.context[at]] ? weightOf(at) : 0), peak };
}

/**
 * @param {Profile} profile
 * @param {CallTree} tree
 * @param {Filters} filters
 */
export function select(profile, tree, filters) {
  const { firstSample } = profile;
  const { site } = profile.samples;
  const passes = passingContexts(profile, filters);
  const { weightOf, peak } = weighing(profile, passes, filters);
  const [processes, threads] = [new Set(filters.processes), new Set(filters.threads)];
  const isEverything = processes.size + threads.size === 0;
  const isSelected = profile.threads.map(
    ({ process }, thread) => isEverything || processes.has(process) || threads.has(thread),
  );
  const siteSelf = new Float64Array(tree.leafOf.length);
  // The timeline shows every thread's total, whether it is selected or not.
  const threadTotal = Float64Array.from(isSelected, (counts, thread) => {
    let sum = 0;
    for (let at = firstSample[thread]; at < firstSample[thread + 1]; at++) {
      const weight = weightOf(at);
      sum += weight;
      if (counts) siteSelf[site[at]] += weight;
    }
    return sum;
  });
  const total = threadTotal.reduce((sum, own, thread) => sum + (isSelected[thread] ? own : 0), 0);

  const callSelf = sumsBy(tree.leafOf, siteSelf, tree.parent.length);
  const callTotal = withDescendants(callSelf, tree.parent);
  return {
    profile,
    tree,
    passes,
    weightOf,
    peak,
    isEverything,
    isSelected,
    total,
    threadTotal,
    siteSelf,
    callSelf,
    callTotal,
    funcSelf: sumsBy(tree.func, callSelf, tree.names.length),
    funcTotal: sumsBy(tree.func, callTotal, tree.names.length, tree.outermost),
  };
}

/**
 * @param {Int32Array} keys
 * @param {Float64Array} weights
 * @param {number} keyCount
 * @param {Uint8Array} [counts] Which weights are added, if not all.
 */
function sumsBy(keys, weights, keyCount, counts) {
  const sums = new Float64Array(keyCount);
  for (let at = 0; at < keys.length; at++) {
    if (!counts || counts[at]) sums[keys[at]] += weights[at];
  }
  return sums;
}

/**
 * @param {Float64Array} own
 * @param {Int32Array} parent
 */
export function withDescendants(own, parent) {
  const sums = own.slice();
  for (let node = sums.length - 1; node >= 0; node--) {
    if (parent[node] >= 0) sums[parent[node]] += sums[node];
  }
  return sums;
}
