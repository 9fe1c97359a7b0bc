// The measure, threads or tasks, the filters by state, frames and label, and how much they leave.

import { changeDetector } from "#model/cache.js";
import { isRuntime } from "#model/calls.js";
import { briefCommandOf, programOf } from "#model/processes.js";
import { STATES } from "#model/profile.js";
import { cutMiddle } from "#model/shorten.js";
import { toggled } from "#state/view.js";
import { withSwatch } from "#ui/colours.js";
import { byId, element } from "#ui/dom.js";
import { percentText, rangeText, shiftText, timeText, titleOf, weightText } from "#ui/format.js";
import { onSingleClick } from "#ui/lists.js";
import { Toggles } from "#ui/toggles.js";

/**
 * @import { Profile } from "#model/profile.js"
 * @import { Contents, Scene } from "#model/scene.js"
 * @import { Store } from "#state/store.js"
 * @import { View } from "#state/view.js"
 */

/** A label with more values than this lists only the heaviest. */
const MAX_LABEL_VALUES = 500;
const MAX_LABEL_KEYS = 12;
const MAX_CHIP_LETTERS = 36;

export class Toolbar {
  #store;
  #toggles;
  /** @type {Map<string, HTMLSelectElement>} */
  #menus = new Map();
  #isNewSelection = changeDetector();

  /**
   * @param {Contents} contents
   * @param {Store} store
   */
  constructor({ profile, measures, baseline, owners }, store) {
    this.#store = store;
    this.#toggles = new Toggles(store);
    byId("reset").addEventListener("click", () => store.reset());
    const profiles = baseline ? [profile, baseline.profile] : [profile];

    if (measures.size > 1) {
      const titles = Object.fromEntries([...measures.keys()].map((name) => [name, titleOf(name)]));
      this.#toggles.addChoice(byId("measures"), "measure", titles, { zoom: [], states: [] });
    }

    if (owners) {
      // These are numbers that mean something else on the other side.
      const reset = { zoom: [], func: [], line: [], threads: [], processes: [], states: [] };
      const titles = { threads: "Threads", tasks: "Tasks" };
      this.#toggles.addChoice(byId("owners"), "owners", titles, reset);
    }

    const present = profiles.flatMap(({ contexts }) => contexts.map(({ state }) => state));
    const states = [...new Set([...STATES, ...present])].filter((word) => present.includes(word));
    for (const state of states.length > 1 ? states : []) {
      const toggle = this.#toggles.add(
        byId("states"),
        titleOf(state),
        (view) => view.states.includes(state),
        (view) => ({ states: toggled(view.states, state) }),
      );
      withSwatch(toggle, state);
    }
    if (profile.kinds.some(isRuntime)) {
      const titles = { all: "All languages", runtime: "Runtime", native: "Native" };
      this.#toggles.addChoice(byId("frames"), "frames", titles, { zoom: [] });
    }
    if (baseline?.terms.hasOneUnit) {
      this.#toggles.addChoice(byId("by"), "by", { amounts: "Amounts", shares: "Shares" });
    }
    for (const [key, values] of [...labelValues(profiles)].slice(0, MAX_LABEL_KEYS)) {
      this.#menus.set(key, byId("labels").appendChild(this.#labelMenu(key, values)));
    }
  }

  /** @param {Scene} scene */
  show(scene) {
    const { view, selection, comparison } = scene;
    this.#toggles.show();
    if (!this.#isNewSelection(selection, comparison)) return;
    byId("states").hidden = selection.profile.isOfHeap;
    for (const [key, menu] of this.#menus) {
      menu.value = view.labels.find((label) => label.startsWith(`${key}=`)) ?? "";
    }
    byId("status").textContent = statusText(scene);
    byId("chips").replaceChildren(
      ...chips(selection.profile, view).map(([text, change]) => {
        const short = cutMiddle(text, ({ length }) => length <= MAX_CHIP_LETTERS);
        const chip = element("button", "chip", short);
        onSingleClick(chip, () => this.#store.update(change));
        return Object.assign(chip, { title: `Remove this filter: ${text}` });
      }),
    );
  }

  /**
   * @param {string} key
   * @param {Map<string, number>} weights By value.
   */
  #labelMenu(key, weights) {
    const heaviest = [...weights].sort((a, b) => b[1] - a[1]).slice(0, MAX_LABEL_VALUES);
    const options = heaviest.map(([value]) => new Option(`${key}: ${value}`, `${key}=${value}`));
    const menu = element("select", "", new Option(`${key}: any`, ""), ...options);
    menu.ariaLabel = `Label ${key}`;
    menu.addEventListener("change", () => {
      const others = this.#store.view.labels.filter((label) => !label.startsWith(`${key}=`));
      this.#store.update({ labels: menu.value ? [...others, menu.value] : others });
    });
    return menu;
  }
}

/** @param {Scene} scene */
function statusText({ view, selection: { profile, total, peak }, comparison, isEmpty }) {
  const shown = weightText(total, profile);
  if (comparison) {
    const { before, byShares } = comparison;
    const totals = `${weightText(before.total, before.profile)} → ${shown}`;
    if (byShares || isEmpty) return totals;
    const shift = comparison.shift(before.total, total);
    return `${totals}: ${shiftText(shift)}, with noise of ${percentText(shift.noise, 1)}`;
  }
  const filters = [view.processes, view.threads, view.range, view.states, view.labels];
  if (peak && total > 0) {
    const [from, to] = peak;
    const isBrief = to - from <= to / 100;
    return `Showing ${shown}, ${isBrief ? `at ${timeText(from)}` : `the mean of ${rangeText(from, to)}`}`;
  }
  // What is live at one time is no part of what is live at another.
  if (profile.isOfHeap && profile.measure === "live" && view.range.length > 0) {
    return `Showing ${shown} that outlived the range`;
  }
  if (filters.every((list) => list.length === 0)) return `Showing all ${shown}`;
  const all = weightText(profile.total, profile);
  return `Showing ${shown} of ${all} (${percentText(total, profile.total)})`;
}

/**
 * The filters that have no control of their own here, each with the change that removes it.
 * @param {Profile} profile
 * @param {View} view
 */
function chips(profile, { processes, threads, range }) {
  /** @type {[string, Partial<View>][]} */
  const found = [];
  if (processes.length) found.push([processesText(profile, processes), { processes: [] }]);
  if (threads.length) {
    const { name, tid } = profile.threads[threads[0]];
    found.push([
      threads.length > 1 ? `${threads.length} threads` : `${name} ${tid}`,
      { threads: [] },
    ]);
  }
  if (range.length) found.push([rangeText(range[0], range[1]), { range: [], span: [] }]);
  return found;
}

/**
 * @param {Profile} profile
 * @param {number[]} ids
 */
function processesText(profile, ids) {
  const processes = ids.map((id) => profile.processes[id]);
  if (ids.length === 1) return `${briefCommandOf(processes[0])} ${processes[0].pid}`;
  const [program, other] = new Set(processes.map(programOf));
  return other ? `${ids.length} processes` : `${program} ×${ids.length}`;
}

/**
 * The weight under each value of each key.
 * @param {Profile[]} profiles
 */
function labelValues(profiles) {
  /** @type {Map<string, Map<string, number>>} */
  const keys = new Map();
  for (const { contexts, contextTotal } of profiles) {
    contexts.forEach(({ labels }, context) => {
      for (const [key, value] of labels) {
        const values = keys.get(key) ?? new Map();
        keys.set(key, values.set(value, (values.get(value) ?? 0) + contextTotal[context]));
      }
    });
  }
  return keys;
}
