// Shows which boxes match a search, on a layer above them. Restyling thousands of boxes for each key
// would make typing slow.

import { element } from "#ui/dom.js";

const SVG = "http://www.w3.org/2000/svg";

/**
 * @typedef {object} Highlight In pixels.
 * @property {number} left
 * @property {number} top
 * @property {number} width
 * @property {number} height
 * @property {string} label
 * @property {boolean} isChosen
 */

export class Highlights {
  #shape = document.createElementNS(SVG, "path");
  #picture = document.createElementNS(SVG, "svg");
  #layer = element("div", "highlights");

  /** @param {HTMLElement} boxes The element to cover. */
  constructor(boxes) {
    this.#picture.append(this.#shape);
    this.#layer.ariaHidden = "true";
    this.#layer.hidden = true;
    boxes.after(this.#layer);
  }

  /** @param {Highlight[] | undefined} matches Without a search, nothing is dimmed. */
  show(matches) {
    this.#layer.hidden = !matches;
    let outline = "";
    const labels = [];
    for (const { left, top, width, height, label, isChosen } of matches ?? []) {
      outline += `M${left} ${top}h${width}v${height}h${-width}z`;
      if (!label && !isChosen) continue;
      const item = element("div", isChosen ? "highlight chosen" : "highlight", label);
      item.style.cssText = `left:${left}px;top:${top}px;width:${width}px`;
      labels.push(item);
    }
    this.#shape.setAttribute("d", outline);
    this.#layer.replaceChildren(this.#picture, ...labels);
  }
}
