// The call tree, as a table whose rows open.

import { changeDetector } from "#model/cache.js";
import { isCode } from "#model/calls.js";
import { groupOf } from "#model/frames.js";
import { Outline } from "#model/outline.js";
import { pathInScene } from "#model/scene.js";
import { changeCells, costCell, nameCell } from "#ui/cells.js";
import { byId, element, isInView } from "#ui/dom.js";
import { fittedText } from "#ui/fit.js";
import { countText } from "#ui/format.js";
import { fillList, focusItem, listItem, revealItem } from "#ui/lists.js";

/**
 * @import { Frame } from "#model/frames.js"
 * @import { OutlineRow, Run } from "#model/outline.js"
 * @import { Scene } from "#model/scene.js"
 * @import { Store } from "#state/store.js"
 */

/** How many names the tooltip of a folded row lists. */
const MAX_FOLDED_NAMES = 30;

export class CallTreeTable {
  port = byId("tree");
  #store;
  #isNewRoot = changeDetector();
  /** @type {{scene: Scene, outline: Outline} | undefined} */
  #shown;
  /** @type {Map<HTMLElement, OutlineRow>} */
  #rows = new Map();

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
  }

  /** @param {Scene} scene */
  show(scene) {
    const { root, comparison } = scene;
    if (this.#isNewRoot(root) || !this.#shown) {
      /** @type {(frame: Frame) => number} */
      const weigh = comparison
        ? ({ oldTotal, total }) => Math.abs(comparison.shift(oldTotal, total).growth)
        : ({ total }) => total;
      this.#shown = { scene, outline: new Outline(root, weigh) };
      byId("tree-head").replaceChildren(...headings(scene));
      this.#fill();
      this.port.scrollTop = 0;
    }
    this.#shown.scene = scene;
    this.#mark(scene);
  }

  /** @param {(func: number) => boolean} isWanted */
  reveal(isWanted) {
    if (!this.#shown) return;
    const { scene, outline } = this.#shown;
    const [seen] =
      [...this.#rows].find(
        ([item, row]) => isCall(row) && isWanted(row.frames[0].func) && isInView(item, this.port),
      ) ?? [];
    const frame = seen ? undefined : outline.reveal(pathInScene(scene, isWanted));
    revealItem(frame ? this.#fill(frame) : seen, this.port);
  }

  /**
   * Lists the rows anew, and returns that of `current`, which becomes the tab stop.
   * @param {Frame} [current]
   */
  #fill(current) {
    if (!this.#shown) return undefined;
    const { scene, outline } = this.#shown;
    const rows = outline.rows();
    const items = rows.map((row) => this.#item(scene, outline, row));
    this.#rows = new Map(items.map((item, index) => [item, rows[index]]));
    const deepest = rows.reduce((most, { depth }) => Math.max(most, depth), 1);
    byId("tree-rows").style.setProperty("--deepest", String(deepest));
    const stop = items[rows.findIndex(({ frames }) => frames[0] === current)];
    fillList(byId("tree-rows"), items, stop);
    this.#mark(scene);
    return stop;
  }

  /** @param {Scene} scene */
  #mark({ view, search: { matches } }) {
    for (const [item, row] of this.#rows) {
      item.ariaCurrent = String(isCall(row) && row.frames[0].func === view.func[0]);
      item.classList.toggle(
        "match",
        Boolean(matches && row.frames.some(({ func }) => matches[func])),
      );
    }
  }

  /**
   * @param {Scene} scene
   * @param {Outline} outline
   * @param {OutlineRow} row
   */
  #item(scene, outline, row) {
    const { kind, run, frames, depth } = row;
    const { tree } = scene.selection;
    const name = isCall(row) ? nameCell(tree, frames[0].func) : summaryCell(scene, row);
    const twisty = element("span", kind === "next" ? "twisty continues" : "twisty");
    name.prepend(twisty);
    name.style.setProperty("--depth", String(depth));
    const costs = costCells(scene, kind === "more" ? groupOf(-1, frames) : frames[0]);
    const item = element("tr", "", ...costs, name);
    item.ariaLevel = String(depth + 1);
    const canOpen = kind === "first" && frames[0].open().length > 0;
    if (canOpen || !isCall(row)) item.ariaExpanded = String(canOpen && run.isOpen);

    const toggle = () => {
      if (kind === "fold") run.isFolded = false;
      else if (kind === "more") run.limit *= 4;
      else if (run.isOpen) run.isOpen = false;
      else outline.open(run);
      this.#fill(frames[0]);
    };
    item.addEventListener("keydown", (event) => {
      const isOpen = item.ariaExpanded === "true";
      if (item.ariaExpanded && event.key === (isOpen ? "ArrowLeft" : "ArrowRight")) toggle();
      else if (event.key === "ArrowRight") focusItem(item.nextElementSibling);
      else if (event.key === "ArrowLeft") this.#focusRun(kind === "first" ? run.parent : run);
    });
    item.addEventListener("dblclick", ({ target }) => canOpen && target !== twisty && toggle());
    return listItem(item, ({ target }) => {
      const { func } = frames[0];
      if (!isCall(row) || (canOpen && target === twisty)) toggle();
      else this.#store.update({ func: isCode(tree.kinds[func]) ? [func] : [], line: [] });
    });
  }

  /** @param {Run | undefined} run */
  #focusRun(run) {
    focusItem([...this.#rows].find(([, row]) => row.run === run && row.kind === "first")?.[0]);
  }
}

/** @param {OutlineRow} row */
function isCall({ kind }) {
  return kind === "first" || kind === "next";
}

/** @param {Scene} scene */
function headings({ view: { inverted }, comparison }) {
  const costs = comparison
    ? [
        element("th", "side", "Before"),
        element("th", "side", "After"),
        element("th", "change", "Change"),
      ]
    : (inverted ? ["Self"] : ["Total", "Self"]).map((title) => element("th", "cost", title));
  return [...costs, element("th", "name", inverted ? "Function, then its callers" : "Function")];
}

/**
 * @param {Scene} scene
 * @param {Frame} frame
 */
function costCells({ view, selection: { profile, total }, comparison }, frame) {
  if (comparison) return changeCells(comparison, frame.oldTotal, frame.total);
  const weights = view.inverted ? [frame.total] : [frame.total, frame.self];
  return weights.map((weight) => costCell(weight, total, profile));
}

/**
 * @param {Scene} scene
 * @param {OutlineRow} row
 */
function summaryCell({ selection: { tree } }, { kind, frames }) {
  const text = countText(frames.length, kind === "fold" ? "single call" : "more function");
  const cell = element("td", "name summary", fittedText(text));
  const names = frames.slice(0, MAX_FOLDED_NAMES).map(({ func }) => tree.names[func]);
  cell.title = [...names, ...(frames.length > names.length ? ["…"] : [])].join("\n");
  return cell;
}
