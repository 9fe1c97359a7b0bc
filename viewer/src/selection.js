// Sums over the samples that pass the filters.

/**
 * @typedef {import("./profile.js").Profile} Profile
 * @typedef {import("./calls.js").CallTree} CallTree
 * @typedef {import("./view.js").View} View
 * @typedef {ReturnType<typeof select>} Selection
 */

/**
 * Whether each combination of a state and labels passes.
 * @param {Profile} profile
 * @param {View} view
 */
export function passingContexts(profile, view) {
  return profile.contexts.map(
    ({ state, labels }) =>
      (view.states.length === 0 || view.states.includes(state)) &&
      view.labels.every((wanted) => labels.some((pair) => pair.join("=") === wanted)),
  );
}

/**
 * @param {Profile} profile
 * @param {CallTree} tree
 * @param {View} view
 */
export function select(profile, tree, view) {
  const { time, weight, context, site } = profile.samples;
  const passes = passingContexts(profile, view);
  const [processes, threads] = [new Set(view.processes), new Set(view.threads)];
  const [from, to] = view.range;
  const siteSelf = new Float64Array(profile.sites.parent.length);
  // The timeline shows every thread's time, whether it is selected or not.
  const threadTime = new Float64Array(profile.threads.length);
  let total = 0;
  profile.threads.forEach(({ process }, thread) => {
    const chosen =
      processes.size + threads.size === 0 || processes.has(process) || threads.has(thread);
    let sum = 0;
    for (let at = profile.firstSample[thread]; at < profile.firstSample[thread + 1]; at++) {
      let ms = weight[at];
      if (to !== undefined) {
        if (time[at] === 0) continue;
        if (profile.hasLengths) {
          ms = Math.min(time[at], to) - Math.max(time[at] - ms, from || -Infinity);
        } else if (time[at] <= from || time[at] > to) continue;
      }
      if (ms <= 0 || !passes[context[at]]) continue;
      sum += ms;
      if (chosen) siteSelf[site[at]] += ms;
    }
    threadTime[thread] = sum;
    if (chosen) total += sum;
  });

  const callSelf = new Float64Array(tree.parent.length);
  for (let at = 0; at < siteSelf.length; at++) {
    callSelf[tree.leafOf[profile.sites.call[at]]] += siteSelf[at];
  }
  const callTotal = withDescendants(callSelf, tree.parent);
  const funcSelf = new Float64Array(tree.names.length);
  const funcTotal = new Float64Array(tree.names.length);
  for (let call = 0; call < callSelf.length; call++) {
    funcSelf[tree.func[call]] += callSelf[call];
    if (tree.outermost[call]) funcTotal[tree.func[call]] += callTotal[call];
  }
  return { profile, tree, total, threadTime, siteSelf, callSelf, callTotal, funcSelf, funcTotal };
}

/**
 * @param {Float64Array} own
 * @param {Int32Array} parent
 */
function withDescendants(own, parent) {
  const sums = own.slice();
  for (let node = sums.length - 1; node >= 0; node--) {
    if (parent[node] >= 0) sums[parent[node]] += sums[node];
  }
  return sums;
}

/**
 * Sums totals by key, heaviest first. A node under another with the same key adds nothing.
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
    const [key, up] = [keyOf(node), parent[node]];
    keys[node] = key;
    keyedAbove[node] = up < 0 || keys[up] >= 0 ? up : keyedAbove[up];
    if (key < 0) continue;
    let above = keyedAbove[node];
    while (above >= 0 && keys[above] !== key) above = keyedAbove[above];
    if (above < 0) sums.set(key, (sums.get(key) ?? 0) + totals[node]);
  }
  return [...sums].sort((a, b) => b[1] - a[1]);
}

/**
 * The time in stacks that hold any function that matches.
 * @param {Selection} selection
 * @param {boolean[]} matches
 */
export function matchedTime({ tree, callTotal }, matches) {
  return (
    sumByKey(tree.parent, callTotal, (call) => (matches[tree.func[call]] ? 0 : -1))[0]?.[1] ?? 0
  );
}

/**
 * A function's time, with that of its callees, by caller, by callee and by line.
 * @param {Selection} selection
 * @param {number} wanted
 */
export function breakDown({ profile, tree, callTotal, siteSelf }, wanted) {
  const { parent, func } = tree;
  const { sites, calls } = profile;
  /** @param {number} call */
  const callerOf = (call) => (parent[call] < 0 ? -1 : func[parent[call]]);
  return {
    callers: sumByKey(parent, callTotal, (call) => (func[call] === wanted ? callerOf(call) : -1)),
    callees: sumByKey(parent, callTotal, (call) => (callerOf(call) === wanted ? func[call] : -1)),
    lines: sumByKey(sites.parent, withDescendants(siteSelf, sites.parent), (site) =>
      calls.func[sites.call[site]] === wanted ? sites.line[site] : -1,
    ),
  };
}
