// Finds the functions that a search names, and where they are in the tree.

/** @import { Selection } from "#model/selection.js" */

/**
 * @typedef {object} Search
 * @property {string} text
 * @property {boolean[]} [matches] For each function. An empty or faulty search has none.
 * @property {string} [fault] What is wrong with the regular expression.
 */

const SPECIAL = /[\\^$.*+?()[\]{}|]/g;

/**
 * Finds the names that hold the text, in any case, or that match it as a /regular expression/.
 * @param {string[]} names
 * @param {string} text
 * @returns {Search}
 */
export function searchNames(names, text) {
  if (!text) return { text };
  const source = /^\/(.+)\/$/.exec(text)?.[1] ?? text.replace(SPECIAL, "\\$&");
  try {
    const pattern = new RegExp(source, "i");
    return { text, matches: names.map((name) => pattern.test(name)) };
  } catch (error) {
    // Some browsers repeat the pattern before they give the reason.
    return { text, fault: String(error).split(": ").at(-1)?.toLowerCase() };
  }
}

/**
 * Whether a text that was taken literally looks as if it was meant for a pattern.
 * @param {string} text
 */
export function resemblesPattern(text) {
  return !/^\/.+\/$/.test(text) && /^\/|[\\^*+?[|]|\$$/.test(text);
}

/**
 * The weight of the stacks that hold any function that matches.
 * @param {Selection} selection
 * @param {boolean[]} matches
 */
export function matchedWeight({ tree: { parent, func }, callTotal }, matches) {
  const isUnderMatch = new Uint8Array(parent.length);
  let sum = 0;
  for (let call = 0; call < parent.length; call++) {
    if (parent[call] >= 0 && isUnderMatch[parent[call]]) isUnderMatch[call] = 1;
    else if (matches[func[call]]) {
      isUnderMatch[call] = 1;
      sum += callTotal[call];
    }
  }
  return sum;
}

/**
 * The functions from the root to the heaviest call of any that is wanted, or none if there is no
 * such call. An inverted path starts where most of that call's weight was spent.
 * @param {Selection} selection
 * @param {(func: number) => boolean} isWanted
 * @param {boolean} inverted
 */
export function heaviestPath({ tree, callSelf, callTotal, funcSelf }, isWanted, inverted) {
  let best = -1;
  for (let call = 0, most = 0; call < callTotal.length; call++) {
    if (callTotal[call] > most && isWanted(tree.func[call])) [best, most] = [call, callTotal[call]];
  }
  if (best < 0) return [];
  if (inverted && funcSelf[tree.func[best]] > 0) return [tree.func[best]];
  const path = [];
  for (let call = best; call >= 0; ) {
    path.push(tree.func[call]);
    if (!inverted) call = tree.parent[call];
    else call = callSelf[call] > 0 ? -1 : heaviestChild(tree, callTotal, call);
  }
  return path.reverse();
}

/**
 * @param {Selection["tree"]} tree
 * @param {Float64Array} callTotal
 * @param {number} call
 */
function heaviestChild({ firstChild, nextSibling }, callTotal, call) {
  let best = firstChild[call];
  for (let child = best; child >= 0; child = nextSibling[child]) {
    if (callTotal[child] > callTotal[best]) best = child;
  }
  return best;
}
