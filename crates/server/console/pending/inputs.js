// Fields for the values that a person gives.

import { isObject, parseJson } from '../api/json.js';
import { button } from '../ui/action.js';
import { el } from '../ui/dom.js';
import { plain } from '../ui/format.js';

/**
 * @import {Schema} from '../api/types.js'
 * @typedef {{element: HTMLElement, read: () => unknown}} Input `read` throws if what was typed is no such value.
 */

/** @param {string} label @param {string} initial @param {string} placeholder */
export function textInput(label, initial = '', placeholder = '') {
  const field = el('textarea', '');
  field.rows = 1;
  field.value = initial;
  field.placeholder = placeholder;
  // A text area turns CRLF into LF, which must not count as an edit.
  const shown = field.value;
  const ending = /\r\n/.test(initial) && !/(?<!\r)\n/.test(initial) ? '\r\n' : '\n';
  const read = () => (field.value === shown ? initial : field.value.replaceAll('\n', ending));
  return { element: el('label', 'field', el('span', '', label), field), read };
}

/** @param {string} label @param {unknown} [initial] @param {string} placeholder @returns {Input} */
function jsonInput(label, initial, placeholder = 'JSON') {
  const input = textInput(label, JSON.stringify(initial, null, 2), placeholder);
  input.element.classList.add('json');
  function read() {
    try {
      return parseJson(input.read());
    } catch {
      throw new Error(`“${label}” is not valid JSON, such as 12, true, "text" or {"a": 1}`);
    }
  }
  return { element: input.element, read };
}

/** A field for a value that must fit `schema`. The server checks that it does. @param {string} label @param {Schema} [schema] @returns {Input} */
export function valueInput(label, schema) {
  if (schema?.type === 'string') return textInput(label);
  if (schema?.type === 'integer') return jsonInput(label, undefined, 'A whole number');
  if (schema?.type === 'number') return jsonInput(label, undefined, 'A number');
  const { element, read } = jsonInput(label);
  const shape = schema && el('details', 'folded', el('summary', '', 'Schema'), el('pre', '', plain(schema, 2)));
  return { element: el('div', '', element, shape), read };
}

/** A field for each argument, with a way to edit them all as JSON, so as to add or remove one. @param {unknown} given @returns {Input} */
export function argumentsInput(given) {
  if (!isObject(given)) return jsonInput('Arguments', given);
  const inputs = Object.entries(given).map(([name, value]) => {
    return { name, input: typeof value === 'string' ? textInput(plain(name), value) : jsonInput(plain(name), value) };
  });
  /** @type {Input['read']} */
  let read = () => Object.fromEntries(inputs.map(({ name, input }) => [name, input.read()]));
  const asJson = button('Edit as JSON', 'quiet small', () => {
    const whole = jsonInput('Arguments', read());
    read = whole.read;
    element.replaceChildren(whole.element);
    element.querySelector('textarea')?.focus();
  });
  const element = el('div', 'stack json', ...inputs.map(({ input }) => input.element), asJson);
  return { element, read: () => read() };
}
