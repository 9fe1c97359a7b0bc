// Holds the view, and keeps it in the browser's history so that Back undoes one step.

import { isSame } from "#model/cache.js";
import { defaultView, fromFragment, layoutOf, toFragment } from "#state/view.js";

/**
 * @import { Contents } from "#model/scene.js"
 * @import { View } from "#state/view.js"
 */

/** The state of an entry that the page has written. A link that was just followed has none. */
const VISITED = "visited";

export class Store {
  #contents;
  #onChange;
  /** Whether the newest step is a search, which further typing only amends. */
  #isTyping = false;

  /**
   * @param {Contents} contents
   * @param {() => void} onChange
   */
  constructor(contents, onChange) {
    this.#contents = contents;
    this.#onChange = onChange;
    this.view = fromFragment(location.hash, contents);
    history.replaceState(VISITED, "");
    addEventListener("popstate", ({ state }) => {
      const layout = state === VISITED ? layoutOf(this.view) : {};
      this.view = { ...fromFragment(location.hash, contents), ...layout };
      this.#isTyping = false;
      this.#onChange();
      this.#save("replaceState");
    });
  }

  /** @param {Partial<View>} change */
  update(change) {
    const old = /** @type {Record<string, unknown>} */ (this.view);
    const steps = Object.entries(change)
      .filter(([key, value]) => !(key in layoutOf(this.view)) && !isSame(old[key], value))
      .map(([key]) => key);
    const isTyping = isSame(steps, ["search"]) && change.search !== "";
    const isNewStep = steps.length > 0 && !(isTyping && this.#isTyping);
    if (steps.length > 0) this.#isTyping = isTyping;
    this.view = { ...this.view, ...change };
    this.#onChange();
    this.#save(isNewStep ? "pushState" : "replaceState");
  }

  /** Makes the next search a step of its own. */
  endTyping() {
    this.#isTyping = false;
  }

  reset() {
    const { owners, measure, tab } = this.view;
    this.update({ ...defaultView(this.#contents), ...layoutOf(this.view), owners, measure, tab });
  }

  /** @param {"pushState" | "replaceState"} method */
  #save(method) {
    history[method](VISITED, "", toFragment(this.view, this.#contents));
  }
}
