// An axis of time: its ticks, and dragging along it to select a range.

import { element } from "#ui/dom.js";
import { followDrag } from "#ui/drag.js";

/** @import { Span } from "#model/chart-layout.js" */

const LEAST_TICK_PIXELS = 90;
const LABEL_PIXELS = 40;

export class Ruler {
  #ticks;
  #shaded;
  /** @type {Span} */
  #span = { start: 0, end: 1 };
  /** @type {number[]} */
  #range = [];

  /**
   * @param {HTMLElement} ticks As wide as the axis.
   * @param {HTMLElement} shaded Its style draws the selected range, from `--from` to `--to`.
   */
  constructor(ticks, shaded) {
    this.#ticks = ticks;
    this.#shaded = shaded;
  }

  /** @param {Span} span */
  draw(span) {
    this.#span = span;
    const { start, end } = span;
    const rough = ((end - start) * LEAST_TICK_PIXELS) / Math.max(1, this.#ticks.clientWidth);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
    const [unit, unitMs] = end < 1000 ? ["ms", 1] : ["s", 1000];
    const digits = Math.min(9, Math.max(0, -Math.floor(Math.log10(step / unitMs) + 1e-9)));
    const first = Math.ceil(start / step) * step;
    // A tick at the very end would have no room for its label.
    const last = end - (rough * LABEL_PIXELS) / LEAST_TICK_PIXELS;
    const ticks = Array.from({ length: Math.ceil((last - first) / step) }, (_, index) => {
      const ms = first + index * step;
      const tick = element("span", "", `${(ms / unitMs).toFixed(digits)} ${unit}`);
      tick.style.left = this.#place(ms);
      return tick;
    });
    this.#ticks.replaceChildren(...ticks);
  }

  /** @param {number[]} range */
  showRange(range) {
    this.#range = range;
    this.#shade(range);
  }

  /**
   * @param {PointerEvent} down
   * @param {(range: number[]) => void} select
   */
  drag(down, select) {
    const { left, width } = this.#ticks.getBoundingClientRect();
    const { start, end } = this.#span;
    /** @param {number} x */
    const rangeTo = (x) =>
      [down.clientX, x]
        .map((clientX) => Math.min(1, Math.max(0, (clientX - left) / width)))
        .map((part) => Number((start + part * (end - start)).toFixed(3)))
        .sort((a, b) => a - b);
    followDrag(
      down,
      (x) => this.#shade(rangeTo(x)),
      (x) => {
        this.#shade(this.#range);
        const [from, to] = rangeTo(x ?? down.clientX);
        if (from < to) select([from, to]);
      },
    );
  }

  /** @param {number[]} range */
  #shade(range) {
    const [from = "", to = ""] = range.map((ms) => this.#place(ms));
    this.#shaded.style.setProperty("--from", from);
    this.#shaded.style.setProperty("--to", to);
  }

  /** @param {number} ms */
  #place(ms) {
    const { start, end } = this.#span;
    return `${(100 * (ms - start)) / (end - start)}%`;
  }
}
