// The table of functions. Of two profiles, it is the table of changes.

import { changeDetector, keepingLast } from "#model/cache.js";
import { isSampled } from "#model/scene.js";
import { changeCells, costCell, nameCell } from "#ui/cells.js";
import { button, byId, element, reveal } from "#ui/dom.js";
import { countText } from "#ui/format.js";
import { fillList, listItem, makeTabStop } from "#ui/lists.js";

/**
 * @import { Contents, Scene } from "#model/scene.js"
 * @import { Store } from "#state/store.js"
 */

/**
 * @typedef {object} Column
 * @property {string} sort Its name in the view.
 * @property {string} title
 * @property {string} className
 * @property {(scene: Scene, func: number) => number} [value] Without one, it sorts by name.
 */

const ROWS_AT_FIRST = 200;
/** A search lists its rows again for every key. */
const MATCHES_AT_FIRST = 50;

/** @type {Column} */
const NAME = { sort: "name", title: "Function", className: "name" };
/** @type {Column[]} */
const COSTS = [costColumn("self", "Self", "funcSelf"), costColumn("total", "Total", "funcTotal")];
/** @type {Column[]} */
const CHANGES = [
  ...changeColumns("self", "Self", "funcSelf"),
  ...changeColumns("total", "Total", "funcTotal"),
];

/** @typedef {(sort: string, title: string, sums: "funcSelf" | "funcTotal") => Column} ColumnMaker */

/** @type {ColumnMaker} */
function costColumn(sort, title, sums) {
  return { sort, title, className: "cost", value: ({ selection }, func) => selection[sums][func] };
}

/** @type {(...args: Parameters<ColumnMaker>) => Column[]} */
function changeColumns(sort, title, sums) {
  /** @type {(scene: Scene, func: number) => number} */
  const before = ({ comparison }, func) => comparison?.before[sums][func] ?? 0;
  /** @type {(scene: Scene, func: number) => number} */
  const after = ({ selection }, func) => selection[sums][func];
  /** @type {(scene: Scene, func: number) => number} */
  const change = (scene, func) =>
    Math.abs(scene.comparison?.shift(before(scene, func), after(scene, func)).growth ?? 0);
  return [
    { sort: `${sort}-before`, title: `${title} before`, className: "side", value: before },
    { sort: `${sort}-after`, title: `${title} after`, className: "side", value: after },
    { sort, title: `${title} change`, className: "change", value: change },
  ];
}

export class FunctionTable {
  #store;
  #port = byId("functions");
  /** @type {Map<Column, HTMLElement>} */
  #headings;
  /** The functions that pass the filters and the search, in the order of the table. */
  #listed = /** @type {number[]} */ ([]);
  /** @type {Map<number, HTMLElement>} */
  #rowOf = new Map();
  #hasNewFigures = changeDetector();
  /** @type {Scene | undefined} */
  #scene;
  #isNewList = changeDetector();
  #isNewChoice = changeDetector();
  /** Sorting is the slow part, and a search does not change the order. */
  #sorted = keepingLast((_selection, _comparison, /** @type {Column} */ column) =>
    this.#scene ? sortedFunctions(this.#scene, column, [...this.#headings.keys()]) : [],
  );

  /**
   * @param {Contents} contents
   * @param {Store} store
   */
  constructor({ baseline }, store) {
    this.#store = store;
    const columns = [...(baseline ? CHANGES : COSTS), NAME];
    this.#headings = new Map(columns.map((column) => [column, this.#heading(column)]));
    byId("function-head").replaceChildren(...this.#headings.values());
    byId("change-note").hidden = !baseline;
    byId("more").addEventListener("click", () => this.#listUpTo(this.#rowOf.size * 4));
  }

  /** @param {Scene} scene */
  show(scene) {
    const { view, selection, comparison, search } = scene;
    this.#scene = scene;
    const sortedBy = this.#sortedBy();
    if (this.#isNewList(selection, comparison, sortedBy, view.reversed, search.matches)) {
      const sorted = scene.isEmpty ? [] : this.#sorted(selection, comparison, sortedBy);
      this.#listed = sorted.filter((func) => search.matches?.[func] ?? true);
      if (view.reversed) this.#listed.reverse();
      this.#port.scrollTop = 0;
      this.#listUpTo(search.matches ? MATCHES_AT_FIRST : ROWS_AT_FIRST);
      const scale = comparison?.byShares ? "percentage points" : "percent of the earlier total";
      byId("change-note").textContent = `Changes are in ${scale}; * is beyond sampling noise.`;
    }
    for (const [column, heading] of this.#headings) {
      const direction = (column === NAME) === view.reversed ? "descending" : "ascending";
      heading.ariaSort = column === sortedBy ? direction : null;
    }
    this.#markChosen();
    const chosen = this.#rowOf.get(view.func[0]);
    if (this.#isNewChoice(view.func) && chosen) reveal(chosen, this.#port);
  }

  /**
   * The function that comes so many rows after the chosen one, round the ends of the table.
   * @param {1 | -1} step
   */
  next(step) {
    const at = this.#listed.indexOf(this.#store.view.func[0]);
    const index = at < 0 ? Math.min(0, step) : (at + step) % this.#listed.length;
    if (index >= this.#rowOf.size) this.#listUpTo(index + ROWS_AT_FIRST);
    return this.#listed.at(index);
  }

  #sortedBy() {
    const columns = [...this.#headings.keys()];
    const [column] = [this.#store.view.sort, "self"].flatMap((wanted) =>
      columns.filter(({ sort }) => sort === wanted),
    );
    return column;
  }

  /** @param {Column} column */
  #heading(column) {
    const sort = () => {
      const reversed = column === this.#sortedBy() && !this.#store.view.reversed;
      this.#store.update({ sort: column.sort, reversed });
    };
    const heading = element("th", column.className, button("", column.title, sort));
    heading.dataset.sort = column.sort;
    return heading;
  }

  /**
   * Rows that are there already are kept, which spares most of the work for a key of a search.
   * @param {number} count
   */
  #listUpTo(count) {
    const scene = this.#scene;
    if (!scene) return;
    if (this.#hasNewFigures(scene.selection, scene.comparison)) this.#rowOf.clear();
    const shown = this.#listed.slice(0, count);
    this.#rowOf = new Map(
      shown.map((func) => [func, this.#rowOf.get(func) ?? this.#row(scene, func)]),
    );
    fillList(byId("function-rows"), [...this.#rowOf.values()], undefined);
    this.#markChosen();
    const rest = this.#listed.length - this.#rowOf.size;
    byId("more").hidden = rest === 0;
    byId("more").textContent = `Show more of the other ${countText(rest, "function")}`;
  }

  /**
   * @param {Scene} scene
   * @param {number} func
   */
  #row(scene, func) {
    const row = element("tr", "", ...costCells(scene, func), nameCell(scene.selection.tree, func));
    return listItem(row, () => this.#store.update({ func: [func], line: [] }));
  }

  #markChosen() {
    for (const [func, row] of this.#rowOf) {
      const isChosen = func === this.#store.view.func[0];
      row.ariaCurrent = isChosen ? "true" : null;
      if (isChosen) makeTabStop(row);
    }
  }
}

/**
 * Ties are broken by self and then by total, as in `report` and `diff`.
 * @param {Scene} scene
 * @param {Column} column
 * @param {Column[]} columns
 */
function sortedFunctions(scene, column, columns) {
  const { names, kinds } = scene.selection.tree;
  const funcs = [...names.keys()].filter(
    (func) => kinds[func] !== "program" && isSampled(scene, func),
  );
  if (column === NAME) {
    const { compare } = new Intl.Collator("en");
    return funcs.sort((a, b) => compare(names[a], names[b]));
  }
  const tieBreakers = columns.filter(({ sort }) => sort === "self" || sort === "total");
  const [first, second, third] = [column, ...tieBreakers].map(({ value }) =>
    Float64Array.from(names, (_, func) => value?.(scene, func) ?? 0),
  );
  return funcs.sort((a, b) => first[b] - first[a] || second[b] - second[a] || third[b] - third[a]);
}

/**
 * @param {Scene} scene
 * @param {number} func
 */
function costCells({ selection, comparison }, func) {
  return /** @type {const} */ (["funcSelf", "funcTotal"]).flatMap((sums) =>
    comparison
      ? changeCells(comparison, comparison.before[sums][func], selection[sums][func])
      : costCell(selection[sums][func], selection.total, selection.profile),
  );
}
