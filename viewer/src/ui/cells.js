// The cells that the tables are made of.

import { withSwatch } from "#ui/colours.js";
import { element } from "#ui/dom.js";
import { fittedName } from "#ui/fit.js";
import { percentText, shiftText, weightText } from "#ui/format.js";

/**
 * @import { CallTree } from "#model/calls.js"
 * @import { Comparison } from "#model/comparison.js"
 * @import { Profile } from "#model/profile.js"
 */

/**
 * A weight, its share of a whole, and a bar of that length.
 * @param {number} weight
 * @param {number} whole
 * @param {Profile} profile
 */
export function costCell(weight, whole, profile) {
  const share = element("span", "share", percentText(weight, whole));
  share.style.setProperty("--share", percentText(weight, whole));
  const amount = element("span", "amount", weightText(weight, profile));
  return element("td", weight > 0 ? "cost" : "cost zero", amount, " ", share);
}

/**
 * Before, after, and the change.
 * @param {Comparison} comparison
 * @param {number} oldWeight
 * @param {number} newWeight
 */
export function changeCells(comparison, oldWeight, newWeight) {
  const shift = comparison.shift(oldWeight, newWeight);
  const direction = shift.growth > 0 ? "grew" : "shrank";
  return [
    ...sideTexts(comparison, oldWeight, newWeight).map((text) => element("td", "side", text)),
    element("td", shift.isSignificant ? `change ${direction}` : "change", shiftText(shift)),
  ];
}

/**
 * A weight in each profile, as whatever is being compared.
 * @param {Comparison} comparison
 * @param {number[]} weights
 */
export function sideTexts({ before, after, byShares }, ...weights) {
  return [before, after].map(({ total, profile }, side) =>
    byShares ? percentText(weights[side], total) : weightText(weights[side], profile),
  );
}

/**
 * @param {CallTree} tree
 * @param {number} func
 */
export function nameCell(tree, func) {
  const cell = withSwatch(element("td", "name", fittedName(tree.names[func])), tree.kinds[func]);
  cell.ariaLabel = tree.names[func];
  return cell;
}
