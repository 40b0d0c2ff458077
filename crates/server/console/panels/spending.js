// Adding up tokens and money. What is not known is said to be so, and never counted as nothing.

import { counted } from '../ui/format.js';

/**
 * @import {Usage} from '../api/types.js'
 * @typedef {{usage: Usage | null, cost_usd: number | null, estimated?: boolean, isPartial?: boolean}} Charge
 *   A model call, or all those of a delegated agent. `isPartial` says that its cost leaves some out.
 */

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** @param {Charge[]} charges */
function tokens(charges) {
  const known = charges.flatMap((charge) => charge.usage ?? []);
  if (known.length === 0) return 'tokens unknown';
  const input = sum(known.map((usage) => usage.input)).toLocaleString();
  const output = sum(known.map((usage) => usage.output)).toLocaleString();
  const hedge = charges.some((charge) => charge.estimated) ? 'about ' : known.length < charges.length ? 'over ' : '';
  return `${hedge}${input} in · ${output} out`;
}

/** @param {Charge[]} charges */
function cost(charges) {
  const known = sum(charges.map((charge) => charge.cost_usd ?? 0));
  const unknown = charges.filter((charge) => charge.cost_usd === null || charge.isPartial).length;
  if (unknown > 0 && known === 0) return 'cost unknown';
  const dollars = known > 0 && known < 0.0001 ? 'under $0.0001' : `$${known.toFixed(4)}`;
  const figure = charges.some((charge) => charge.estimated) ? `about ${dollars}` : dollars;
  return unknown > 0 ? `${figure} + ${counted(unknown, 'call')} of unknown cost` : figure;
}

/** @param {Charge[]} charges */
export const spending = (charges) => (charges.length > 0 ? `${tokens(charges)} · ${cost(charges)}` : '');
