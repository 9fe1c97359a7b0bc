// The call tree, as `--frames` leaves it. A node always follows its parent.

/** @import { Profile } from "#model/profile.js" */
/** @typedef {ReturnType<typeof callTree>} CallTree */

/** @param {string} kind */
export function isCode(kind) {
  return kind !== "program" && kind !== "marker";
}

/** @param {string} kind */
export function isRuntime(kind) {
  return isCode(kind) && kind !== "native" && kind !== "unnamed";
}

/**
 * @param {Profile} profile
 * @param {string} frames
 */
export function callTree(profile, frames) {
  const names = [...profile.names, `[no ${frames} frames]`];
  const kinds = [...profile.kinds, "marker"];
  const hidden = kinds.map(
    (kind) => frames !== "all" && isCode(kind) && isRuntime(kind) !== (frames === "runtime"),
  );
  const { parent, func, leafOf } =
    frames === "all"
      ? { ...profile.calls, leafOf: profile.sites.call }
      : withoutHidden(profile, hidden, kinds);
  const { firstChild, nextSibling, firstRoot } = linkChildren(parent);

  // Only the outermost call of a function counts towards its total, so recursion counts once.
  const outermost = new Uint8Array(parent.length);
  const depthIn = new Int32Array(names.length);
  for (let call = firstRoot; call >= 0; ) {
    outermost[call] = depthIn[func[call]]++ === 0 ? 1 : 0;
    let next = firstChild[call];
    for (; next < 0 && call >= 0; call = parent[call]) {
      depthIn[func[call]]--;
      next = nextSibling[call];
    }
    call = next;
  }
  return { names, kinds, parent, func, leafOf, firstChild, nextSibling, firstRoot, outermost };
}

/** @param {Int32Array} parent */
function linkChildren(parent) {
  const firstChild = new Int32Array(parent.length).fill(-1);
  const nextSibling = new Int32Array(parent.length);
  let firstRoot = -1;
  for (let call = parent.length - 1; call >= 0; call--) {
    const above = parent[call];
    nextSibling[call] = above < 0 ? firstRoot : firstChild[above];
    if (above < 0) firstRoot = call;
    else firstChild[above] = call;
  }
  return { firstChild, nextSibling, firstRoot };
}

/**
 * A smaller tree, and for each site the call that gets its samples. A stack with no code left ends
 * in the last function, which says so.
 * @param {Profile} profile
 * @param {boolean[]} hidden
 * @param {string[]} kinds
 */
function withoutHidden({ calls, sites }, hidden, kinds) {
  /** @type {number[]} */
  const parents = [];
  /** @type {number[]} */
  const funcs = [];
  /** @type {Map<number, number>} */
  const known = new Map();
  /** @type {(parent: number, func: number) => number} */
  const child = (parent, func) => {
    const key = (parent + 1) * kinds.length + func;
    let call = known.get(key);
    if (call === undefined) {
      call = parents.push(parent) - 1;
      funcs.push(func);
      known.set(key, call);
    }
    return call;
  };

  const kept = new Int32Array(calls.func.length);
  const hasCode = new Uint8Array(kept.length);
  const leaves = calls.func.map((func, old) => {
    const above = calls.parent[old] < 0 ? -1 : kept[calls.parent[old]];
    kept[old] = hidden[func] ? above : child(above, func);
    hasCode[old] = hasCode[calls.parent[old]] || (!hidden[func] && isCode(kinds[func])) ? 1 : 0;
    return hasCode[old] ? kept[old] : child(kept[old], kinds.length - 1);
  });
  const leafOf = sites.call.map((old) => leaves[old]);
  return { parent: Int32Array.from(parents), func: Int32Array.from(funcs), leafOf };
}
