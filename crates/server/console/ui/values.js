// Showing arguments and diffs exactly as they are.

import { isObject } from '../api/json.js';
import { el } from './dom.js';
import { plain, visible } from './format.js';

/** @type {Record<string, string>} */
const DIFF_LINES = { '+': 'added', '-': 'removed', '@': 'hunk' };

/** An object as a list of its fields, and anything else as it is. @param {unknown} value */
export function fields(value) {
  if (!isObject(value)) return el('pre', '', plain(value, 2));
  const list = el('dl', 'fields');
  for (const [name, field] of Object.entries(value))
    list.append(el('dt', '', plain(name)), el('dd', '', plain(field, 2)));
  return list;
}

/** @param {string} text */
export const isDiff = (text) => /^--- .*\n\+\+\+ .*\n@@ /.test(text);

/** @param {string} unified */
export function diff(unified) {
  const element = el('pre', 'diff');
  const hunks = unified.replace(/^--- .*\n\+\+\+ .*\n/, '').replace(/\n$/, '');
  for (const line of hunks.split(/\r?\n/)) element.append(el('span', DIFF_LINES[line[0]] ?? '', visible(line)));
  return element;
}
