// What changed between two profiles, by the arithmetic of `softstep diff`.

/**
 * @import { Profile } from "#model/profile.js"
 * @import { Selection } from "#model/selection.js"
 */

/**
 * @typedef {object} Terms How the two profiles are compared.
 * @property {boolean} byShares Whether the page starts with shares.
 * @property {boolean} hasOneUnit Whether amounts can be compared at all.
 * @property {[number, number]} effectiveSamples How many independent samples each is worth.
 *
 * @typedef {object} Shift As fractions: of the earlier total, or for shares of each one's own.
 * @property {number} growth
 * @property {number} noise How far sampling alone could set the two apart.
 * @property {boolean} isSignificant
 *
 * @typedef {ReturnType<typeof compare>} Comparison
 */

/** Sampling alone raises a figure by this many standard errors in one comparison out of a hundred. */
const NOISE_IN_STANDARD_ERRORS = 2.33;
/** A smaller change is printed as zero. */
const LEAST_VISIBLE = 0.0005;

/**
 * The two profiles with one list of functions, so that a number means the same function in both.
 * @param {Profile} before
 * @param {Profile} after
 * @returns {[Profile, Profile]}
 */
export function withSharedFunctions(before, after) {
  const [names, kinds] = [[...after.names], [...after.kinds]];
  const idOfName = new Map(names.map((name, id) => [name, id]));
  const ids = before.names.map((name, old) => {
    if (idOfName.has(name)) return idOfName.get(name) ?? -1;
    kinds.push(before.kinds[old]);
    return names.push(name) - 1;
  });
  const calls = { ...before.calls, func: before.calls.func.map((old) => ids[old]) };
  return [
    { ...before, names, kinds, calls },
    { ...after, names, kinds },
  ];
}

/**
 * @param {Selection} before
 * @param {Selection} after
 * @param {Terms} terms
 * @param {boolean} byShares
 */
export function compare(before, after, terms, byShares) {
  // The page's filters keep the same part of the samples as of the weight.
  const [oldSamples, newSamples] = [before, after].map(
    ({ total, profile }, side) => (terms.effectiveSamples[side] * total) / profile.total,
  );
  const scale = after.total / before.total;

  /** @type {(oldShare: number, newShare: number) => [growth: number, variance: number]} */
  const ofAmounts = (oldShare, newShare) => [
    newShare * scale - oldShare,
    oldShare / oldSamples + (newShare * scale * scale) / newSamples,
  ];
  /** @type {typeof ofAmounts} */
  const ofShares = (oldShare, newShare) => {
    const pooled = (oldShare * oldSamples + newShare * newSamples) / (oldSamples + newSamples);
    const spread = Math.max(0, pooled * (1 - pooled));
    return [newShare - oldShare, spread * (1 / oldSamples + 1 / newSamples)];
  };
  /** @type {(oldWeight: number, newWeight: number) => Shift} */
  const shift = (oldWeight, newWeight) => {
    const [oldShare, newShare] = [oldWeight / before.total, newWeight / after.total];
    const [growth, variance] = (byShares ? ofShares : ofAmounts)(oldShare, newShare);
    const noise = NOISE_IN_STANDARD_ERRORS * Math.sqrt(variance);
    const size = Math.abs(growth);
    return { growth, noise, isSignificant: size > noise && size >= LEAST_VISIBLE };
  };
  /** What an earlier weight is multiplied by, to stand beside a later one. */
  const oldScale = byShares ? scale : 1;
  return { before, after, byShares, oldScale, shift };
}
