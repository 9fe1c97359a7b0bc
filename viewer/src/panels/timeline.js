// The timeline: a row for each process, in which processes and a range of time are selected.

import { changeDetector, isSame } from "#model/cache.js";
import { ProcessTree } from "#model/processes.js";
import { STATES } from "#model/profile.js";
import { MemoryTrack } from "#panels/memory-track.js";
import { RangeBoxes } from "#panels/range-boxes.js";
import { describeRow } from "#panels/timeline-labels.js";
import { toggled } from "#state/view.js";
import { withSwatch } from "#ui/colours.js";
import { byId, element, inputById } from "#ui/dom.js";
import { fittedText } from "#ui/fit.js";
import { titleOf, weightText } from "#ui/format.js";
import { fillList, listItem } from "#ui/lists.js";
import { PathLine } from "#ui/path-line.js";
import { Ruler } from "#ui/ruler.js";
import { hideTip, showTip } from "#ui/tip.js";
import { Toggles } from "#ui/toggles.js";
import { paintTrack, trackColours } from "#ui/track.js";

/**
 * @import { Row } from "#model/processes.js"
 * @import { Profile } from "#model/profile.js"
 * @import { Scene } from "#model/scene.js"
 * @import { Store } from "#state/store.js"
 */

const MAX_INDENT = 8;

export class Timeline {
  #profile;
  #store;
  #tree;
  #memory;
  #toggles;
  #rangeBoxes;
  #ruler = new Ruler(byId("ticks"), byId("lanes"));
  #systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  /** @type {Map<Element, Row>} */
  #rows = new Map();
  /** @type {IntersectionObserver | undefined} */
  #painter;
  #isNewLayout = changeDetector();
  #isNewOrder = changeDetector();
  #isNewSelection = changeDetector();

  /**
   * @param {Profile} profile
   * @param {Store} store
   */
  constructor(profile, store) {
    this.#profile = profile;
    this.#store = store;
    this.#tree = new ProcessTree(profile);
    this.#memory = new MemoryTrack(profile);
    this.#rangeBoxes = new RangeBoxes(profile.duration, store);
    this.#toggles = new Toggles(store);
    if (profile.processes.length > 1 || profile.threads.length > 1) {
      const titles = {
        start: "By start",
        total: profile.hasLengths && !profile.heap ? "By time" : "By total",
      };
      this.#toggles.addChoice(byId("process-order"), "processOrder", titles);
    }
    if (profile.path.length > 0) {
      const toggle = this.#toggles.add(
        byId("path-toggle"),
        "Critical path",
        (view) => view.showPath,
        (view) => ({ showPath: !view.showPath }),
      );
      toggle.title = "Draw who was waited for at each moment";
    }
    byId("timeline").hidden = false;
    byId("time-controls").hidden = byId("ruler").hidden = !profile.timed;
    byId("fold-timeline").addEventListener("click", () => {
      store.update({ hideTimeline: !store.view.hideTimeline });
    });
    if (!profile.timed) return;

    const present = STATES.filter((word) => profile.contexts.some(({ state }) => state === word));
    byId("state-legend").append(
      ...present.map((word) => withSwatch(element("span", "", titleOf(word)), word)),
      element("span", "", "◆ exec"),
    );
    byId("lanes").addEventListener("pointerdown", (event) => {
      if (!(event.target instanceof Element && event.target.closest("canvas, .ticks"))) return;
      this.#ruler.drag(event, (range) => store.update({ range }));
    });
    byId("magnify").addEventListener("click", () => {
      store.update({ span: this.#canMagnify() ? store.view.range : [] });
    });
    this.#systemIsDark.addEventListener("change", () => store.update({}));
  }

  /** @param {Scene} scene */
  show(scene) {
    const { view, selection } = scene;
    const { unfolded, span, states, labels, processOrder } = view;
    this.#toggles.show();
    this.#rangeBoxes.show();
    byId("state-legend").hidden = selection.profile.isOfHeap;
    byId("fold-timeline").ariaExpanded = String(!view.hideTimeline);
    byId("magnify").textContent = span.length && !this.#canMagnify() ? "Whole run" : "Magnify";
    inputById("magnify").disabled = !span.length && !this.#canMagnify();

    if (selection.profile !== this.#profile) {
      this.#profile = selection.profile;
      this.#tree = new ProcessTree(this.#profile);
    }

    const order = [this.#tree, processOrder, processOrder === "total" && view.range];
    const look = [view.theme, this.#systemIsDark.matches, innerWidth, view.showPath];
    if (this.#isNewLayout(unfolded, span, states, labels, order, look)) this.#build(scene);
    const [start = 0, end = this.#profile.duration] = span;
    this.#memory.show(scene, { start, end }, look);
    if (this.#isNewOrder(processOrder)) byId("lanes").scrollTop = 0;
    if (this.#isNewSelection(selection, this.#rows)) this.#showSelection(scene);
  }

  #canMagnify() {
    const { range, span } = this.#store.view;
    return range.length > 0 && !isSame(range, span);
  }

  /** @param {Scene} scene */
  #showSelection({ view, selection }) {
    const [processes, threads] = [new Set(view.processes), new Set(view.threads)];
    for (const [item, row] of this.#rows) {
      const isChosen =
        (row.kind !== "all" && row.processes.every((id) => processes.has(id))) ||
        (row.kind === "thread" && threads.has(row.threads[0]));
      item.ariaSelected = String(isChosen);
      const total = row.threads.reduce((sum, thread) => sum + selection.threadTotal[thread], 0);
      item.getElementsByClassName("total")[0].textContent =
        total > 0 ? weightText(total, this.#profile) : "–";
    }
    this.#ruler.showRange(view.range);
  }

  /** @param {Scene} scene */
  #build({ view, selection }) {
    const profile = this.#profile;
    const focused = document.activeElement && this.#rows.get(document.activeElement)?.key;
    const totals = view.processOrder === "total" ? selection.threadTotal : undefined;
    const rows = this.#tree.rows(view.unfolded, totals);
    const items = rows.map((row) => this.#item(row));
    this.#rows = new Map(items.map((item, index) => [item, rows[index]]));
    fillList(byId("rows"), items, items[rows.findIndex(({ key }) => key === focused)]);
    if (!profile.timed) return;

    // Of thousands of rows, only those that are scrolled to are painted.
    const [start = 0, end = profile.duration] = view.span;
    const { passes } = selection;
    const settings = { profile, start, end, passes, colours: trackColours() };
    const path = view.showPath ? new PathLine(rows, settings) : null;
    this.#painter?.disconnect();
    this.#painter = new IntersectionObserver(
      (entries, painter) => {
        for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
          const row = this.#rows.get(target);
          painter.unobserve(target);
          if (!row) continue;
          const canvas = target.appendChild(element("canvas", ""));
          paintTrack(canvas, row, settings);
          path?.paint(canvas, row);
        }
      },
      { root: byId("lanes"), rootMargin: "100px" },
    );
    for (const item of items) this.#painter.observe(item);
    this.#ruler.draw({ start, end });
  }

  /** @param {Row} row */
  #item(row) {
    const { name, aside, ending, failed, unfollowed, details } = describeRow(this.#profile, row);
    const twisty = element("span", "twisty");
    const label = element("span", "label", twisty, fittedText(name));
    if (unfollowed) label.append(element("span", "unfollowed", "not followed"));
    label.append(element("span", failed ? "ending failed" : "ending", ending));
    label.append(element("span", "aside", aside), element("span", "total"));
    label.style.setProperty("--depth", String(Math.min(row.depth, MAX_INDENT)));
    label.addEventListener("pointermove", (event) => showTip(details, event));
    label.addEventListener("pointerleave", hideTip);

    const item = element("div", "row", label);
    const isUnfolded = this.#store.view.unfolded.includes(row.key);
    const toggle = () =>
      this.#store.update({ unfolded: toggled(this.#store.view.unfolded, row.key) });
    item.role = "treeitem";
    item.ariaLevel = String(row.depth + 1);
    if (row.canUnfold) item.ariaExpanded = String(isUnfolded);
    item.addEventListener("keydown", ({ key }) => {
      if (row.canUnfold && key === (isUnfolded ? "ArrowLeft" : "ArrowRight")) toggle();
    });
    return listItem(item, (event) => {
      if (event.target === twisty && row.canUnfold) toggle();
      else this.#choose(row, item, event);
    });
  }

  /**
   * @param {Row} row
   * @param {HTMLElement} item
   * @param {MouseEvent | KeyboardEvent} event
   */
  #choose(row, item, event) {
    const none = { processes: [], threads: [] };
    if (row.kind === "all") return this.#store.update(none);
    const field = row.kind === "thread" ? "threads" : "processes";
    const withTree = event.shiftKey && field === "processes";
    const ids = withTree ? this.#tree.withDescendants(row.processes) : row[field];
    const old = this.#store.view[field];
    if (event.ctrlKey || event.metaKey) {
      const kept = new Set(old);
      for (const id of ids) kept[item.ariaSelected === "true" ? "delete" : "add"](id);
      return this.#store.update({ [field]: [...kept] });
    }
    this.#store.update({ ...none, [field]: isSame(old, ids) ? [] : ids });
  }
}
