// Following a pointer while its button is down.

/** A pointer that moves less than this many pixels has clicked. */
const DRAG_PIXELS = 4;

/**
 * Once the pointer has moved sideways, reports where it is, and then where it was let go. That is
 * `undefined` if the browser has taken the gesture over. A drag is not also a click.
 * @param {PointerEvent} down
 * @param {(x: number) => void} onMove
 * @param {(x: number | undefined) => void} onEnd
 */
export function followDrag(down, onMove, onEnd) {
  if (down.button !== 0) return;
  const listening = new AbortController();
  let hasMoved = false;
  /** @param {PointerEvent} event */
  const follow = ({ type, clientX }) => {
    hasMoved ||= Math.abs(clientX - down.clientX) >= DRAG_PIXELS;
    if (type !== "pointermove") listening.abort();
    if (!hasMoved) return;
    if (type === "pointermove") return onMove(clientX);
    swallowClick();
    onEnd(type === "pointerup" ? clientX : undefined);
  };
  for (const type of /** @type {const} */ (["pointermove", "pointerup", "pointercancel"])) {
    addEventListener(type, follow, { signal: listening.signal });
  }
}

/** Stops the click that the browser may send for the press that has just ended. */
function swallowClick() {
  const listening = new AbortController();
  const options = { capture: true, signal: listening.signal };
  addEventListener("click", (event) => event.stopPropagation(), options);
  for (const type of ["click", "pointerdown", "keydown"]) {
    addEventListener(type, () => listening.abort(), options);
  }
}
