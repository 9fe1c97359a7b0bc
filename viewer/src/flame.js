// The flame graph, as elements: so its names are text to the browser and to screen readers.

import { layOut, pathTo } from "./boxes.js";
import { isCode, isRuntime } from "./calls.js";
import { matchedTime } from "./selection.js";
import {
  byId,
  element,
  fillList,
  focusItem,
  hideTip,
  percentText,
  showTip,
  titleOf,
  weightText,
  withSwatch,
} from "./text.js";

/** @typedef {import("./boxes.js").Box} Box */

const ROW_PIXELS = 18;
/** A narrower box has no room for a name. */
const NAMED_PIXELS = 26;
const LETTER_PIXELS = 7;

/**
 * What a box shows of a name. A method's package would fill it, and tell the least.
 * @param {string} name
 * @param {string} kind
 * @param {number} pixels
 */
function fitted(name, kind, pixels) {
  if (pixels < NAMED_PIXELS) return "";
  const isCrowded = isRuntime(kind) && name.length * LETTER_PIXELS > pixels;
  return isCrowded ? name.replace(/^([a-z]\w*[./])+(?=[A-Z])/, "") : name;
}

/**
 * @param {import("./view.js").View} view
 * @param {import("./selection.js").Selection} selection
 * @param {boolean[] | undefined} matches For each function, if there is a search.
 * @param {import("./view.js").Update} update
 */
export function showFlame(view, selection, matches, update) {
  const { tree, total } = selection;
  const flame = byId("flame");
  showLegend(selection);
  const found = matches && matchedTime(selection, matches);
  byId("matched").textContent =
    found === undefined ? "" : `Matches: ${weightText(found)}, ${percentText(found, total)}`;
  flame.classList.toggle("searching", Boolean(matches));
  if (total === 0) {
    flame.style.height = "";
    flame.replaceChildren(element("p", "empty", "No samples here."));
    return;
  }

  const pixels = Math.max(100, flame.clientWidth);
  const { boxes, zoomed } = layOut(selection, view, pixels);
  /** @param {Box} box */
  const describe = ({ frame }) => [
    tree.names[frame.func] ?? "all",
    `${weightText(frame.time)}, ${percentText(frame.time, total)}`,
    ...(frame.self > 0
      ? [`Self: ${weightText(frame.self)}, ${percentText(frame.self, total)}`]
      : []),
  ];
  const items = boxes.map((box) => {
    const { func } = box.frame;
    const kind = tree.kinds[func] ?? "program";
    const lines = describe(box);
    const item = element("div", "box", fitted(lines[0], kind, box.width * pixels));
    item.role = "treeitem";
    item.ariaLevel = String(box.row + 1);
    item.ariaLabel = lines.join("; ");
    if (box.isAbove) item.classList.add("above");
    if (matches?.[func]) item.classList.add("match");
    if (view.func[0] === func) item.classList.add("chosen");
    // Each function keeps one shade of its language's colour, so that neighbours differ.
    const shade = box.isAbove ? "" : `--shade:${(((func + 1) * 7) % 5) * 6}%`;
    item.style.cssText = `left:${box.left * 100}%;width:${box.width * 100}%;
      top:${box.row * ROW_PIXELS}px;--colour:var(--${kind});${shade}`;
    return item;
  });
  const rows = boxes.reduce((most, { row }) => Math.max(most, row + 1), 0);
  flame.style.height = `${rows * ROW_PIXELS}px`;
  fillList(flame, items, items[boxes.indexOf(zoomed)]);
  const place = String([view.inverted, view.zoom]);
  if (flame.dataset.place !== place) byId("flame-port").scrollTop = 0;
  flame.dataset.place = place;

  /** @param {Event} event */
  const boxAt = (event) => boxes[items.indexOf(/** @type {HTMLDivElement} */ (event.target))];
  /** @param {Box | undefined} box */
  const zoomTo = (box) => {
    if (!box) return;
    const { func } = box.frame;
    update({ zoom: pathTo(box), func: isCode(tree.kinds[func] ?? "program") ? [func] : [] });
  };
  flame.onclick = (event) => zoomTo(boxAt(event));
  flame.onpointermove = (event) =>
    boxAt(event) ? showTip(describe(boxAt(event)), event) : hideTip();
  flame.onpointerleave = hideTip;
  flame.onkeydown = (event) => {
    const box = boxAt(event);
    const next = box && neighbour(boxes, box, event.key);
    if (event.key === "Enter" || event.key === " ") zoomTo(box);
    else if (!event.key.startsWith("Arrow")) return hideTip();
    event.preventDefault();
    if (!next) return;
    const item = items[boxes.indexOf(next)];
    focusItem(item);
    const { left, bottom } = item.getBoundingClientRect();
    showTip(describe(next), { clientX: left, clientY: bottom - 12 });
  };
}

/**
 * @param {Box[]} boxes
 * @param {Box} box
 * @param {string} key
 */
function neighbour(boxes, box, key) {
  const row = boxes.filter((other) => other.row === box.row);
  if (key === "ArrowLeft") return row[row.indexOf(box) - 1];
  if (key === "ArrowRight") return row[row.indexOf(box) + 1];
  if (key === "ArrowUp") return boxes.find(({ children }) => children.includes(box));
  return key === "ArrowDown" ? box.children.find((child) => boxes.includes(child)) : undefined;
}

/** @param {import("./selection.js").Selection} selection */
function showLegend({ tree, funcTotal }) {
  const kinds = new Set(tree.kinds.filter((kind, func) => funcTotal[func] > 0 && isCode(kind)));
  byId("kind-legend").replaceChildren(
    ...[...kinds].sort().map((kind) => withSwatch(element("span", "", titleOf(kind)), kind)),
  );
}
