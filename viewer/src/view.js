// What the user has chosen to see. All of it is kept in the URL's fragment.

export function defaultView() {
  return {
    search: "",
    inverted: false,
    /** The functions from the root to the frame that fills the graph. */
    zoom: /** @type {number[]} */ ([]),
    /** The function whose callers, callees and lines are shown, if any. */
    func: /** @type {number[]} */ ([]),
    sort: "self",
    reversed: false,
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
    unfolded: /** @type {string[]} */ ([]),
    hideTimeline: false,
    theme: "",
  };
}

/**
 * @typedef {ReturnType<typeof defaultView>} View
 * @typedef {(change: Partial<View>, history?: "replace") => void} Update
 */

const TEXT_LISTS = ["states", "labels", "unfolded"];

/** @param {View} view */
export function toFragment(view) {
  /** @type {Record<string, unknown>} */
  const defaults = defaultView();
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
 * Whatever does not fit this profile is dropped, since a link may have been made for another.
 * @param {string} fragment
 * @param {import("./profile.js").Profile} profile
 * @returns {View}
 */
export function fromFragment(fragment, profile) {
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
  const states = fields.getAll("states");
  return {
    search: fields.get("search") ?? "",
    inverted: fields.get("inverted") === "true",
    zoom: numbers("zoom").filter((func) => Number.isInteger(func) && func >= 0),
    func: indices("func", profile.names).slice(0, 1),
    sort: oneOf("sort", ["self", "total", "name"]),
    reversed: fields.get("reversed") === "true",
    frames: oneOf("frames", ["all", "runtime", "native"]),
    states: states.filter((word) => profile.contexts.some(({ state }) => state === word)),
    labels: fields.getAll("labels"),
    processes: indices("processes", profile.processes),
    threads: indices("threads", profile.threads),
    range: interval("range"),
    span: interval("span"),
    unfolded: fields.getAll("unfolded"),
    hideTimeline: fields.get("hideTimeline") === "true",
    theme: oneOf("theme", ["", "light", "dark"]),
  };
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
