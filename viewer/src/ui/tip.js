// The tooltip.

import { cutMiddle } from "#model/shorten.js";
import { byId, element } from "#ui/dom.js";

const MAX_LINE_LETTERS = 1000;

/**
 * @param {string[]} lines
 * @param {{clientX: number, clientY: number}} at
 */
export function showTip(lines, at) {
  const tip = byId("tip");
  const texts = lines.map((line) => cutMiddle(line, ({ length }) => length <= MAX_LINE_LETTERS));
  tip.replaceChildren(...texts.map((text) => element("p", "", text)));
  tip.hidden = false;
  const below = at.clientY + 18;
  const fits = below + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(at.clientX + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${fits ? below : Math.max(0, at.clientY - tip.offsetHeight - 18)}px`;
}

export function hideTip() {
  byId("tip").hidden = true;
}
