// What the user has chosen to see, and how that is written in the URL's fragment.

/** @import { Contents } from "#model/scene.js" */
/** @typedef {ReturnType<typeof defaultView>} View */

/**
 * The ways to show the stacks, in the order of their tabs. Two profiles have no common time to chart.
 * @param {Contents} contents
 */
export function tabsOf({ baseline }) {
  return baseline ? ["graph", "tree", "source"] : ["graph", "tree", "chart", "source"];
}

/** @param {Contents} contents */
export function defaultView({ profile, baseline, owners }) {
  return {
    /** Whether the samples are by "threads" or by "tasks". */
    owners: owners?.first ?? "",
    measure: profile.heap?.shown ?? profile.measure,
    tab: "graph",
    search: "",
    inverted: false,
    /** The steps from the root to the frame that fills the graph. */
    zoom: /** @type {number[]} */ ([]),
    /** The function whose callers, callees and source are shown, if any. */
    func: /** @type {number[]} */ ([]),
    /** The file and the number of the line that the source is scrolled to, if not the hottest. */
    line: /** @type {number[]} */ ([]),
    sort: "self",
    reversed: false,
    /** What a comparison compares. */
    by: baseline?.terms.byShares ? "shares" : "amounts",
    frames: "all",
    states: /** @type {string[]} */ ([]),
    /** Each as `KEY=VALUE`. */
    labels: /** @type {string[]} */ ([]),
    processes: /** @type {number[]} */ ([]),
    threads: /** @type {number[]} */ ([]),
    /** The selected time: its start and end, or nothing. */
    range: /** @type {number[]} */ ([]),
    /** The time that the timeline spans, if not all of it. */
    span: /** @type {number[]} */ ([]),
    processOrder: "start",
    showPath: profile.isPathShown,
    unfolded: /** @type {string[]} */ ([]),
    hideTimeline: false,
    /** In percent of the page, or 0 for the usual width. */
    sideWidth: 0,
    theme: "",
  };
}

/** @param {View} view */
export function canInvert({ tab }) {
  return tab === "graph" || tab === "tree";
}

/** The change that takes away every filter. */
export const NO_FILTERS = {
  processes: [],
  threads: [],
  range: [],
  span: [],
  states: [],
  labels: [],
};

/**
 * The part of a view that arranges the page. Neither Back nor Reset changes it.
 * @param {View} view
 */
export function layoutOf({ unfolded, hideTimeline, sideWidth, theme }) {
  return { unfolded, hideTimeline, sideWidth, theme };
}

const TEXT_LISTS = ["states", "labels", "unfolded"];

/**
 * @param {View} view
 * @param {Contents} contents
 */
export function toFragment(view, contents) {
  /** @type {Record<string, unknown>} */
  const defaults = defaultView(contents);
  const fields = new URLSearchParams();
  for (const [key, value] of Object.entries(view)) {
    if (Array.isArray(value) && TEXT_LISTS.includes(key)) {
      for (const text of value) fields.append(key, String(text));
    } else if (String(value) !== String(defaults[key])) {
      fields.set(key, Array.isArray(value) ? value.join("_") : String(value));
    }
  }
  return `#${fields}`;
}

/**
 * @param {string} fragment
 * @param {string} first What the page opens with.
 */
export function ownersIn(fragment, first) {
  const wanted = new URLSearchParams(fragment.slice(1)).get("owners");
  return wanted === "threads" || wanted === "tasks" ? wanted : first;
}

/**
 * Whatever does not fit these contents is dropped, since a link may have been made for others.
 * @param {string} fragment
 * @param {Contents} contents
 * @returns {View}
 */
export function fromFragment(fragment, contents) {
  const { profile, baseline } = contents;
  const fields = new URLSearchParams(fragment.slice(1));
  /** @param {string} key */
  const numbers = (key) => (fields.get(key) || "none").split("_").map(Number);
  /** @type {(key: string, list: unknown[]) => number[]} */
  const indices = (key, list) => numbers(key).filter((index) => index in list);
  /** @type {(key: string, words: string[]) => string} */
  const oneOf = (key, words) => words.find((word) => word === fields.get(key)) ?? words[0];
  /** @param {string} key */
  const interval = (key) => {
    const [from, to] = numbers(key);
    return profile.timed && from >= 0 && from < to && Number.isFinite(to) ? [from, to] : [];
  };
  const contexts = [...profile.contexts, ...(baseline?.profile.contexts ?? [])];
  const view = {
    owners: contents.owners ? ownersIn(fragment, contents.owners.first) : "",
    measure: oneOf("measure", [defaultView(contents).measure, ...contents.measures.keys()]),
    tab: oneOf("tab", tabsOf(contents)),
    search: fields.get("search") ?? "",
    inverted: fields.get("inverted") === "true",
    zoom: numbers("zoom").filter(Number.isInteger),
    // One more function than the profile has stands for stacks whose every frame is hidden.
    func: indices("func", [...profile.names, ""]).slice(0, 1),
    line: numbers("line").filter(Number.isInteger),
    sort: fields.get("sort") ?? "self",
    reversed: fields.get("reversed") === "true",
    by: oneOf("by", [
      defaultView(contents).by,
      ...(baseline?.terms.hasOneUnit ? ["amounts", "shares"] : []),
    ]),
    frames: oneOf("frames", ["all", "runtime", "native"]),
    states: fields.getAll("states").filter((word) => contexts.some(({ state }) => state === word)),
    labels: fields.getAll("labels"),
    processes: indices("processes", profile.processes),
    threads: indices("threads", profile.threads),
    range: interval("range"),
    span: interval("span"),
    processOrder: oneOf("processOrder", ["start", "total"]),
    showPath: (fields.get("showPath") ?? String(profile.isPathShown)) === "true",
    unfolded: fields.getAll("unfolded"),
    hideTimeline: fields.get("hideTimeline") === "true",
    sideWidth: numbers("sideWidth").find((percent) => percent > 0 && percent < 100) ?? 0,
    theme: oneOf("theme", ["", "light", "dark"]),
  };
  // Two profiles have neither processes nor times in common.
  return baseline ? { ...view, processes: [], threads: [], range: [], span: [] } : view;
}

/**
 * The list with the item if it lacked it, and without it if it had it.
 * @template T
 * @param {T[]} list
 * @param {T} item
 */
export function toggled(list, item) {
  return list.includes(item) ? list.filter((other) => other !== item) : [...list, item];
}
