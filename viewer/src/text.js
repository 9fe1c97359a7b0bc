// Putting text on the page. Names reach it only as text nodes, never as markup.

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * Gives each kind of function or state that the theme has no colour for a hue, by its name.
 * @param {string[]} words
 */
export function addMissingColours(words) {
  const root = document.documentElement;
  const theme = getComputedStyle(root);
  for (const word of [...new Set(words)].filter((word) => !theme.getPropertyValue(`--${word}`))) {
    const hue = [...word].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 360, 0);
    root.style.setProperty(`--${word}`, `light-dark(hsl(${hue} 70% 78%), hsl(${hue} 50% 34%))`);
  }
}

/**
 * Puts a dot before an element, in the colour of a kind of function or of a state.
 * @template {HTMLElement} T
 * @param {T} target
 * @param {string} word
 */
export function withSwatch(target, word) {
  target.classList.add("swatch");
  target.style.setProperty("--colour", `var(--${word})`);
  return target;
}

/** @type {Record<string, string>} */
const TITLES = { jit: "JIT", queued: "Waiting for a CPU", "interpreter-lock": "Interpreter lock" };

/** @param {string} word */
export function titleOf(word) {
  return TITLES[word] ?? word[0].toUpperCase() + word.slice(1);
}

/** @param {number} ms */
export function timeText(ms) {
  if (ms >= 100_000) return `${Math.round(ms / 1000).toLocaleString("en")} s`;
  if (ms >= 999.5) return `${(ms / 1000).toFixed(2)} s`;
  return `${ms.toFixed(ms >= 99.95 || ms === 0 ? 0 : 1)} ms`;
}

let weightUnit = "nanoseconds";

/** @param {string} unit */
export function setWeightUnit(unit) {
  weightUnit = unit;
}

/**
 * A sum of samples, in the profile's own unit.
 * @param {number} weight
 */
export function weightText(weight) {
  if (weightUnit === "nanoseconds") return timeText(weight);
  if (weightUnit === "samples") {
    return `${weight.toLocaleString("en")} ${weight === 1 ? "sample" : "samples"}`;
  }
  const count = Math.round(weight * 1e6).toLocaleString("en");
  if (weightUnit === "count") return count;
  return `${count} ${weightUnit === "bytes" ? "B" : weightUnit}`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percentText(part, whole) {
  return `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
}

/**
 * Replaces a list, in which one item is a tab stop, and keeps the focus in it.
 * @param {HTMLElement} list
 * @param {HTMLElement[]} items
 * @param {HTMLElement | undefined} current
 */
export function fillList(list, items, current) {
  const hadFocus = list.contains(document.activeElement);
  const fragment = new DocumentFragment();
  for (const item of items) {
    item.tabIndex = -1;
    fragment.append(item);
  }
  list.replaceChildren(fragment);
  const stop = current ?? items[0];
  if (stop) stop.tabIndex = 0;
  if (hadFocus) stop?.focus({ preventScroll: true });
}

/**
 * Moves the focus, and the tab stop with it, within a list.
 * @param {Element | null | undefined} item
 */
export function focusItem(item) {
  if (!(item instanceof HTMLElement)) return;
  item.parentElement?.querySelector('[tabindex="0"]')?.setAttribute("tabindex", "-1");
  item.tabIndex = 0;
  item.focus();
}

/**
 * Handles the keys that all vertical lists share.
 * @param {KeyboardEvent} event
 * @param {HTMLElement} item
 * @param {() => void} choose
 */
export function listKeys(event, item, choose) {
  if (event.key === "ArrowDown") focusItem(item.nextElementSibling);
  else if (event.key === "ArrowUp") focusItem(item.previousElementSibling);
  else if (event.key === "Home") focusItem(item.parentElement?.firstElementChild);
  else if (event.key === "End") focusItem(item.parentElement?.lastElementChild);
  else if (event.key === "Enter" || event.key === " ") choose();
  else return;
  event.preventDefault();
}

/**
 * @param {string[]} lines
 * @param {{clientX: number, clientY: number}} at
 */
export function showTip(lines, at) {
  const tip = byId("tip");
  tip.replaceChildren(...lines.map((line) => element("p", "", line.slice(0, 1000))));
  tip.hidden = false;
  const below = at.clientY + 18;
  const fits = below + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(at.clientX + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${fits ? below : at.clientY - tip.offsetHeight - 18}px`;
}

export function hideTip() {
  byId("tip").hidden = true;
}
