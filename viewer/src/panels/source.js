// The chosen function's source, with the cost of each line.

import { linesOf } from "#model/breakdown.js";
import { changeDetector, keepingLast } from "#model/cache.js";
import { isCode } from "#model/calls.js";
import { costCell } from "#ui/cells.js";
import { byId, element, reveal } from "#ui/dom.js";
import { fittedName, fittedText } from "#ui/fit.js";
import { percentText, weightText } from "#ui/format.js";

/**
 * @import { LineCost } from "#model/breakdown.js"
 * @import { Scene } from "#model/scene.js"
 * @import { Selection } from "#model/selection.js"
 */

const NO_SOURCE =
  "This page holds no source. To get it, open the profile with `softstep view`, or add --source " +
  "to `softstep export`.";
const STALL =
  "In native code, the wait for a slow instruction is often charged to the next one, which may be " +
  "on the next line.";

export class SourceView {
  port = byId("source");
  #isNewFunction = changeDetector();
  #isNewLine = changeDetector();
  #linesOf = keepingLast(linesOf);
  #standIn = keepingLast(heaviestWithSource);

  /** @param {Scene} scene */
  whyEmpty(scene) {
    const { selection, comparison } = scene;
    const func = this.#functionOf(scene);
    if (func === undefined) return "Choose a function, to see the cost of each of its lines.";
    const [name, kind] = [selection.tree.names[func], selection.tree.kinds[func]];
    if (selection.funcTotal[func] === 0) {
      return `${name} has no samples ${comparison ? "in the later profile" : "here"}.`;
    }
    if (this.#linesOf(selection, func).length > 0) return undefined;
    const remedy = ["native", "unnamed"].includes(kind)
      ? " Native code needs debug information (-g)."
      : "";
    return `The profile has no line numbers for ${name}.${remedy}`;
  }

  /** @param {Scene} scene */
  show(scene) {
    const { selection, view } = scene;
    const func = this.#functionOf(scene) ?? -1;
    const costs = this.#linesOf(selection, func);
    if (this.#isNewFunction(selection, func)) {
      byId("source-title").replaceChildren(...title(scene, func));
      const files = new Set(costs.map(({ file }) => file));
      const sections = [...files].map((file) => fileSection(selection, func, file, costs));
      byId("source-files").replaceChildren(...sections);
      byId("source-notes").textContent = notes(selection, func, costs);
    }
    if (this.#isNewLine(selection, func, view.line)) {
      const [file = costs[0].file, number = costs[0].number] = view.line;
      const row = this.port.querySelector(`[data-line="${file}:${number}"]`);
      this.port.querySelector("[aria-current]")?.removeAttribute("aria-current");
      if (view.line.length > 0) row?.setAttribute("aria-current", "true");
      this.port.scrollTop = 0;
      reveal(row, this.port);
    }
  }

  /** @param {Scene} scene */
  #functionOf({ view, selection }) {
    return view.func.at(0) ?? this.#standIn(selection);
  }
}

/**
 * What to show while no function is chosen.
 * @param {Selection} selection
 */
function heaviestWithSource({ profile, tree, funcSelf, funcTotal }) {
  const sources = profile.sources();
  /** @param {number} func */
  const hasText = (func) =>
    Object.values(sources?.[func] ?? {}).some(({ lines }) => Object.keys(lines).length > 0);
  const sampled = [...tree.names.keys()].filter(
    (func) => funcTotal[func] && isCode(tree.kinds[func]),
  );
  sampled.sort((a, b) => funcSelf[b] - funcSelf[a] || funcTotal[b] - funcTotal[a]);
  return sampled.find(hasText) ?? sampled.at(0);
}

/**
 * @param {Scene} scene
 * @param {number} func
 */
function title({ selection: { profile, tree, total, funcTotal }, comparison }, func) {
  const whole = comparison ? "the later profile" : "all";
  const cost = `${weightText(funcTotal[func], profile)}, ${percentText(funcTotal[func], total)} of ${whole}`;
  return [fittedName(tree.names[func]), " ", element("span", "aside", cost)];
}

/**
 * @param {Selection} selection
 * @param {number} func
 * @param {LineCost[]} costs
 */
function notes({ profile, tree, funcSelf }, func, costs) {
  const unplaced = costs.reduce((rest, { self }) => rest - self, funcSelf[func]);
  return [
    "Shares are of this function's total.",
    unplaced > funcSelf[func] * 1e-6
      ? `${weightText(unplaced, profile)} of its self cost has no line.`
      : "",
    tree.kinds[func] === "native" && profile.hasLengths ? STALL : "",
  ].join(" ");
}

/**
 * The function's lines in one file. Those without text are listed only if they have samples.
 * @param {Selection} selection
 * @param {number} func
 * @param {number} file
 * @param {LineCost[]} costs
 */
function fileSection({ profile, funcTotal }, func, file, costs) {
  const sources = profile.sources();
  const { remark = sources ? null : NO_SOURCE, lines = {} } = sources?.[func]?.[file] ?? {};
  const own = costs.filter((cost) => cost.file === file);
  const costOf = new Map(own.map((cost) => [cost.number, cost]));
  const numbers = new Set([...costOf.keys(), ...Object.keys(lines).map(Number)]);
  const sorted = [...numbers].sort((a, b) => a - b);
  const rows = sorted.map((number, index) => {
    const { total = 0, self = 0 } = costOf.get(number) ?? {};
    const cells = [total, self].map((weight) =>
      weight > 0 ? costCell(weight, funcTotal[func], profile) : element("td", "cost"),
    );
    const code = element("td", "code", lines[number] ?? "");
    const row = element("tr", "", ...cells, element("td", "number", String(number)), code);
    row.classList.toggle("after-gap", number > sorted[index - 1] + 1);
    row.style.setProperty("--heat", (total / costs[0].total).toFixed(3));
    row.dataset.line = `${file}:${number}`;
    return row;
  });
  const path = profile.files[file] || "[unknown file]";
  const heading = Object.assign(element("h3", "", fittedText(path)), { title: path });
  const remarks = remark ? [element("p", "remark", remark)] : [];
  const table = element("table", "", element("tbody", "", ...rows));
  return element("section", "", element("div", "file", heading, ...remarks), table);
}
