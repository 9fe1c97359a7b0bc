// The boxes of a flame graph or chart. They are elements, so that their names are text to the
// browser and to screen readers.

import { changeDetector } from "#model/cache.js";
import { shortenName } from "#model/shorten.js";
import { element, isInView } from "#ui/dom.js";
import { fitsInFontOf } from "#ui/fit.js";
import { Highlights } from "#ui/highlights.js";
import { fillList, focusItem, onSingleClick, revealItem } from "#ui/lists.js";
import { hideTip, showTip } from "#ui/tip.js";

/** @import { Scene } from "#model/scene.js" */

/**
 * @typedef {object} Box
 * @property {number} func Negative if it is not one function.
 * @property {number} left From 0 to 1, like `width`.
 * @property {number} width
 * @property {number} row
 * @property {string[]} lines Its name, and the rest of its tooltip.
 * @property {string} colour The name of one of the theme's.
 * @property {boolean} isHatched Whether it stands for several frames that are too narrow to draw.
 * @property {number} paleness From 0 to 1.
 * @property {() => void} choose
 *
 * @typedef {{box: Box, label: string, item: HTMLElement}} Drawn
 */

const ROW_PIXELS = 18;
/** A narrower box has no room for a name. */
const NAMED_PIXELS = 26;
const PADDING_PIXELS = 6;

/**
 * Each function keeps one shade of its language's colour, so that neighbours differ.
 * @param {number} func
 */
export function palenessOf(func) {
  return (((func + 1) * 7) % 5) * 0.06;
}

export class BoxList {
  #list = element("div", "box-list");
  #highlights;
  #pixels = 0;
  /** @type {Drawn[]} */
  #drawn = [];
  /** @type {Map<EventTarget | null, Box>} */
  #boxOf = new Map();
  #isNewChoice = changeDetector();
  #isNewSearch = changeDetector();

  /**
   * @param {HTMLElement} holder An empty element of the class `boxes`.
   * @param {string} title For screen readers.
   */
  constructor(holder, title) {
    const list = holder.appendChild(this.#list);
    list.role = "tree";
    list.ariaLabel = title;
    this.#highlights = new Highlights(list);
    onSingleClick(list, ({ target }) => this.#boxOf.get(target)?.choose());
    list.addEventListener("pointermove", (event) => {
      const box = this.#boxOf.get(event.target);
      if (box) showTip(box.lines, event);
      else hideTip();
    });
    list.addEventListener("pointerleave", hideTip);
    list.addEventListener("focusout", hideTip);
    list.addEventListener("keydown", (event) => this.#pressKey(event));
  }

  /**
   * @param {Box[]} boxes Those of one row must come from left to right.
   * @param {number} pixels The width of the list.
   * @param {Box} [current] The tab stop.
   */
  fill(boxes, pixels, current) {
    const fitsIn = fitsInFontOf(this.#list);
    this.#pixels = pixels;
    this.#drawn = boxes.map((box) => {
      const room = box.width * pixels;
      const label =
        room < NAMED_PIXELS ? "" : shortenName(box.lines[0], fitsIn(room - PADDING_PIXELS));
      return { box, label, item: itemOf(box, label) };
    });
    this.#boxOf = new Map(this.#drawn.map(({ item, box }) => [item, box]));
    const rows = boxes.reduce((most, { row }) => Math.max(most, row + 1), 0);
    this.#list.style.height = `${rows * ROW_PIXELS}px`;
    const items = this.#drawn.map(({ item }) => item);
    fillList(this.#list, items, current && items[boxes.indexOf(current)]);
  }

  /**
   * Marks the chosen function and the matches.
   * @param {Scene} scene
   */
  mark({ search: { matches }, view }) {
    const [chosen] = view.func;
    if (this.#isNewChoice(this.#boxOf, chosen)) {
      for (const { box, item } of this.#drawn) item.classList.toggle("chosen", box.func === chosen);
    }
    if (!this.#isNewSearch(this.#boxOf, chosen, matches)) return;
    const found = matches && this.find((func) => matches[func]);
    this.#highlights.show(
      found?.map(({ box, label }) => ({
        left: Math.round(box.left * this.#pixels),
        top: box.row * ROW_PIXELS,
        width: Math.max(1, Math.round(box.width * this.#pixels) - 1),
        height: ROW_PIXELS - 1,
        label,
        isChosen: box.func === chosen,
      })),
    );
  }

  /** @param {(func: number) => boolean} isWanted */
  find(isWanted) {
    return this.#drawn.filter(({ box }) => box.func >= 0 && isWanted(box.func));
  }

  /** @param {KeyboardEvent} event */
  #pressKey(event) {
    const box = this.#boxOf.get(event.target);
    if (!box) return;
    if (event.key === "Enter" || event.key === " ") box.choose();
    else if (!event.key.startsWith("Arrow")) return hideTip();
    event.preventDefault();
    const wanted = neighbour([...this.#boxOf.values()], box, event.key);
    const next = this.#drawn.find((other) => other.box === wanted);
    if (!next) return;
    focusItem(next.item);
    const { left, bottom } = next.item.getBoundingClientRect();
    showTip(next.box.lines, { clientX: left, clientY: bottom - 12 });
  }
}

/**
 * @param {Box} box
 * @param {string} label
 */
function itemOf(box, label) {
  const item = element("div", box.isHatched ? "box hatched" : "box");
  item.textContent = label;
  item.role = "treeitem";
  item.ariaLevel = String(box.row + 1);
  item.ariaLabel = box.lines.join("; ");
  item.style.cssText = `left:${box.left * 100}%;width:${box.width * 100}%;
    top:${box.row * ROW_PIXELS}px;--colour:var(--${box.colour});
    --paleness:${Math.round(box.paleness * 100)}%`;
  return item;
}

/**
 * Scrolls to a wide box of any function that is wanted, unless such a box is in view.
 * @param {BoxList[]} lists
 * @param {HTMLElement} port
 * @param {(func: number) => boolean} isWanted
 */
export function revealBox(lists, port, isWanted) {
  const found = lists.flatMap((list) => list.find(isWanted));
  // A sliver is easy to miss, so it does not count as seen while there is a much wider box.
  const widest = found.reduce((most, { box }) => Math.max(most, box.width), 0);
  const wide = found.filter(({ box }) => box.width >= widest / 4);
  wide.sort((a, b) => b.box.width - a.box.width);
  revealItem((wide.find(({ item }) => isInView(item, port)) ?? wide.at(0))?.item, port);
}

/**
 * @param {Box[]} boxes
 * @param {Box} box
 * @param {string} key
 */
function neighbour(boxes, box, key) {
  /** @param {number} step */
  const row = (step) => boxes.filter((other) => other.row === box.row + step);
  /** @type {(outer: Box, inner: Box) => boolean} */
  const covers = (outer, inner) =>
    Math.abs(inner.left + inner.width / 2 - outer.left - outer.width / 2) <= outer.width / 2;
  if (key === "ArrowLeft") return row(0)[row(0).indexOf(box) - 1];
  if (key === "ArrowRight") return row(0)[row(0).indexOf(box) + 1];
  if (key === "ArrowUp") return row(-1).find((above) => covers(above, box));
  return key === "ArrowDown" ? row(1).find((below) => covers(box, below)) : undefined;
}
