// Making and finding elements. Users' text reaches the page only as text nodes, never as markup.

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
 * @param {string} className
 * @param {string} text
 * @param {() => void} act
 */
export function button(className, text, act) {
  const made = element("button", className, text);
  made.addEventListener("click", act);
  return made;
}

/**
 * @param {Element} item
 * @param {Element} port The element that scrolls it.
 */
export function isInView(item, port) {
  const { top, bottom } = item.getBoundingClientRect();
  const seen = viewOf(port);
  return top >= seen.top && bottom <= seen.bottom;
}

/**
 * Scrolls an item to the middle of its port, unless it is in view. Unlike `scrollIntoView` this
 * leaves the page where it is, so the search box stays on a narrow screen.
 * @param {Element | null | undefined} item
 * @param {Element} port
 */
export function reveal(item, port) {
  if (!item || isInView(item, port)) return;
  const seen = viewOf(port);
  port.scrollTop += item.getBoundingClientRect().top - (seen.top + seen.bottom) / 2;
}

/**
 * The part of a port that its sticky heading does not cover.
 * @param {Element} port
 */
function viewOf(port) {
  const { top, bottom } = port.getBoundingClientRect();
  return { top: top + (Number.parseFloat(getComputedStyle(port).scrollPaddingTop) || 0), bottom };
}
