// The keys that work anywhere on the page, and the theme's button.

import { canInvert, NO_FILTERS, tabsOf } from "#state/view.js";
import { byId } from "#ui/dom.js";

/**
 * @import { Contents } from "#model/scene.js"
 * @import { Store } from "#state/store.js"
 */

/**
 * @param {Contents} contents
 * @param {Store} store
 * @param {() => void} startSearch
 */
export function addShortcuts(contents, store, startSearch) {
  const switchTheme = () => {
    const { theme } = store.view;
    const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    store.update({ theme: isDark ? "light" : "dark" });
  };
  const stepBack = () => {
    if (store.view.search) store.update({ search: "" });
    else if (store.view.tab === "graph" && store.view.zoom.length) store.update({ zoom: [] });
    else if (store.view.tab === "chart" && store.view.range.length) store.update({ range: [] });
    else store.update(NO_FILTERS);
  };
  /** @type {Record<string, () => void>} */
  const actions = {
    "/": startSearch,
    "?": () => byId("help").togglePopover(),
    i: () => canInvert(store.view) && store.update({ inverted: !store.view.inverted, zoom: [] }),
    t: switchTheme,
  };
  tabsOf(contents).forEach((tab, index) => {
    actions[index + 1] = () => store.update({ tab });
  });

  byId("theme").addEventListener("click", switchTheme);
  addEventListener("keydown", (event) => {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Escape" && !byId("help").matches(":popover-open")) stepBack();
    const isTyping = event.target instanceof Element && event.target.matches("input, select");
    if (isTyping || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  });
}
