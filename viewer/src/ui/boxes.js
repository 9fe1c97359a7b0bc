// The boxes of a flame graph or chart. They are elements, so that their names are text to the
// browser and to screen readers.

import { shortenName } from "#model/shorten.js";
import { element, isInView } from "#ui/dom.js";
import { fitsInFontOf } from "#ui/fit.js";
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
 */

const SVG = "http://www.w3.org/2000/svg";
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
  #list;
  #veil = document.createElementNS(SVG, "svg");
  #highlights = this.#veil.appendChild(document.createElementNS(SVG, "path"));
  /** @type {Map<EventTarget | null, Box>} */
  #boxOf = new Map();
  /** @type {Map<Box, HTMLElement>} */
  #itemOf = new Map();

  /** @param {HTMLElement} list */
  constructor(list) {
    this.#list = list;
    this.#veil.ariaHidden = "true";
    this.#veil.setAttribute("preserveAspectRatio", "none");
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
    this.#itemOf = new Map();
    this.#boxOf = new Map();
    for (const box of boxes) {
      const room = box.width * pixels;
      const name =
        room < NAMED_PIXELS ? "" : shortenName(box.lines[0], fitsIn(room - PADDING_PIXELS));
      const item = element("div", box.isHatched ? "box hatched" : "box", name);
      item.role = "treeitem";
      item.ariaLevel = String(box.row + 1);
      item.ariaLabel = box.lines.join("; ");
      item.style.cssText = `left:${box.left * 100}%;width:${box.width * 100}%;
        top:${box.row * ROW_PIXELS}px;--colour:var(--${box.colour});
        --paleness:${Math.round(box.paleness * 100)}%`;
      this.#itemOf.set(box, item);
      this.#boxOf.set(item, box);
    }
    const rows = boxes.reduce((most, { row }) => Math.max(most, row + 1), 0);
    this.#list.style.height = `${rows * ROW_PIXELS}px`;
    fillList(this.#list, [...this.#itemOf.values()], current && this.#itemOf.get(current));
    this.#veil.setAttribute("viewBox", `0 0 1 ${rows * ROW_PIXELS}`);
    this.#list.append(this.#veil);
  }

  /**
   * Marks the chosen function and the matches. Restyling thousands of boxes would make typing
   * slow, so one shape covers all the matches, and only those that show a name rise above it.
   * @param {Scene} scene
   */
  mark({ search: { matches }, view }) {
    let outline = "";
    for (const [{ func, left, width, row }, item] of this.#itemOf) {
      const isMatch = Boolean(matches?.[func]);
      if (isMatch) outline += `M${left} ${row * ROW_PIXELS}h${width}v${ROW_PIXELS - 1}h${-width}z`;
      const isChosen = func === view.func[0];
      item.classList.toggle("match", isMatch && (isChosen || item.textContent !== ""));
      item.classList.toggle("chosen", isChosen);
    }
    this.#highlights.setAttribute("d", outline);
    this.#veil.style.display = matches ? "" : "none";
  }

  /** @param {(func: number) => boolean} isWanted */
  find(isWanted) {
    return [...this.#itemOf].filter(([{ func }]) => func >= 0 && isWanted(func));
  }

  /** @param {KeyboardEvent} event */
  #pressKey(event) {
    const box = this.#boxOf.get(event.target);
    if (!box) return;
    if (event.key === "Enter" || event.key === " ") box.choose();
    else if (!event.key.startsWith("Arrow")) return hideTip();
    event.preventDefault();
    const next = neighbour([...this.#itemOf.keys()], box, event.key);
    const item = next && this.#itemOf.get(next);
    if (!item) return;
    focusItem(item);
    const { left, bottom } = item.getBoundingClientRect();
    showTip(next.lines, { clientX: left, clientY: bottom - 12 });
  }
}

/**
 * Scrolls to the widest box of any function that is wanted, unless one of them is in view.
 * @param {BoxList[]} lists
 * @param {HTMLElement} port
 * @param {(func: number) => boolean} isWanted
 */
export function revealBox(lists, port, isWanted) {
  const found = lists.flatMap((list) => list.find(isWanted));
  found.sort(([a], [b]) => b.width - a.width);
  // A sliver is easy to miss, so it does not count as seen while there is a much wider box.
  const wide = found.filter(([{ width }]) => width >= found[0][0].width / 4);
  const items = wide.map(([, item]) => item);
  revealItem(items.find((item) => isInView(item, port)) ?? items[0], port);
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
