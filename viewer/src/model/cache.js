// Doing work only when it is needed, and not again.

/**
 * A function that computes its result on the first call.
 * @template T
 * @param {() => T} compute
 * @returns {() => T}
 */
export function lazy(compute) {
  /** @type {{value: T} | undefined} */
  let known;
  return () => {
    known ??= { value: compute() };
    return known.value;
  };
}

/**
 * Arrays are compared by their items, and anything else by identity.
 * @param {unknown} a
 * @param {unknown} b
 * @returns {boolean}
 */
export function isSame(a, b) {
  if (a === b) return true;
  if (!Array.isArray(a) || !Array.isArray(b)) return false;
  return a.length === b.length && a.every((item, index) => isSame(item, b[index]));
}

/** A function that tells whether its arguments differ from those of its last call. */
export function changeDetector() {
  /** @type {unknown[] | undefined} */
  let last;
  /** @param {unknown[]} inputs */
  return (...inputs) => {
    const hasChanged = !isSame(last, inputs);
    last = inputs;
    return hasChanged;
  };
}

/**
 * A function that computes its result again only when its arguments change.
 * @template {unknown[]} Inputs
 * @template T
 * @param {(...inputs: Inputs) => T} compute
 * @returns {(...inputs: Inputs) => T}
 */
export function keepingLast(compute) {
  const hasChanged = changeDetector();
  /** @type {T} */
  let value;
  return (...inputs) => {
    if (hasChanged(...inputs)) value = compute(...inputs);
    return value;
  };
}
