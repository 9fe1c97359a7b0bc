// The bar between the main panel and the tables, which sets how wide the tables are.

import { byId } from "#ui/dom.js";
import { followDrag } from "#ui/drag.js";

/** @import { Store } from "#state/store.js" */

/** In percent of the page. */
const [NARROWEST, WIDEST, STEP] = [20, 80, 5];

export class Splitter {
  #bar = byId("splitter");
  #store;

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
    this.#bar.addEventListener("pointerdown", (down) => {
      down.preventDefault();
      followDrag(
        down,
        (x) => this.#apply(this.#widthAt(x)),
        (x) => store.update(x === undefined ? {} : { sideWidth: this.#widthAt(x) }),
      );
    });
    this.#bar.addEventListener("keydown", ({ key }) => {
      const step = { ArrowLeft: STEP, ArrowRight: -STEP }[key];
      const { right } = this.#bar.getBoundingClientRect();
      if (step) store.update({ sideWidth: this.#widthAt(right, step) });
    });
    this.#bar.addEventListener("dblclick", () => store.update({ sideWidth: 0 }));
  }

  show() {
    this.#apply(this.#store.view.sideWidth);
  }

  /** @param {number} x */
  #widthAt(x, more = 0) {
    const { right, width } = byId("main").getBoundingClientRect();
    const percent = (100 * (right - x)) / width + more;
    return Number(Math.min(WIDEST, Math.max(NARROWEST, percent)).toFixed(1));
  }

  /** @param {number} percent */
  #apply(percent) {
    byId("side").style.setProperty("--side-width", percent ? `${percent}%` : "");
    if (percent) this.#bar.ariaValueNow = String(percent);
  }
}
