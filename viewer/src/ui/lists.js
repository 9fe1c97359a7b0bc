// What all lists and tables share: one tab stop, the arrow keys, and choosing an item.

import { reveal } from "#ui/dom.js";

/**
 * Replaces a list's items, and keeps the focus in it. An item that stays is not laid out again.
 * @param {HTMLElement} list
 * @param {HTMLElement[]} items
 * @param {HTMLElement | undefined} current The tab stop, if not the first item.
 */
export function fillList(list, items, current) {
  const hadFocus = list.contains(document.activeElement);
  const wanted = new Set(/** @type {Node[]} */ (items));
  for (const old of [...list.childNodes]) if (!wanted.has(old)) old.remove();
  let next = list.firstChild;
  for (const item of items) {
    item.tabIndex = -1;
    if (item === next) next = item.nextSibling;
    else list.insertBefore(item, next);
  }
  const stop = current ?? items[0];
  if (stop) stop.tabIndex = 0;
  if (hadFocus) stop?.focus({ preventScroll: true });
}

/** @param {HTMLElement} item */
export function makeTabStop(item) {
  item.parentElement?.querySelector('[tabindex="0"]')?.setAttribute("tabindex", "-1");
  item.tabIndex = 0;
}

/**
 * Moves the focus, and the tab stop with it, within a list.
 * @param {Element | null | undefined} item
 */
export function focusItem(item) {
  if (!(item instanceof HTMLElement)) return;
  makeTabStop(item);
  item.focus();
}

/**
 * Scrolls to an item, and lets the keyboard go on from there unless it is in the list already.
 * @param {HTMLElement | undefined} item
 * @param {HTMLElement} port
 */
export function revealItem(item, port) {
  reveal(item, port);
  if (item && !port.contains(document.activeElement)) makeTabStop(item);
}

/**
 * Calls `act` for a click, but not for the second of a double click. The first has usually put
 * something else under the pointer.
 * @param {HTMLElement} target
 * @param {(event: MouseEvent) => void} act
 */
export function onSingleClick(target, act) {
  target.addEventListener("click", (event) => {
    if (event.detail <= 1) act(event);
  });
}

/**
 * Gives an item of a vertical list its keys, and calls `choose` for a click or `Enter`.
 * @template {HTMLElement} T
 * @param {T} item
 * @param {(event: MouseEvent | KeyboardEvent) => void} choose
 */
export function listItem(item, choose) {
  onSingleClick(item, choose);
  item.addEventListener("keydown", (event) => {
    if (event.key === "ArrowDown") focusItem(item.nextElementSibling);
    else if (event.key === "ArrowUp") focusItem(item.previousElementSibling);
    else if (event.key === "Home") focusItem(item.parentElement?.firstElementChild);
    else if (event.key === "End") focusItem(item.parentElement?.lastElementChild);
    else if (event.key === "Enter" || event.key === " ") choose(event);
    else return;
    event.preventDefault();
  });
  return item;
}
