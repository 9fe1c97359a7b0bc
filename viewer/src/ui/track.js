// Paints one row of the timeline: lifetimes, what the threads were doing, execs and endings.

import { STATES } from "#model/profile.js";

/**
 * @import { Row } from "#model/processes.js"
 * @import { Profile } from "#model/profile.js"
 */

/**
 * @typedef {object} TrackSettings What all rows share.
 * @property {Profile} profile
 * @property {number} start
 * @property {number} end
 * @property {boolean[]} passes For each context.
 * @property {Record<string, string>} colours
 */

const MARGIN = 2;
/** In CSS pixels. Narrower columns would show the ticks of the clock, not the load. */
export const COLUMN_WIDTH = 2;

/** The theme's colours, in a form that a canvas takes. */
export function trackColours() {
  const probe = document.body.appendChild(document.createElement("i"));
  const others = ["life", "heap", "resident", "path", "text", "quiet", "bad", "caution", "panel"];
  const pairs = [...STATES, ...others].map((word) => {
    probe.style.color = `var(--${word})`;
    return [word, getComputedStyle(probe).color];
  });
  probe.remove();
  return Object.fromEntries(pairs);
}

/**
 * Clears a canvas, and gives a pen that draws on it in CSS pixels, unless it has no room.
 * @param {HTMLCanvasElement} canvas
 */
export function fittedPen(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = width > 0 ? canvas.getContext("2d") : null;
  pen?.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

/**
 * For each state, how many threads were in it on average during each column; or, for a measure
 * other than time, its sum there.
 * @param {TrackSettings} settings
 * @param {Row} row
 * @param {number} columns
 */
function loads({ profile, start, end, passes }, row, columns) {
  const { time, weight, context } = profile.samples;
  const byState = STATES.map(() => new Float64Array(columns));
  // A state that only a newer softstep knows is drawn as the last.
  const targets = profile.contexts.map(({ state }) => byState.at(STATES.indexOf(state)) ?? []);
  const scale = columns / (end - start);
  for (const thread of row.threads) {
    for (let at = profile.firstSample[thread]; at < profile.firstSample[thread + 1]; at++) {
      if (!passes[context[at]]) continue;
      const load = targets[context[at]];
      const left = Math.max(0, (time[at] - weight[at] - start) * scale);
      const right = Math.min(columns, (time[at] - start) * scale);
      if (!profile.hasLengths) {
        if (time[at] > start && time[at] <= end) load[Math.ceil(right) - 1] += weight[at];
        continue;
      }
      // Most samples lie within one column, and so skip the loop.
      let from = left;
      for (let edge = Math.floor(left) + 1; edge < right; from = edge++)
        load[edge - 1] += edge - from;
      if (from < right) load[Math.floor(from)] += right - from;
    }
  }
  return byState;
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Row} row
 * @param {TrackSettings} settings
 */
export function paintTrack(canvas, row, settings) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const pen = fittedPen(canvas);
  if (!pen) return;
  const { colours } = settings;
  const tall = height - 2 * MARGIN;
  /** @param {number} ms */
  const x = (ms) => ((ms - settings.start) / (settings.end - settings.start)) * width;
  const processes = row.processes.map((id) => settings.profile.processes[id]);

  pen.fillStyle = colours.life;
  for (const { start, end } of processes) {
    pen.fillRect(x(start), MARGIN, Math.max(1, x(end) - x(start)), tall);
  }

  const columns = Math.ceil(width / COLUMN_WIDTH);
  const byState = loads(settings, row, columns);
  // Sleepers fill only the room that is left, so that an idle pool cannot flatten the work.
  const awake = byState[0].map((load, at) => load + byState[1][at] + byState[2][at]);
  const peak = Math.max(settings.profile.hasLengths ? 1 : Number.MIN_VALUE, ...awake);
  const filled = new Float64Array(columns);
  byState.forEach((load, state) => {
    pen.fillStyle = colours[STATES[state]];
    for (let column = 0; column < columns; column++) {
      if (load[column] === 0) continue;
      const part = STATES[state] === "blocked" ? load[column] : load[column] / peak;
      const size = Math.min(part * tall, tall - filled[column]);
      filled[column] += size;
      pen.fillRect(column * COLUMN_WIDTH, MARGIN + tall - filled[column], COLUMN_WIDTH, size);
    }
  });
  if (row.kind === "all" || row.kind === "thread") return;

  for (const { images, end, ending, failed } of processes) {
    images.forEach((image, index) => {
      const [left, right] = [x(image.start), x(images[index + 1]?.start ?? end)];
      if (image.unfollowed) hatch(pen, left, Math.min(width, right), tall, colours.caution);
      if (index > 0 && row.kind === "process") diamond(pen, left, height / 2, colours);
    });
    if (failed || (ending && row.kind === "process")) {
      pen.fillStyle = failed ? colours.bad : colours.quiet;
      pen.fillRect(Math.round(x(end)) - 2, 1, failed ? 3 : 2, height - 2);
    }
  }
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {number} left
 * @param {number} right
 * @param {number} tall
 * @param {string} colour
 */
function hatch(pen, left, right, tall, colour) {
  pen.save();
  pen.beginPath();
  pen.rect(left, MARGIN, Math.max(2, right - left), tall);
  pen.clip();
  pen.beginPath();
  for (let x = Math.max(0, left) - tall; x < right; x += 6) {
    pen.moveTo(x, MARGIN + tall);
    pen.lineTo(x + tall, MARGIN);
  }
  pen.strokeStyle = colour;
  pen.stroke();
  pen.restore();
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {number} x
 * @param {number} y
 * @param {Record<string, string>} colours
 */
function diamond(pen, x, y, colours) {
  const shape = new Path2D(`M${x - 5} ${y}l5 -5l5 5l-5 5z`);
  pen.fillStyle = colours.text;
  pen.strokeStyle = colours.panel;
  pen.fill(shape);
  pen.stroke(shape);
}
