// Buttons that show, by being pressed, one part of the view.

import { button } from "#ui/dom.js";

/**
 * @import { Store } from "#state/store.js"
 * @import { View } from "#state/view.js"
 */

export class Toggles {
  #store;
  /** @type {Map<HTMLElement, (view: View) => boolean>} */
  #isPressed = new Map();

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
  }

  /**
   * @param {HTMLElement} group
   * @param {string} title
   * @param {(view: View) => boolean} isPressed
   * @param {(view: View) => Partial<View>} change
   */
  add(group, title, isPressed, change) {
    const toggle = button("", title, () => this.#store.update(change(this.#store.view)));
    this.#isPressed.set(toggle, isPressed);
    return group.appendChild(toggle);
  }

  /**
   * Adds a button for each value of one field.
   * @param {HTMLElement} group
   * @param {"owners" | "measure" | "tab" | "frames" | "by" | "processOrder"} field
   * @param {Record<string, string>} titles By value.
   * @param {Partial<View>} [alsoChange]
   */
  addChoice(group, field, titles, alsoChange) {
    for (const [value, title] of Object.entries(titles)) {
      const change = () => ({ ...alsoChange, [field]: value });
      this.add(group, title, (view) => view[field] === value, change);
    }
  }

  show() {
    for (const [toggle, isPressed] of this.#isPressed) {
      toggle.ariaPressed = String(isPressed(this.#store.view));
    }
  }
}
