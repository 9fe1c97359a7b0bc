// The columns of the table of functions: what they hold, and how they sort.

import { isSampled } from "#model/scene.js";
import { changeCells, costCell, nameCell } from "#ui/cells.js";

/**
 * @import { Comparison } from "#model/comparison.js"
 * @import { Selection } from "#model/selection.js"
 */

/**
 * @typedef {{selection: Selection, comparison: Comparison | undefined}} Figures
 * @typedef {(figures: Figures, func: number) => number} Value
 *
 * @typedef {object} Column
 * @property {string} sort Its name in the view.
 * @property {string} title
 * @property {string} className
 * @property {Value} [value] What it sorts by, largest first. Without one, it sorts by name.
 */

const COSTS = /** @type {const} */ ([
  { sort: "self", title: "Self", sums: "funcSelf" },
  { sort: "total", title: "Total", sums: "funcTotal" },
]);

/** @type {Column} */
export const NAME = { sort: "name", title: "Function", className: "name" };

/**
 * @param {boolean} isComparison
 * @returns {Column[]}
 */
export function columnsOf(isComparison) {
  const costs = COSTS.flatMap(({ sort, title, sums }) => {
    /** @type {Value} */
    const after = ({ selection }, func) => selection[sums][func];
    if (!isComparison) return [{ sort, title, className: "cost", value: after }];
    /** @type {Value} */
    const before = ({ comparison }, func) => comparison?.before[sums][func] ?? 0;
    /** @type {Value} */
    const change = (figures, func) =>
      Math.abs(figures.comparison?.shift(before(figures, func), after(figures, func)).growth ?? 0);
    return [
      { sort: `${sort}-before`, title: `${title} before`, className: "side", value: before },
      { sort: `${sort}-after`, title: `${title} after`, className: "side", value: after },
      { sort, title: `${title} change`, className: "change", value: change },
    ];
  });
  return [...costs, NAME];
}

/**
 * @param {Figures} figures
 * @param {number} func
 */
export function cellsOf({ selection, comparison }, func) {
  const costs = COSTS.flatMap(({ sums }) =>
    comparison
      ? changeCells(comparison, comparison.before[sums][func], selection[sums][func])
      : costCell(selection[sums][func], selection.total, selection.profile),
  );
  return [...costs, nameCell(selection.tree, func)];
}

/**
 * The functions that have samples. Ties are broken by self and then by total.
 * @param {Selection} selection
 * @param {Comparison | undefined} comparison
 * @param {Column} column
 */
export function sortedFunctions(selection, comparison, column) {
  const figures = { selection, comparison };
  const { names, kinds } = selection.tree;
  const funcs = [...names.keys()].filter(
    (func) => kinds[func] !== "program" && isSampled(figures, func),
  );
  if (column === NAME) {
    const { compare } = new Intl.Collator("en");
    return funcs.sort((a, b) => compare(names[a], names[b]));
  }
  const tieBreakers = columnsOf(Boolean(comparison)).filter(({ sort }) =>
    COSTS.some((cost) => cost.sort === sort),
  );
  const [first, second, third] = [column, ...tieBreakers].map(({ value }) =>
    Float64Array.from(names, (_, func) => value?.(figures, func) ?? 0),
  );
  return funcs.sort((a, b) => first[b] - first[a] || second[b] - second[a] || third[b] - third[a]);
}
