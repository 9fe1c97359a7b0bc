// The flame graph. Of two profiles, it is coloured by what changed.

import { changeDetector } from "#model/cache.js";
import { isCode } from "#model/calls.js";
import { isGroup, layOutGraph, zoomTo } from "#model/graph-layout.js";
import { pathInScene } from "#model/scene.js";
import { BoxList, palenessOf, revealBox } from "#ui/boxes.js";
import { sideTexts } from "#ui/cells.js";
import { byId } from "#ui/dom.js";
import { countText, percentText, shiftText, weightText } from "#ui/format.js";

/**
 * @import { Comparison } from "#model/comparison.js"
 * @import { Frame } from "#model/frames.js"
 * @import { GraphBox } from "#model/graph-layout.js"
 * @import { Scene } from "#model/scene.js"
 * @import { Store } from "#state/store.js"
 * @import { Box } from "#ui/boxes.js"
 */

/** Of the callers above the frame that is zoomed to. */
const CALLER_PALENESS = 0.55;
/** Of a frame whose change is only just beyond noise. */
const SLIGHT_CHANGE_PALENESS = 0.7;

export class FlameGraph {
  port = byId("graph");
  #store;
  #boxes = new BoxList(byId("flame"), "Flame graph");
  #isNewPlace = changeDetector();
  #isNewLayout = changeDetector();

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
  }

  /** @param {Scene} scene */
  show(scene) {
    const { root, view } = scene;
    if (this.#isNewLayout(root, view.zoom, view.sideWidth, innerWidth)) {
      const pixels = Math.max(100, byId("flame").clientWidth);
      const { boxes, zoomed } = layOutGraph(root, view.zoom, pixels);
      const drawn = boxes.map((box) => this.#box(scene, box));
      this.#boxes.fill(drawn, pixels, drawn[boxes.indexOf(zoomed)]);
    }
    if (this.#isNewPlace(root, view.zoom)) this.port.scrollTop = 0;
    this.#boxes.mark(scene);
  }

  /** @param {(func: number) => boolean} isWanted */
  reveal(isWanted) {
    revealBox([this.#boxes], this.port, isWanted);
  }

  /**
   * The present zoom if it draws a function, and otherwise one that does.
   * @param {Scene} scene
   * @param {number} func
   */
  zoomThatShows(scene, func) {
    /** @param {number} other */
    const isWanted = (other) => other === func;
    return this.#boxes.find(isWanted).length > 0 ? scene.view.zoom : pathInScene(scene, isWanted);
  }

  /**
   * @param {Scene} scene
   * @param {GraphBox} box
   * @returns {Box}
   */
  #box(scene, box) {
    const { func, frame, left, width, row } = box;
    const kind = scene.selection.tree.kinds[func] ?? "program";
    const paint = scene.comparison
      ? changePaint(scene.comparison, frame)
      : { colour: kind, paleness: palenessOf(Math.max(-1, func)) };
    return {
      func,
      left,
      width,
      row,
      lines: [nameOf(scene, frame), ...figuresOf(scene, frame)],
      colour: paint.colour,
      isHatched: isGroup(func),
      paleness: Math.max(paint.paleness, box.isAbove ? CALLER_PALENESS : 0),
      choose: () => {
        // Zooming to a group that already fills the graph would show nothing more.
        if (isGroup(func) && width > 0.999 && box.parent?.isAbove === false) return;
        this.#store.update({ zoom: zoomTo(box), func: isCode(kind) ? [func] : [], line: [] });
      },
    };
  }
}

/**
 * @param {Scene} scene
 * @param {Frame} frame
 */
function nameOf({ selection }, frame) {
  if (!isGroup(frame.func)) return selection.tree.names[frame.func] ?? "all";
  const { length } = frame.open();
  return `${countText(length, "function")}${length > 1 ? ", each" : ""} too narrow to draw`;
}

/**
 * @param {Scene} scene
 * @param {Frame} frame
 */
function figuresOf({ selection: { profile, total }, comparison }, frame) {
  if (comparison) {
    const [before, after] = sideTexts(comparison, frame.oldTotal, frame.total);
    return [`${before} → ${after}, ${shiftText(comparison.shift(frame.oldTotal, frame.total))}`];
  }
  /** @param {number} weight */
  const cost = (weight) => `${weightText(weight, profile)}, ${percentText(weight, total)}`;
  return frame.self > 0 ? [cost(frame.total), `Self: ${cost(frame.self)}`] : [cost(frame.total)];
}

/**
 * The colour is strongest for a frame that is in only one of the profiles.
 * @param {Comparison} comparison
 * @param {Frame} frame
 */
function changePaint({ shift, oldScale }, { oldTotal, total }) {
  const { growth, isSignificant } = shift(oldTotal, total);
  if (!isSignificant) return { colour: "marker", paleness: 0 };
  const [less, more] = [oldTotal * oldScale, total].sort((a, b) => a - b);
  return {
    colour: growth > 0 ? "grew" : "shrank",
    paleness: (SLIGHT_CHANGE_PALENESS * less) / more,
  };
}
