// The table of functions, and one function's lines, callers and callees.

import { breakDown } from "./selection.js";
import { byId, element, fillList, listKeys, percentText, weightText, withSwatch } from "./text.js";

/**
 * @typedef {import("./view.js").View} View
 * @typedef {import("./view.js").Update} Update
 * @typedef {import("./selection.js").Selection} Selection
 */

const PAGE_ROWS = 200;
const DETAIL_ROWS = 100;

/**
 * @param {number} ms
 * @param {number} whole
 */
function timeCells(ms, whole) {
  const share = element("td", "", percentText(ms, whole));
  share.style.setProperty("--share", percentText(ms, whole));
  return [element("td", "", weightText(ms)), share];
}

/**
 * @param {Selection} selection
 * @param {number} func
 * @param {HTMLElement[]} cells
 * @param {Update} update
 */
function functionRow({ tree }, func, cells, update) {
  const name = withSwatch(element("td", "name", tree.names[func]), tree.kinds[func]);
  name.title = tree.names[func];
  const row = element("tr", "", ...cells, name);
  const choose = () => update({ func: [func] });
  row.addEventListener("click", choose);
  row.addEventListener("keydown", (event) => listKeys(event, row, choose));
  return row;
}

/**
 * @param {View} view
 * @param {Selection} selection
 * @param {boolean[] | undefined} matches For each function, if there is a search.
 * @param {Update} update
 */
export function showFunctions(view, selection, matches, update, limit = PAGE_ROWS) {
  const { tree, total, funcSelf, funcTotal } = selection;
  const listed = [...tree.names.keys()].filter(
    (func) => funcTotal[func] > 0 && tree.kinds[func] !== "program" && (matches?.[func] ?? true),
  );
  const { compare } = new Intl.Collator("en");
  /** @type {Record<string, (a: number, b: number) => number>} */
  const orders = {
    self: (a, b) => funcSelf[b] - funcSelf[a] || funcTotal[b] - funcTotal[a],
    total: (a, b) => funcTotal[b] - funcTotal[a] || funcSelf[b] - funcSelf[a],
    name: (a, b) => compare(tree.names[a], tree.names[b]),
  };
  listed.sort(orders[view.sort]);
  if (view.reversed) listed.reverse();

  const rows = listed.slice(0, limit).map((func) => {
    const cells = [funcSelf, funcTotal].flatMap((times) => timeCells(times[func], total));
    const row = functionRow(selection, func, cells, update);
    row.ariaCurrent = String(view.func[0] === func);
    return row;
  });
  fillList(byId("function-rows"), rows, rows[listed.indexOf(view.func[0])]);
  const more = byId("more");
  more.hidden = listed.length <= limit;
  more.textContent = `Show more of the other ${(listed.length - limit).toLocaleString("en")}`;
  more.onclick = () => showFunctions(view, selection, matches, update, limit * 4);

  for (const head of byId("functions").querySelectorAll("th")) {
    const sort = head.dataset.sort ?? "self";
    const direction = (sort === "name") === view.reversed ? "descending" : "ascending";
    head.ariaSort = sort === view.sort ? direction : null;
    head.onclick = () => update({ sort, reversed: sort === view.sort && !view.reversed });
  }
}

/**
 * @param {View} view
 * @param {Selection} selection
 * @param {Update} update
 */
export function showDetails(view, selection, update) {
  const { profile, tree, funcTotal } = selection;
  const [func] = view.func;
  byId("details").hidden = !(funcTotal[func] > 0);
  if (byId("details").hidden) return;
  byId("details-title").textContent = byId("details-title").title = tree.names[func];
  byId("close-details").onclick = () => update({ func: [] });

  /** @type {(id: string, sums: number[][], row: (key: number, cells: HTMLElement[]) => HTMLElement) => void} */
  const fill = (id, sums, row) => {
    const rows = sums
      .slice(0, DETAIL_ROWS)
      .map(([key, ms]) => row(key, timeCells(ms, funcTotal[func])));
    byId(id).hidden = rows.length === 0;
    fillList(byId(id).getElementsByTagName("tbody")[0], rows, undefined);
  };
  const { callers, callees, lines } = breakDown(selection, func);
  /** @type {(other: number, cells: HTMLElement[]) => HTMLElement} */
  const linked = (other, cells) => functionRow(selection, other, cells, update);
  fill("callers", callers, linked);
  fill("callees", callees, linked);
  const known = lines.filter(([line]) => profile.lines.number[line] > 0);
  fill("lines", known, (line, cells) => {
    const place = `${profile.files[profile.lines.file[line]]}:${profile.lines.number[line]}`;
    const split = place.lastIndexOf("/") + 1;
    const name = element("td", "name", `${place.slice(split)} `);
    name.append(element("span", "aside", place.slice(0, split)));
    name.title = place;
    const row = element("tr", "", ...cells, name);
    row.addEventListener("keydown", (event) => listKeys(event, row, () => {}));
    return row;
  });
}
