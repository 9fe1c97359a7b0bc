// Starts the page, and redraws it whenever the view changes.

import { callTree } from "./calls.js";
import { showFlame } from "./flame.js";
import { showDetails, showFunctions } from "./functions.js";
import { unpack } from "./profile.js";
import { select } from "./selection.js";
import { addMissingColours, byId, element, hideTip, setWeightUnit } from "./text.js";
import { Timeline } from "./timeline.js";
import { Toolbar } from "./toolbar.js";
import { fromFragment, toFragment } from "./view.js";

/**
 * Calls `compute` again only when `inputs` differ from the last time.
 * @template T
 * @returns {(inputs: unknown, compute: () => T) => T}
 */
function lastResult() {
  /** @type {{key: string, value: T} | undefined} */
  let last;
  return (inputs, compute) => {
    const key = JSON.stringify(inputs);
    if (last?.key !== key) last = { key, value: compute() };
    return last.value;
  };
}

/**
 * Whether each name holds the text, in any case, or matches it as a /regular expression/.
 * @param {string[]} names
 * @param {string} text
 */
function searchNames(names, text) {
  const source = /^\/(.+)\/$/.exec(text)?.[1];
  try {
    const pattern = new RegExp(source ?? text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
    return names.map((name) => pattern.test(name));
  } catch {
    return names.map(() => false);
  }
}

/** @param {import("./profile.js").Profile} profile */
function start(profile) {
  setWeightUnit(profile.unit);
  addMissingColours([...profile.kinds, ...profile.contexts.map(({ state }) => state)]);
  let view = fromFragment(location.hash, profile);
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  /** @type {ReturnType<typeof lastResult<import("./calls.js").CallTree>>} */
  const cachedTree = lastResult();
  /** @type {ReturnType<typeof lastResult<import("./selection.js").Selection>>} */
  const cachedSelection = lastResult();

  /** @type {import("./view.js").Update} */
  const update = (change, how) => {
    const before = toFragment(view);
    view = { ...view, ...change };
    draw();
    const after = toFragment(view);
    if (after !== before) history[how ? "replaceState" : "pushState"](null, "", after);
  };
  const toolbar = new Toolbar(profile, update);
  const timeline = new Timeline(profile, update);

  function draw() {
    const { frames, processes, threads, range, states, labels } = view;
    const tree = cachedTree(frames, () => callTree(profile, frames));
    const filters = [frames, processes, threads, range, states, labels];
    const selection = cachedSelection(filters, () => select(profile, tree, view));
    const matches = view.search ? searchNames(tree.names, view.search) : undefined;
    document.documentElement.dataset.theme = view.theme;
    hideTip();
    toolbar.show(view, selection);
    timeline.show(view, selection);
    showFlame(view, selection, matches, update);
    showFunctions(view, selection, matches, update);
    showDetails(view, selection, update);
  }

  const switchTheme = () => {
    const isDark = view.theme ? view.theme === "dark" : systemIsDark.matches;
    update({ theme: isDark ? "light" : "dark" }, "replace");
  };
  const stepBack = () => {
    if (byId("help").matches(":popover-open")) return;
    if (view.search) update({ search: "" });
    else if (view.zoom.length) update({ zoom: [] });
    else update({ processes: [], threads: [], range: [], span: [], states: [], labels: [] });
  };
  /** @type {Record<string, () => void>} */
  const shortcuts = {
    "/": () => byId("search").focus(),
    "?": () => byId("help").togglePopover(),
    i: () => update({ inverted: !view.inverted, zoom: [] }),
    t: switchTheme,
  };
  addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof Element && event.target.matches("input, select");
    if (event.key === "Escape") stepBack();
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !shortcuts[event.key]) return;
    event.preventDefault();
    shortcuts[event.key]();
  });
  addEventListener("popstate", () => {
    view = fromFragment(location.hash, profile);
    draw();
  });
  addEventListener("resize", draw);
  systemIsDark.addEventListener("change", draw);
  byId("theme").addEventListener("click", switchTheme);
  byId("flame").addEventListener("focusout", hideTip);

  document.body.classList.add("ready");
  draw();
}

try {
  start(await unpack(byId("profile").textContent ?? ""));
} catch (error) {
  document.body.classList.remove("ready");
  const text = `This browser could not show the interactive view (${error}). Try a newer one.`;
  byId("remarks").append(element("li", "warning", text));
  throw error;
}
