// Numbers and words, as the page prints them.

/** @import { Shift } from "#model/comparison.js" */

/** @type {Record<string, string>} */
const TITLES = {
  javascript: "JavaScript",
  jit: "JIT",
  php: "PHP",
  queued: "Waiting for a CPU",
  "interpreter-lock": "Interpreter lock",
};
const GROUPED = new Intl.NumberFormat("en");

/** @param {string} word A state, or a kind of function. */
export function titleOf(word) {
  return TITLES[word] ?? word[0].toUpperCase() + word.slice(1);
}

/**
 * @param {number} count
 * @param {string} noun Its plural must end in "s".
 */
export function countText(count, noun) {
  return `${GROUPED.format(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} ms */
export function timeText(ms) {
  if (ms >= 100_000) return `${GROUPED.format(Math.round(ms / 1000))} s`;
  if (ms >= 999.5) return `${(ms / 1000).toFixed(2)} s`;
  return `${ms.toFixed(ms >= 99.95 || ms === 0 ? 0 : 1)} ms`;
}

/**
 * Both ends of a range, with as many digits as it takes to tell them apart.
 * @param {number} from
 * @param {number} to
 */
export function rangeText(from, to) {
  if (to < 1000 || to - from >= to / 10) return `${timeText(from)} – ${timeText(to)}`;
  const digits = Math.min(6, Math.max(2, Math.ceil(4 - Math.log10(to - from))));
  return [from, to].map((ms) => `${(ms / 1000).toFixed(digits)} s`).join(" – ");
}

/**
 * A sum of samples, in its profile's unit.
 * @param {number} weight
 * @param {{unit: string}} profile
 */
export function weightText(weight, { unit }) {
  if (unit === "nanoseconds") return timeText(weight);
  if (unit === "samples") return countText(weight, "sample");
  if (unit === "bytes") return sizeText(weight * 1e6);
  const count = GROUPED.format(Math.round(weight * 1e6));
  return unit === "count" ? count : `${count} ${unit}`;
}

/** @param {number} bytes */
export function sizeText(bytes) {
  if (bytes < 1023.5) return `${Math.round(bytes)} B`;
  let [size, prefix] = [bytes / 1024, 0];
  for (; size >= 1023.95; prefix++) size /= 1024;
  return `${size.toFixed(1)} ${"KMGTPE"[prefix]}iB`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percentText(part, whole) {
  return `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
}

/**
 * A change, with `*` if it is beyond sampling noise.
 * @param {Shift} shift
 */
export function shiftText({ growth, isSignificant }) {
  const size = percentText(Math.abs(growth), 1);
  return size === "0.0%" ? size : `${growth < 0 ? "−" : "+"}${size}${isSignificant ? "*" : ""}`;
}
