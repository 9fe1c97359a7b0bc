// Lays out the flame graph. Only frames that are wide enough to see are opened.

import { groupOf } from "#model/frames.js";

/** @import { Frame } from "#model/frames.js" */

/**
 * @typedef {object} GraphBox
 * @property {Frame} frame
 * @property {number} func Below -1 for a group of siblings that are too narrow to draw.
 * @property {GraphBox | undefined} parent
 * @property {number} left From 0 to 1, like `width`.
 * @property {number} width
 * @property {number} row
 * @property {boolean} isAbove Whether it is a caller of the frame that is zoomed to.
 */

const NARROWEST_PIXELS = 2;
const NARROWEST_GROUP_PIXELS = 6;
/** A graph with more boxes than this leaves out the narrowest. */
const MAX_BOXES = 6000;
/** How many of a zoomed frame's callers are drawn, beside the root. */
const ROWS_ABOVE = 3;

/** @param {number} func */
export function isGroup(func) {
  return func < -1;
}

/**
 * A frame's children from the one at `first` on. The group's number says which they are, so a zoom
 * can pass through it as through a function.
 * @param {Frame} frame
 * @param {number} first
 */
function childrenFrom(frame, first) {
  return groupOf(-2 - first, frame.open().slice(first));
}

/**
 * The boxes from the root to the frame that is zoomed to. A zoom that the filters have emptied
 * stops at the last frame that is left.
 * @param {Frame} root
 * @param {number[]} zoom
 */
function zoomPath(root, zoom) {
  /** @type {GraphBox[]} */
  const path = [];
  /** @type {Frame | undefined} */
  let frame = root;
  while (frame && (frame === root || frame.size > 0)) {
    const parent = path.at(-1);
    if (parent) parent.isAbove = true;
    path.push({ frame, func: frame.func, parent, left: 0, width: 1, row: 0, isAbove: false });
    const step = zoom[path.length - 1];
    if (step === undefined) break;
    frame = isGroup(step)
      ? childrenFrom(frame, -2 - step)
      : frame.open().find(({ func }) => func === step);
  }
  return path;
}

/**
 * The boxes, each before its children, and the one that fills the width.
 * @param {Frame} root
 * @param {number[]} zoom
 * @param {number} pixels
 */
export function layOutGraph(root, zoom, pixels) {
  const path = zoomPath(root, zoom);
  const shown = path.filter((_, depth) => depth === 0 || depth >= path.length - 1 - ROWS_ABOVE);
  shown.forEach((box, row) => {
    box.row = row;
  });
  const zoomed = path[path.length - 1];
  const sizePerPixel = zoomed.frame.size / pixels;

  for (let narrowest = NARROWEST_PIXELS; ; narrowest *= 2) {
    const boxes = shown.slice(0, -1);
    const pending = [zoomed];
    for (let parent = pending.pop(); parent; parent = pending.pop()) {
      if (boxes.push(parent) > MAX_BOXES) break;
      if (isGroup(parent.func) && parent !== zoomed) continue;
      const frames = parent.frame.open().filter(({ size }) => size >= narrowest * sizePerPixel);
      const rest = childrenFrom(parent.frame, frames.length);
      if (rest.size >= Math.max(narrowest, NARROWEST_GROUP_PIXELS) * sizePerPixel)
        frames.push(rest);
      let { left } = parent;
      const row = parent.row + 1;
      const children = frames.map((frame) => {
        const width = frame.size / zoomed.frame.size;
        left += width;
        return { frame, func: frame.func, parent, left: left - width, width, row, isAbove: false };
      });
      pending.push(...children.reverse());
    }
    if (boxes.length <= MAX_BOXES || narrowest > pixels / 4) return { boxes, zoomed };
  }
}

/**
 * The zoom that makes a box fill the graph.
 * @param {GraphBox} box
 */
export function zoomTo(box) {
  const path = [];
  for (let at = box; at.parent; at = at.parent) path.push(at.func);
  return path.reverse();
}
