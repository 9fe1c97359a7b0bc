// The two boxes in which a range of time is typed. They are read as a pair, on Enter or when the
// focus leaves both, since after the first box alone the range is only half typed.

import { changeDetector } from "#model/cache.js";
import { byId, inputById } from "#ui/dom.js";

/** @import { Store } from "#state/store.js" */

export class RangeBoxes {
  #boxes = [inputById("from"), inputById("to")];
  #isEdited = false;
  #isNewRange = changeDetector();
  #duration;
  #store;

  /**
   * @param {number} duration
   * @param {Store} store
   */
  constructor(duration, store) {
    this.#duration = duration;
    this.#store = store;
    this.#boxes.forEach((box, index) => {
      box.placeholder = ((index * duration) / 1000).toFixed(3);
    });
    const pair = byId("range");
    pair.addEventListener("input", () => {
      this.#isEdited = true;
    });
    pair.addEventListener("focusout", ({ relatedTarget }) => {
      // The focus also leaves, and comes back, when the user looks something up in another window.
      const isStillHere = [relatedTarget, document.activeElement].some((target) =>
        this.#boxes.some((box) => box === target),
      );
      if (!isStillHere) this.#read();
    });
    pair.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.#read();
      if (event.key !== "Escape") return;
      event.preventDefault();
      this.#write();
      for (const box of this.#boxes) box.blur();
    });
  }

  show() {
    if (this.#isNewRange(this.#store.view.range)) this.#write();
  }

  #read() {
    if (!this.#isEdited) return;
    const [from, to] = this.#boxes.map((box) => Number((box.valueAsNumber * 1000).toFixed(6)));
    const range = [Math.max(from || 0, 0), to > 0 ? to : this.#duration].sort((a, b) => a - b);
    this.#isEdited = false;
    this.#store.update({ range: range[0] < range[1] && (from > 0 || to > 0) ? range : [] });
    this.#write();
  }

  #write() {
    this.#isEdited = false;
    this.#boxes.forEach((box, index) => {
      const ms = this.#store.view.range.at(index);
      box.value = ms === undefined ? "" : String(Number((ms / 1000).toFixed(4)));
    });
  }
}
