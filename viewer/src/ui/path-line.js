// Draws the critical path over the timeline, as one line that goes from row to row.

/**
 * @import { Row } from "#model/processes.js"
 * @import { TrackSettings } from "#ui/track.js"
 */

const THICKNESS = 3;
/** Where the path changes rows very often, the rows beneath must still show. */
const CROSSING_OPACITY = 0.55;

export class PathLine {
  #settings;
  #places;
  #stretches;

  /**
   * @param {Row[]} rows From the top.
   * @param {TrackSettings} settings
   */
  constructor(rows, settings) {
    const { profile, start, end } = settings;
    this.#settings = settings;
    this.#places = new Map(rows.map((row, place) => [row, place]));
    // The row of an unfolded process or thread comes after the one that it is part of.
    const ofProcess = new Int32Array(profile.processes.length);
    const ofThread = new Map();
    rows.forEach(({ kind, processes, threads }, place) => {
      if (kind === "thread") ofThread.set(threads[0], place);
      else for (const process of processes) ofProcess[process] = place;
    });
    this.#stretches = profile.path
      .filter(([, from, to]) => to >= start && from <= end)
      .map(([thread, from, to]) => {
        return {
          place: ofThread.get(thread) ?? ofProcess[profile.threads[thread].process],
          from,
          to,
        };
      });
  }

  /**
   * @param {HTMLCanvasElement} canvas The row's track, which has been painted.
   * @param {Row} row
   */
  paint(canvas, row) {
    const { clientWidth: width, clientHeight: height } = canvas;
    const [pen, own] = [canvas.getContext("2d"), this.#places.get(row) ?? -1];
    if (!pen) return;
    const { start, end, colours } = this.#settings;
    /** @param {number} ms */
    const x = (ms) => ((ms - start) / (end - start)) * width;
    /** @param {number} place */
    const y = (place) => (place - own + 0.5) * height;

    const [along, across] = [new Path2D(), new Path2D()];
    this.#stretches.forEach(({ place, from, to }, at) => {
      if (place === own) along.rect(x(from), y(own) - THICKNESS / 2, x(to) - x(from), THICKNESS);
      const before = this.#stretches[at - 1];
      if (before?.to !== from || before.place === place) return;
      const [top, bottom] = [Math.min(before.place, place), Math.max(before.place, place)];
      if (top <= own && own <= bottom)
        across.rect(Math.floor(x(from)), y(top), 1, y(bottom) - y(top));
    });
    pen.fillStyle = colours.path;
    pen.fill(along);
    pen.globalAlpha = CROSSING_OPACITY;
    pen.fill(across);
  }
}
