// Fits text to the room that it has, by shortening it in the middle.

import { cutMiddle, shortenName } from "#model/shorten.js";
import { element } from "#ui/dom.js";

/** @import { Fits } from "#model/shorten.js" */
/** @typedef {(text: string, fits: Fits) => string} Shortener */

const pen = document.createElement("canvas").getContext("2d");
/** @type {Map<string, Map<string, number>>} */
const letterWidthsByFont = new Map();
/** @type {WeakMap<Element, {text: string, shorten: Shortener}>} */
const wholeTexts = new WeakMap();

/**
 * A function that tells whether a text, in an element's font, fits in so many pixels. It adds up
 * letters, which is much faster than measuring each text.
 * @param {Element} target
 * @returns {(pixels: number) => Fits}
 */
export function fitsInFontOf(target) {
  const { fontWeight, fontSize, fontFamily } = getComputedStyle(target);
  const font = `${fontWeight} ${fontSize} ${fontFamily}`;
  const widths = letterWidthsByFont.get(font) ?? new Map();
  letterWidthsByFont.set(font, widths);
  /** @param {string} letter */
  const measure = (letter) => {
    if (!pen) return 0;
    pen.font = font;
    // The page's digits are all of one width.
    const { width } = pen.measureText(letter.replace(/\d/, "0"));
    widths.set(letter, width);
    return width;
  };
  return (pixels) => (text) => {
    let room = pixels - 1;
    for (const letter of text) {
      room -= widths.get(letter) ?? measure(letter);
      if (room < 0) return false;
    }
    return true;
  };
}

const fitter = new ResizeObserver((entries) => {
  // All styles are read before any text changes, so that the page is laid out only once more.
  const jobs = entries.map(({ target, contentRect: { width } }) => {
    if (!target.isConnected) fitter.unobserve(target);
    return { target, fits: width > 0 ? fitsInFontOf(target)(width) : undefined };
  });
  for (const { target, fits } of jobs) {
    const whole = wholeTexts.get(target);
    const text = fits && whole?.shorten(whole.text, fits);
    if (text && text !== target.textContent) target.textContent = text;
  }
});

/**
 * @param {string} text
 * @param {Shortener} shorten
 */
function fitted(text, shorten) {
  const span = element("span", "fit", text);
  wholeTexts.set(span, { text, shorten });
  fitter.observe(span);
  return span;
}

/**
 * An element that fills the rest of a flex row with as much of a function's name as fits.
 * @param {string} name
 */
export function fittedName(name) {
  return Object.assign(fitted(name, shortenName), { title: name });
}

/**
 * The same for a command, a path or a sentence. Showing the whole text is left to the caller.
 * @param {string} text
 */
export function fittedText(text) {
  return fitted(text, cutMiddle);
}
