// Works out what a view shows. Each step is repeated only when its own inputs have changed.

import { changeDetector, keepingLast } from "#model/cache.js";
import { callTree } from "#model/calls.js";
import { compare } from "#model/comparison.js";
import { rootFrame } from "#model/frames.js";
import { heaviestPath, searchNames } from "#model/search.js";
import { select } from "#model/selection.js";

/**
 * @import { Comparison, Terms } from "#model/comparison.js"
 * @import { Frame } from "#model/frames.js"
 * @import { Profile } from "#model/profile.js"
 * @import { Search } from "#model/search.js"
 * @import { Selection } from "#model/selection.js"
 * @import { View } from "#state/view.js"
 */

/**
 * @typedef {object} Contents What the page holds.
 * @property {Profile} profile In a comparison, the later one.
 * @property {Map<string, () => Profile>} measures The same in each measure that the page has.
 * @property {{profile: Profile, terms: Terms}} [baseline] The earlier one.
 * @property {{first: string, shown: string}} [owners] If the page has the profile by "threads" and by
 *   "tasks": which it opens with, and which `profile` is.
 *
 * @typedef {object} Scene What every panel draws from. A part that has not changed is the same object.
 * @property {View} view
 * @property {Selection} selection
 * @property {Comparison | undefined} comparison
 * @property {Frame} root
 * @property {Search} search
 * @property {boolean} isEmpty Whether a profile has no sample that passes the filters.
 */

/** @returns {(profile: Profile, view: View) => Selection} */
function selector() {
  const treeOf = keepingLast(callTree);
  const isNew = changeDetector();
  /** @type {Selection} */
  let selection;
  return (profile, view) => {
    const tree = treeOf(profile, view.frames);
    if (isNew(tree, view.processes, view.threads, view.range, view.states, view.labels)) {
      selection = select(profile, tree, view);
    }
    return selection;
  };
}

/**
 * @param {Contents} contents
 * @returns {(view: View) => Scene}
 */
export function sceneMaker({ profile, measures, baseline }) {
  const [selectAfter, selectBefore] = [selector(), selector()];
  const comparisonOf = keepingLast(compare);
  const rootOf = keepingLast(rootFrame);
  const searchOf = keepingLast(searchNames);
  return (view) => {
    const selection = selectAfter(measures.get(view.measure)?.() ?? profile, view);
    const before = baseline && selectBefore(baseline.profile, view);
    const comparison =
      baseline && before && comparisonOf(before, selection, baseline.terms, view.by === "shares");
    return {
      view,
      selection,
      comparison,
      root: rootOf(selection, comparison, view.inverted),
      search: searchOf(selection.tree.names, view.search),
      isEmpty: selection.total === 0 || before?.total === 0,
    };
  };
}

/**
 * Whether a function has samples that pass the filters, in either profile.
 * @param {Pick<Scene, "selection" | "comparison">} scene
 * @param {number} func
 */
export function isSampled({ selection, comparison }, func) {
  return selection.funcTotal[func] > 0 || (comparison?.before.funcTotal[func] ?? 0) > 0;
}

/**
 * The functions from the scene's root to the heaviest call of any that is wanted.
 * @param {Scene} scene
 * @param {(func: number) => boolean} isWanted
 */
export function pathInScene({ view, selection, comparison }, isWanted) {
  const path = heaviestPath(selection, isWanted, view.inverted);
  if (path.length > 0 || !comparison) return path;
  return heaviestPath(comparison.before, isWanted, view.inverted);
}
