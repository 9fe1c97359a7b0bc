// The controls for search, states, frames, labels and the graph's direction.

import { isRuntime } from "./calls.js";
import { programOf } from "./rows.js";
import {
  byId,
  element,
  inputById,
  percentText,
  timeText,
  titleOf,
  weightText,
  withSwatch,
} from "./text.js";
import { STATES } from "./track.js";
import { defaultView, toggled } from "./view.js";

/** @typedef {import("./view.js").View} View */

/** A label with more values than this lists only the heaviest. */
const MAX_LABEL_VALUES = 500;
const MAX_LABEL_KEYS = 12;

export class Toolbar {
  #view = defaultView();
  /** @type {((view: View) => void)[]} */
  #refreshers = [];

  /**
   * @param {import("./profile.js").Profile} profile
   * @param {import("./view.js").Update} update
   */
  constructor(profile, update) {
    this.profile = profile;
    this.update = update;
    const search = inputById("search");
    search.addEventListener("input", () => update({ search: search.value }, "replace"));
    byId("reset").addEventListener("click", () =>
      update({ ...defaultView(), theme: this.#view.theme }),
    );

    const present = profile.contexts.map(({ state }) => state);
    const states = [...new Set([...STATES, ...present])].filter((word) => present.includes(word));
    byId("states").hidden = states.length < 2;
    for (const state of states) {
      const change = () => ({ states: toggled(this.#view.states, state) });
      withSwatch(
        this.#button("states", titleOf(state), (v) => v.states.includes(state), change),
        state,
      );
    }
    byId("frames").hidden = !profile.kinds.some(isRuntime);
    for (const frames of ["all", "runtime", "native"]) {
      const title = frames === "all" ? "All frames" : titleOf(frames);
      this.#button(
        "frames",
        title,
        (v) => v.frames === frames,
        () => ({ frames, zoom: [] }),
      );
    }
    for (const inverted of [false, true]) {
      const title = inverted ? "Inverted" : "Flame graph";
      this.#button(
        "direction",
        title,
        (v) => v.inverted === inverted,
        () => ({ inverted, zoom: [] }),
      );
    }
    for (const [key, values] of [...labelValues(profile)].slice(0, MAX_LABEL_KEYS)) {
      this.#labelMenu(key, values);
    }
  }

  /**
   * @param {string} group
   * @param {string} title
   * @param {(view: View) => boolean} isPressed
   * @param {() => Partial<View>} change
   */
  #button(group, title, isPressed, change) {
    const button = byId(group).appendChild(element("button", "", title));
    button.addEventListener("click", () => this.update(change()));
    this.#refreshers.push((view) => button.setAttribute("aria-pressed", String(isPressed(view))));
    return button;
  }

  /**
   * @param {string} key
   * @param {Map<string, number>} times By value.
   */
  #labelMenu(key, times) {
    const heaviest = [...times].sort((a, b) => b[1] - a[1]).slice(0, MAX_LABEL_VALUES);
    const options = heaviest.map(([value]) => new Option(`${key}: ${value}`, `${key}=${value}`));
    const menu = element("select", "", new Option(`${key}: any`, ""), ...options);
    menu.ariaLabel = `Label ${key}`;
    /** @param {string} label */
    const isOwn = (label) => label.startsWith(`${key}=`);
    menu.addEventListener("change", () => {
      const others = this.#view.labels.filter((label) => !isOwn(label));
      this.update({ labels: menu.value ? [...others, menu.value] : others });
    });
    this.#refreshers.push((view) => {
      menu.value = view.labels.find(isOwn) ?? "";
    });
    byId("labels").append(menu);
  }

  /**
   * @param {View} view
   * @param {import("./selection.js").Selection} selection
   */
  show(view, { total }) {
    this.#view = view;
    for (const refresh of this.#refreshers) refresh(view);
    if (inputById("search").value !== view.search) inputById("search").value = view.search;
    const all = this.profile.total;
    byId("status").textContent = isFiltered(view)
      ? `Showing ${weightText(total)} of ${weightText(all)} (${percentText(total, all)})`
      : `Showing all ${weightText(all)}`;

    /** @type {[string, Partial<View>][]} */
    const chips = [];
    if (view.processes.length) chips.push([this.#processesText(view.processes), { processes: [] }]);
    if (view.threads.length) {
      const { name, tid } = this.profile.threads[view.threads[0]];
      const text = view.threads.length > 1 ? `${view.threads.length} threads` : `${name} ${tid}`;
      chips.push([text, { threads: [] }]);
    }
    if (view.range.length)
      chips.push([view.range.map(timeText).join(" – "), { range: [], span: [] }]);
    byId("chips").replaceChildren(
      ...chips.map(([text, change]) => {
        const chip = element("button", "chip", text);
        chip.title = "Remove this filter";
        chip.addEventListener("click", () => this.update(change));
        return chip;
      }),
    );
  }

  /** @param {number[]} ids */
  #processesText(ids) {
    const processes = ids.map((id) => this.profile.processes[id]);
    const [program, other] = new Set(processes.map(programOf));
    if (other) return `${ids.length} processes`;
    return ids.length > 1 ? `${program} ×${ids.length}` : `${program} ${processes[0].pid}`;
  }
}

/** @param {View} view */
function isFiltered({ processes, threads, range, states, labels }) {
  return [processes, threads, range, states, labels].some((list) => list.length > 0);
}

/**
 * The time under each value of each key.
 * @param {import("./profile.js").Profile} profile
 */
function labelValues({ contexts, samples }) {
  const times = new Float64Array(contexts.length);
  for (let at = 0; at < samples.weight.length; at++)
    times[samples.context[at]] += samples.weight[at];
  /** @type {Map<string, Map<string, number>>} */
  const keys = new Map();
  contexts.forEach(({ labels }, context) => {
    for (const [key, value] of labels) {
      const values = keys.get(key) ?? new Map();
      keys.set(key, values.set(value, (values.get(value) ?? 0) + times[context]));
    }
  });
  return keys;
}
