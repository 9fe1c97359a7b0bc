// The chosen function: its whole name, its callers, its callees and its hot lines.

import { calleesOf, callersOf, linesOf } from "#model/breakdown.js";
import { changeDetector } from "#model/cache.js";
import { isSampled } from "#model/scene.js";
import { changeCells, costCell, nameCell } from "#ui/cells.js";
import { button, byId, element } from "#ui/dom.js";
import { fittedName, fittedText } from "#ui/fit.js";
import { fillList, listItem } from "#ui/lists.js";

/**
 * @import { LineCost } from "#model/breakdown.js"
 * @import { Scene } from "#model/scene.js"
 * @import { Store } from "#state/store.js"
 */

/** Each list starts short, so that none pushes the others out of sight. */
const ROWS_AT_FIRST = 3;
const ROWS_AT_ONCE = 100;
/** A longer name may not fit the title, so it is also written out, where it can be copied. */
const SHORT_NAME_LETTERS = 30;

export class Details {
  #store;
  #isNew = changeDetector();

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
    byId("close-details").addEventListener("click", () => store.update({ func: [], line: [] }));
    byId("show-source").addEventListener("click", () => store.update({ tab: "source" }));
  }

  /** @param {Scene} scene */
  show(scene) {
    const { view, selection, comparison } = scene;
    const [func] = view.func;
    byId("details").hidden = scene.isEmpty || !isSampled(scene, func);
    if (!this.#isNew(selection, comparison, func) || byId("details").hidden) return;
    const name = selection.tree.names[func];
    byId("details-title").replaceChildren(fittedName(name));
    byId("whole-name").textContent = name;
    byId("whole-name").hidden = name.length <= SHORT_NAME_LETTERS;
    fillTable("callers", this.#neighbours(scene, func, callersOf));
    fillTable("callees", this.#neighbours(scene, func, calleesOf));
    fillTable(
      "lines",
      linesOf(selection, func).map((cost) => () => this.#lineRow(scene, func, cost)),
    );
    byId("details-port").scrollTop = 0;
  }

  /**
   * @param {Scene} scene
   * @param {number} func
   * @param {typeof callersOf} find
   */
  #neighbours({ selection, comparison }, func, find) {
    const { profile, tree, funcTotal } = selection;
    const after = find(selection, func);
    const before = comparison ? find(comparison.before, func) : new Map();
    const neighbours = Array.from(new Set([...after.keys(), ...before.keys()]), (other) => {
      const [oldWeight, weight] = [before.get(other) ?? 0, after.get(other) ?? 0];
      const rank = comparison ? Math.abs(comparison.shift(oldWeight, weight).growth) : weight;
      return { other, oldWeight, weight, rank };
    });
    neighbours.sort((a, b) => b.rank - a.rank);
    return neighbours.map(({ other, oldWeight, weight }) => () => {
      const costs = comparison
        ? changeCells(comparison, oldWeight, weight)
        : [costCell(weight, funcTotal[func], profile)];
      const row = element("tr", "", ...costs, nameCell(tree, other));
      return listItem(row, () => this.#store.update({ func: [other], line: [] }));
    });
  }

  /**
   * @param {Scene} scene
   * @param {number} func
   * @param {LineCost} cost
   */
  #lineRow({ selection: { profile, funcTotal } }, func, { file, number, total }) {
    const path = profile.files[file];
    const place = `${path.slice(path.lastIndexOf("/") + 1)}:${number}`;
    const name = element("td", "name", fittedText(place));
    name.title = `${path}:${number}`;
    const code = profile.sources()?.[func]?.[file]?.lines[number]?.trim();
    if (code) name.append(" ", element("code", "", code));
    const row = element("tr", "", costCell(total, funcTotal[func], profile), name);
    return listItem(row, () => this.#store.update({ tab: "source", line: [file, number] }));
  }
}

/**
 * @param {string} id
 * @param {(() => HTMLElement)[]} rowMakers
 */
function fillTable(id, rowMakers, count = ROWS_AT_FIRST) {
  const table = /** @type {HTMLTableElement} */ (byId(id));
  table.hidden = rowMakers.length === 0;
  const rows = rowMakers.slice(0, count).map((make) => make());
  fillList(table.tBodies[0], rows, undefined);
  table.querySelector("button")?.remove();
  if (rowMakers.length <= count) return;
  const showMore = () => {
    fillTable(id, rowMakers, count + ROWS_AT_ONCE);
    table.rows[count].focus({ preventScroll: true });
  };
  table.caption?.append(button("link", `${rowMakers.length - count} more`, showMore));
}
