// The timeline: its rows and ruler, and choosing processes and a range of time.

import { ProcessTree, programOf } from "./rows.js";
import { passingContexts } from "./selection.js";
import {
  byId,
  element,
  fillList,
  hideTip,
  inputById,
  listKeys,
  showTip,
  timeText,
  titleOf,
  weightText,
  withSwatch,
} from "./text.js";
import { paintTrack, STATES, trackColours } from "./track.js";
import { defaultView, toggled } from "./view.js";

/** @typedef {import("./rows.js").Row} Row */

/** A pointer that moves less than this many pixels has clicked. */
const DRAG_PIXELS = 4;
const MAX_INDENT = 8;

export class Timeline {
  #view = defaultView();
  /** @type {Map<Element, Row>} */
  #rows = new Map();
  #layout = "";
  #dragged = false;
  /** @type {IntersectionObserver | undefined} */
  #painter;

  /**
   * @param {import("./profile.js").Profile} profile
   * @param {import("./view.js").Update} update
   */
  constructor(profile, update) {
    this.profile = profile;
    this.update = update;
    this.tree = new ProcessTree(profile);
    byId("timeline").hidden = profile.processes.every(({ pid }) => pid === 0);
    byId("range").hidden = byId("ruler").hidden = !profile.timed;
    byId("fold-timeline").addEventListener("click", () => {
      update({ hideTimeline: !this.#view.hideTimeline }, "replace");
    });
    if (!profile.timed) return;

    const present = STATES.filter((word) => profile.contexts.some(({ state }) => state === word));
    byId("state-legend").append(
      ...present.map((word) => withSwatch(element("span", "", titleOf(word)), word)),
      element("span", "", "◆ exec"),
    );
    byId("lanes").addEventListener("pointerdown", (event) => this.#startDrag(event));
    for (const id of ["from", "to"]) byId(id).addEventListener("change", () => this.#readRange());
    byId("magnify").addEventListener("click", () => {
      update({ span: this.#canMagnify() ? this.#view.range : [] });
    });
  }

  /**
   * @param {import("./view.js").View} view
   * @param {import("./selection.js").Selection} selection
   */
  show(view, selection) {
    this.#view = view;
    if (byId("timeline").hidden) return;
    byId("fold-timeline").ariaExpanded = String(!view.hideTimeline);
    const colours = trackColours();
    const { unfolded, span, states, labels } = view;
    const layout = JSON.stringify([unfolded, span, states, labels, colours, innerWidth]);
    if (layout !== this.#layout) this.#build(colours);
    this.#layout = layout;

    const [processes, threads] = [new Set(view.processes), new Set(view.threads)];
    for (const [item, row] of this.#rows) {
      const isChosen =
        (row.kind !== "all" && row.processes.every((id) => processes.has(id))) ||
        (row.kind === "thread" && threads.has(row.threads[0]));
      item.ariaSelected = String(isChosen);
      const ms = row.threads.reduce((sum, thread) => sum + selection.threadTime[thread], 0);
      item.getElementsByClassName("time")[0].textContent = ms > 0 ? weightText(ms) : "–";
    }
    this.#showRange(view.range);
    byId("magnify").textContent = span.length && !this.#canMagnify() ? "Whole run" : "Magnify";
    inputById("magnify").disabled = !span.length && !this.#canMagnify();
  }

  #canMagnify() {
    const { range, span } = this.#view;
    return range.length > 0 && String(range) !== String(span);
  }

  #span() {
    const [start = 0, end = this.profile.duration] = this.#view.span;
    return { start, end };
  }

  /** @param {Record<string, string>} colours */
  #build(colours) {
    const { profile } = this;
    const focused = document.activeElement && this.#rows.get(document.activeElement)?.key;
    const rows = this.tree.rows(this.#view.unfolded);
    const items = rows.map((row) => this.#item(row));
    this.#rows = new Map(items.map((item, index) => [item, rows[index]]));
    fillList(byId("rows"), items, items[rows.findIndex(({ key }) => key === focused)]);
    if (!profile.timed) return;

    // Of thousands of rows, only those that are scrolled to are painted.
    const scene = {
      profile,
      ...this.#span(),
      passes: passingContexts(profile, this.#view),
      colours,
    };
    this.#painter?.disconnect();
    this.#painter = new IntersectionObserver(
      (entries, painter) => {
        for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
          const row = this.#rows.get(target);
          if (row) paintTrack(target.appendChild(element("canvas", "")), row, scene);
          painter.unobserve(target);
        }
      },
      { root: byId("lanes"), rootMargin: "200px" },
    );
    for (const item of items) this.#painter.observe(item);
    this.#drawRuler();
  }

  #drawRuler() {
    const { start, end } = this.#span();
    const rough = ((end - start) * 90) / byId("ticks").clientWidth;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
    const [unit, unitMs] = end < 1000 ? ["ms", 1] : ["s", 1000];
    const digits = Math.min(9, Math.max(0, -Math.floor(Math.log10(step / unitMs) + 1e-9)));
    const first = Math.ceil(start / step) * step;
    const ticks = Array.from({ length: Math.ceil((end - first) / step) }, (_, index) => {
      const ms = first + index * step;
      const tick = element("span", "", `${(ms / unitMs).toFixed(digits)} ${unit}`);
      tick.style.left = `${(100 * (ms - start)) / (end - start)}%`;
      return tick;
    });
    byId("ticks").replaceChildren(...ticks);
  }

  /** @param {Row} row */
  #item(row) {
    const { name, aside, ending, failed, unfollowed, details } = describeRow(this.profile, row);
    const twisty = element("span", "twisty");
    const label = element("span", "label", twisty, element("span", "name", name));
    label.append(element("span", "aside", aside));
    if (unfollowed) label.append(element("span", "unfollowed", "not followed"));
    label.append(element("span", failed ? "ending failed" : "ending", ending));
    label.append(element("span", "time"));
    label.style.setProperty("--depth", String(Math.min(row.depth, MAX_INDENT)));
    label.addEventListener("pointermove", (event) => showTip(details, event));
    label.addEventListener("pointerleave", hideTip);

    const item = element("div", "row", label);
    const isUnfolded = this.#view.unfolded.includes(row.key);
    const toggle = () =>
      this.update({ unfolded: toggled(this.#view.unfolded, row.key) }, "replace");
    item.role = "treeitem";
    item.ariaLevel = String(row.depth + 1);
    if (row.canUnfold) item.ariaExpanded = String(isUnfolded);
    item.addEventListener("click", (event) => {
      if (event.target === twisty && row.canUnfold) toggle();
      else if (!this.#dragged) this.#choose(row, item, event);
    });
    item.addEventListener("keydown", (event) => {
      if (row.canUnfold && event.key === (isUnfolded ? "ArrowLeft" : "ArrowRight")) toggle();
      else listKeys(event, item, () => this.#choose(row, item, event));
    });
    return item;
  }

  /**
   * @param {Row} row
   * @param {HTMLElement} item
   * @param {MouseEvent | KeyboardEvent} event
   */
  #choose(row, item, event) {
    const none = { processes: [], threads: [] };
    if (row.kind === "all") return this.update(none);
    const field = row.kind === "thread" ? "threads" : "processes";
    const withTree = event.shiftKey && field === "processes";
    const ids = withTree ? this.tree.withDescendants(row.processes) : row[field];
    const old = this.#view[field];
    if (event.ctrlKey || event.metaKey) {
      const kept = new Set(old);
      for (const id of ids) kept[item.ariaSelected === "true" ? "delete" : "add"](id);
      return this.update({ [field]: [...kept] });
    }
    this.update({ ...none, [field]: String(old) === String(ids) ? [] : ids });
  }

  /** @param {PointerEvent} down */
  #startDrag(down) {
    this.#dragged = false;
    const isOnTrack = down.target instanceof Element && down.target.closest("canvas, #ticks");
    if (down.button !== 0 || !isOnTrack) return;
    const { left, width } = byId("ticks").getBoundingClientRect();
    const { start, end } = this.#span();
    /** @param {PointerEvent} now */
    const rangeTo = (now) =>
      [down, now]
        .map(({ clientX }) => Math.min(1, Math.max(0, (clientX - left) / width)))
        .map((part) => Number((start + part * (end - start)).toFixed(3)))
        .sort((a, b) => a - b);

    const drag = new AbortController();
    /** @param {PointerEvent} event */
    const follow = (event) => {
      this.#dragged ||= Math.abs(event.clientX - down.clientX) >= DRAG_PIXELS;
      if (event.type !== "pointermove") drag.abort();
      if (!this.#dragged) return;
      const range = rangeTo(event);
      if (event.type === "pointermove") this.#showRange(range);
      else this.update(event.type === "pointerup" && range[0] < range[1] ? { range } : {});
    };
    for (const type of /** @type {const} */ (["pointermove", "pointerup", "pointercancel"])) {
      addEventListener(type, follow, { signal: drag.signal });
    }
  }

  #readRange() {
    const [from, to] = ["from", "to"].map((id) => inputById(id).valueAsNumber * 1000);
    const ends = [Math.max(from || 0, 0), to > 0 ? to : this.profile.duration];
    const range = ends.sort((a, b) => a - b);
    this.update({ range: range[0] < range[1] && (from > 0 || to > 0) ? range : [] });
  }

  /** @param {number[]} range */
  #showRange(range) {
    const { start, end } = this.#span();
    ["from", "to"].forEach((id, index) => {
      const ms = range[index];
      const at = ms === undefined ? "" : `${(100 * (ms - start)) / (end - start)}%`;
      byId("rows").style.setProperty(`--${id}`, at);
      inputById(id).value = ms === undefined ? "" : String(Number((ms / 1000).toFixed(4)));
      inputById(id).placeholder = ((index * this.profile.duration) / 1000).toFixed(3);
    });
  }
}

/**
 * A row's label, and the lines of its tooltip.
 * @param {import("./profile.js").Profile} profile
 * @param {Row} row
 */
function describeRow(profile, row) {
  const plain = { ending: "", failed: false, unfollowed: false };
  const processes = row.processes.map((id) => profile.processes[id]);
  const [first] = processes;
  if (row.kind === "all") {
    const details = [`All ${processes.length} processes`];
    return { ...plain, name: "All processes", aside: String(processes.length), details };
  }
  if (row.kind === "thread") {
    const { name, tid } = profile.threads[row.threads[0]];
    const details = [name || "[unnamed]", `Thread ${tid} of process ${first.pid}`];
    return { ...plain, name: details[0], aside: `thread ${tid}`, details };
  }

  const reasons = new Set(
    processes.flatMap(({ images }) => images.flatMap((i) => i.unfollowed ?? [])),
  );
  const why = [...reasons].map((reason) => `Not followed: ${reason}`);
  const failures = processes.filter(({ failed }) => failed).length;
  const marks = { failed: failures > 0, unfollowed: reasons.size > 0 };
  if (row.kind === "fold") {
    const name = programOf(first);
    const details = [`${processes.length} runs of ${name}`, "Unfold the row to see each.", ...why];
    const ending = failures ? `${failures} failed` : "";
    return { ...marks, name, aside: `×${processes.length}`, ending, details };
  }
  // Between fork and exec a child runs its parent's program, which says nothing about it.
  const own = first.images.filter(
    ({ forked }, index) => !forked || index === first.images.length - 1,
  );
  const details = [
    own.at(-1)?.command || "[unknown]",
    `Process ${first.pid}, from ${timeText(first.start)} to ${timeText(first.end)}`,
    ...own.slice(-8, -1).map(({ command }) => `Before exec: ${command}`),
    first.ending ? `Ending: ${first.ending}` : "It was not seen to end.",
    ...why,
  ];
  const name =
    own
      .slice(-3)
      .map(({ program }) => program)
      .join(" → ") || "[unknown]";
  return { ...marks, name, aside: String(first.pid), ending: first.ending, details };
}
