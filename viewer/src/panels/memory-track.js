// The top row of the timeline: the heap and the resident size of what is selected.

import { changeDetector } from "#model/cache.js";
import { memoryLevels } from "#model/levels.js";
import { withSwatch } from "#ui/colours.js";
import { byId, element } from "#ui/dom.js";
import { sizeText, timeText } from "#ui/format.js";
import { hideTip, showTip } from "#ui/tip.js";
import { COLUMN_WIDTH, fittedPen, trackColours } from "#ui/track.js";

/**
 * @import { Span } from "#model/chart-layout.js"
 * @import { Profile } from "#model/profile.js"
 * @import { Scene } from "#model/scene.js"
 */

const MARGIN = 3;
const TITLES = { heap: "Heap", resident: "Resident" };

export class MemoryTrack {
  #canvas = element("canvas", "");
  /** @type {("heap" | "resident")[]} */
  #kinds = [];
  /** @type {(x: number) => string[]} */
  #describe = () => [];
  #isNew = changeDetector();

  /** @param {Profile} profile */
  constructor({ blocks, processes }) {
    if (blocks) this.#kinds.push("heap");
    if (processes.some(({ resident }) => resident.length > 0)) this.#kinds.push("resident");
    byId("memory").hidden = this.#kinds.length === 0;
    byId("memory").classList.toggle("tall", Boolean(blocks));
    byId("memory").append(this.#canvas);
    this.#canvas.addEventListener("pointermove", (event) => {
      showTip(this.#describe(event.offsetX), event);
    });
    this.#canvas.addEventListener("pointerleave", hideTip);
  }

  /**
   * @param {Scene} scene
   * @param {Span} span
   * @param {unknown} look What else the painting depends on.
   */
  show({ view, selection }, span, look) {
    const { peak, total } = selection;
    const inputs = [view.processes, view.threads, span.start, span.end, look, peak, peak && total];
    if (this.#kinds.length === 0 || !this.#isNew(inputs)) return;
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    const pen = fittedPen(this.#canvas);
    if (!pen) return;
    const columns = Math.ceil(width / COLUMN_WIDTH);
    const step = width / columns;
    const levels = memoryLevels(selection, view.processes, span, columns);
    const highest = { heap: Math.max(...levels.heap), resident: Math.max(...levels.resident) };
    byId("memory-legend").replaceChildren(
      ...this.#kinds.map((kind) =>
        withSwatch(element("span", "", `${TITLES[kind]} to ${sizeText(highest[kind])}`), kind),
      ),
    );
    this.#describe = (x) => {
      const column = Math.max(0, Math.min(columns - 1, Math.floor(x / step)));
      const ms = span.start + (x / width) * (span.end - span.start);
      const sizes = this.#kinds.map((kind) => `${TITLES[kind]}: ${sizeText(levels[kind][column])}`);
      return [`At ${timeText(ms)}`, ...sizes];
    };

    const colours = trackColours();
    const peakBytes = peak ? total * 1e6 : 0;
    const scale = (height - 2 * MARGIN) / Math.max(1, highest.heap, highest.resident, peakBytes);
    /** @param {number} bytes */
    const y = (bytes) => height - MARGIN - bytes * scale;
    /** @param {Float64Array} means */
    const outline = (means) => {
      const path = new Path2D(`M0 ${y(0)}`);
      means.forEach((bytes, column) => {
        path.lineTo(column * step, y(bytes));
        path.lineTo((column + 1) * step, y(bytes));
      });
      path.lineTo(width, y(0));
      return path;
    };
    for (const kind of this.#kinds.toReversed()) {
      pen.fillStyle = colours[kind];
      pen.fill(outline(levels[kind]));
    }
    // Pages that were allocated and never touched put the heap above the resident size.
    pen.strokeStyle = colours.quiet;
    if (this.#kinds.includes("resident")) pen.stroke(outline(levels.resident));
    if (!peak || total === 0) return;
    // A brief peak hardly moves its column's mean, so it has a mark of its own.
    const [left, right] = peak.map((ms) => ((ms - span.start) / (span.end - span.start)) * width);
    pen.fillStyle = colours.text;
    pen.fillRect(left - 3, y(peakBytes) - 1, right - left + 6, 2);
    pen.fillRect((left + right) / 2 - 0.5, y(peakBytes), 1, peakBytes * scale);
  }
}
