// The search box, and what it says about the matches.

import { changeDetector } from "#model/cache.js";
import { isSampled } from "#model/scene.js";
import { matchedWeight, resemblesPattern } from "#model/search.js";
import { sideTexts } from "#ui/cells.js";
import { byId, inputById } from "#ui/dom.js";
import { countText, percentText, shiftText, weightText } from "#ui/format.js";

/**
 * @import { Scene } from "#model/scene.js"
 * @import { Store } from "#state/store.js"
 */

export class SearchBox {
  #input = inputById("search");
  #isNew = changeDetector();

  /**
   * @param {Store} store
   * @param {{goToMatch: (step: 1 | -1) => void, leave: () => void}} actions
   */
  constructor(store, { goToMatch, leave }) {
    const input = this.#input;
    input.addEventListener("input", () => store.update({ search: input.value }));
    input.addEventListener("blur", () => store.endTyping());
    input.addEventListener("keydown", (event) => {
      if (event.isComposing) return;
      if (event.key === "Enter") goToMatch(event.shiftKey ? -1 : 1);
      if (event.key !== "Escape") return;
      event.preventDefault();
      store.update({ search: "" });
      input.blur();
      leave();
    });
  }

  focus() {
    this.#input.focus();
    this.#input.select();
  }

  /** @param {Scene} scene */
  show(scene) {
    const { search, selection, comparison } = scene;
    if (this.#input.value !== search.text) this.#input.value = search.text;
    if (!this.#isNew(search, selection, comparison)) return;
    this.#input.ariaInvalid = String(Boolean(search.fault));
    byId("matched").textContent = outcome(scene);
  }
}

/** @param {Scene} scene */
function outcome(scene) {
  const { selection, comparison } = scene;
  const { text, matches, fault } = scene.search;
  if (fault) return `Not a regular expression: ${fault}`;
  if (!matches || scene.isEmpty) return "";
  const count = matches.filter((isMatch, func) => isMatch && isSampled(scene, func)).length;
  if (count === 0) {
    return resemblesPattern(text)
      ? "No match. Write a pattern as /regular expression/."
      : "No match";
  }
  const [found, weight] = [countText(count, "function"), matchedWeight(selection, matches)];
  if (!comparison) {
    const { profile, total } = selection;
    return `${found}: ${weightText(weight, profile)}, ${percentText(weight, total)}`;
  }
  const oldWeight = matchedWeight(comparison.before, matches);
  const [before, after] = sideTexts(comparison, oldWeight, weight);
  return `${found}: ${before} → ${after}, ${shiftText(comparison.shift(oldWeight, weight))}`;
}
