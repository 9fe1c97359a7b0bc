// The table of functions. Of two profiles, it is the table of changes.

import { changeDetector, keepingLast } from "#model/cache.js";
import { cellsOf, columnsOf, NAME, sortedFunctions } from "#panels/function-columns.js";
import { button, byId, element, reveal } from "#ui/dom.js";
import { countText } from "#ui/format.js";
import { fillList, listItem, makeTabStop } from "#ui/lists.js";

/**
 * @import { Contents, Scene } from "#model/scene.js"
 * @import { Column } from "#panels/function-columns.js"
 * @import { Store } from "#state/store.js"
 */

const ROWS_AT_FIRST = 200;
/** A search lists its rows again for every key. */
const MATCHES_AT_FIRST = 50;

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
  #sorted = keepingLast(sortedFunctions);

  /**
   * @param {Contents} contents
   * @param {Store} store
   */
  constructor({ baseline }, store) {
    this.#store = store;
    const columns = columnsOf(Boolean(baseline));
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
   * The function in the row after or before the chosen one, round the ends of the table.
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
    const named = (/** @type {string} */ name) => columns.filter(({ sort }) => sort === name);
    return [...named(this.#store.view.sort), ...named("self")][0];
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
    const row = element("tr", "", ...cellsOf(scene, func));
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
