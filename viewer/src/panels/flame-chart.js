// The flame chart: a section for each selected thread, with time from left to right.

import { changeDetector, keepingLast } from "#model/cache.js";
import { isCode } from "#model/calls.js";
import { chartThreads, layOutChart } from "#model/chart-layout.js";
import { briefCommandOf } from "#model/processes.js";
import { BoxList, palenessOf, revealBox } from "#ui/boxes.js";
import { button, byId, element } from "#ui/dom.js";
import { fittedText } from "#ui/fit.js";
import { countText, rangeText, weightText } from "#ui/format.js";
import { focusItem } from "#ui/lists.js";
import { Ruler } from "#ui/ruler.js";

/**
 * @import { ChartBox } from "#model/chart-layout.js"
 * @import { Profile } from "#model/profile.js"
 * @import { Scene } from "#model/scene.js"
 * @import { Store } from "#state/store.js"
 * @import { Box } from "#ui/boxes.js"
 */

const MAX_THREADS = 100;
const OPEN_AT_FIRST = 4;
/** Each open thread may draw `LEAST_BOXES`, and the busiest have the first claim on the rest. */
const MAX_BOXES = 8000;
const LEAST_BOXES = 500;
const MIXED = "The heaviest of calls that are too brief to draw. Click to zoom in.";

export class FlameChart {
  port = byId("chart");
  #store;
  #ruler = new Ruler(byId("chart-ticks"), byId("chart-threads"));
  #threadsOf = keepingLast(chartThreads);
  #isNewSelection = changeDetector();
  #isNewLayout = changeDetector();
  /** @type {BoxList[]} */
  #lists = [];
  /**
   * The threads that the user has opened or closed.
   * @type {Map<number, boolean>}
   */
  #isOpenByChoice = new Map();

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
    this.port.addEventListener("pointerdown", (event) => {
      if (!(event.target instanceof Element && event.target.closest(".boxes, .ticks"))) return;
      this.#ruler.drag(event, (range) => store.update({ range }));
    });
  }

  /** @param {Scene} scene */
  whyEmpty({ selection }) {
    if (!selection.profile.hasLengths)
      return "A flame chart shows time, and this measure is not time.";
    if (this.#threadsOf(selection).length > 0) return undefined;
    return "These samples do not say when they were taken, so they have no order of time.";
  }

  /** @param {Scene} scene */
  show(scene) {
    const { selection, view } = scene;
    const choices = [...this.#isOpenByChoice];
    if (this.#isNewLayout(selection, choices, view.sideWidth, innerWidth)) this.#build(scene);
    // A zoom changes only the range, and must not scroll away from the thread that was zoomed in on.
    if (this.#isNewSelection(selection.tree, view.processes, view.threads)) this.port.scrollTop = 0;
    for (const list of this.#lists) list.mark(scene);
  }

  /** @param {(func: number) => boolean} isWanted */
  reveal(isWanted) {
    revealBox(this.#lists, this.port, isWanted);
  }

  /** @param {Scene} scene */
  #build(scene) {
    const { selection, view } = scene;
    const all = this.#threadsOf(selection);
    const threads = all.slice(0, MAX_THREADS);
    const first = Math.min(...threads.map(({ start }) => start));
    const last = Math.max(...threads.map(({ end }) => end));
    const [start = first, end = last] = view.range;
    const span = { start, end };
    this.#ruler.draw(span);
    const pixels = Math.max(100, byId("chart-ticks").clientWidth);
    const open = threads.filter(
      ({ id }, rank) => this.#isOpenByChoice.get(id) ?? rank < OPEN_AT_FIRST,
    );

    const sections = threads.map((thread) => {
      const heading = this.#heading(selection.profile, thread, open.includes(thread));
      return Object.assign(element("section", "", heading), { id: `thread-${thread.id}` });
    });
    const { scrollTop } = this.port;
    byId("chart-threads").replaceChildren(...sections);
    let spare = Math.max(0, MAX_BOXES - open.length * LEAST_BOXES);
    this.#lists = open.map(({ id }) => {
      const holder = byId(`thread-${id}`).appendChild(element("div", "boxes"));
      const list = new BoxList(holder, "Calls in the order of time");
      const boxes = layOutChart(selection, id, span, pixels, LEAST_BOXES + spare);
      spare = Math.max(0, spare - Math.max(0, boxes.length - LEAST_BOXES));
      list.fill(
        boxes.map((box) => this.#box(scene, id, box)),
        pixels,
      );
      return list;
    });
    this.port.scrollTop = scrollTop;

    const rest = all.length - threads.length;
    byId("chart-rest").hidden = rest === 0;
    byId("chart-rest").textContent =
      `To see the other ${countText(rest, "thread")}, select a process or a range in the timeline.`;
  }

  /**
   * @param {Profile} profile
   * @param {{id: number, total: number}} thread
   * @param {boolean} isShown
   */
  #heading(profile, { id, total }, isShown) {
    const { process, name, tid } = profile.threads[id];
    const title = `${name || "thread"} ${tid} · ${briefCommandOf(profile.processes[process])}`;
    const heading = button("thread", "", () => {
      this.#isOpenByChoice.set(id, !isShown);
      this.#store.update({});
      byId(`thread-${id}`).querySelector("button")?.focus();
    });
    const weight = element("span", "aside", weightText(total, profile));
    heading.append(element("span", "twisty"), fittedText(title), " ", weight);
    heading.title = title;
    heading.ariaExpanded = String(isShown);
    return heading;
  }

  /**
   * @param {Scene} scene
   * @param {number} thread
   * @param {ChartBox} box
   * @returns {Box}
   */
  #box({ selection: { profile, tree } }, thread, box) {
    const { func, isMixed, start, end, weight, left, width, row } = box;
    const kind = tree.kinds[func];
    const lines = [tree.names[func], weightText(weight, profile), rangeText(start, end)];
    return {
      func,
      left,
      width,
      row,
      lines: isMixed ? [...lines, MIXED] : lines,
      colour: kind,
      paleness: palenessOf(func),
      isHatched: isMixed,
      choose: () => {
        const range = [start, end].map((ms) => Number(ms.toFixed(6)));
        this.#isOpenByChoice.set(thread, true);
        this.#store.update({ range, func: isCode(kind) ? [func] : [], line: [] });
        // The new range may reorder the threads. The focus scrolls back to what was clicked.
        focusItem(document.querySelector(`#thread-${thread} .box[aria-level="${row + 1}"]`));
      },
    };
  }
}
