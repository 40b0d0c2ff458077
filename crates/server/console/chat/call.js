// One tool call, from its request through its steps to its result.

import { isObject } from '../api/json.js';
import { chip } from '../ui/chip.js';
import { el } from '../ui/dom.js';
import { plain } from '../ui/format.js';
import { diff, fields } from '../ui/values.js';
import { content } from './parts.js';
import { Steps, settledChip } from './steps.js';

/** @import {Details, Frame} from '../api/types.js' */

/** The most characters of a running tool's output that are kept. */
const MAX_PROGRESS = 20_000;

/** Arguments on one line. @param {unknown} given */
export function gistOf(given) {
  const values = isObject(given) ? Object.values(given) : [given];
  const simple = values.filter((value) => !isObject(value) && !Array.isArray(value));
  const shown = simple.length > 0 ? simple : values;
  return shown.map((value) => plain(value).slice(0, 200)).join('  ');
}

/** How a command failed. Its call has the status `ok` however it ended. @param {Details} details */
function commandFailure({ exit, output_bytes } = {}) {
  if (!exit || output_bytes === undefined) return '';
  if (typeof exit === 'string') return `killed: ${exit.replaceAll('_', ' ')}`;
  return exit.code === 0 ? '' : `exit ${exit.code}`;
}

export class Call {
  steps = new Steps();
  #chip = chip('queued');
  #gist = el('span', 'faint mono cut grow');
  #arguments = el('div', '');
  #output = el('div', '');
  #details;

  /** @param {string} tool @param {unknown} given */
  constructor(tool, given) {
    this.tool = tool;
    this.given = given;
    this.#showArguments(given);
    const summary = el('summary', '', el('b', 'cut', plain(tool)), this.#gist, this.#chip);
    this.#details = el('details', '', summary, this.#arguments, this.#output);
    this.element = el('div', 'call', this.#details, this.steps.element);
  }

  /** @param {unknown} given */
  #showArguments(given) {
    this.given = given;
    this.#gist.textContent = gistOf(given);
    this.#arguments.replaceChildren(fields(given));
  }

  /** @param {HTMLElement} state */
  show(state) {
    this.#chip.replaceWith(state);
    this.#chip = state;
  }

  /** Adds a line about the call, such as who approved it. @param {string} text @param {...Node} more */
  remark(text, ...more) {
    this.element.append(el('div', 'remark faint', text, ...more));
  }

  /** @param {unknown} [changed] The arguments, if they are not those that the model gave. */
  start(changed) {
    if (changed !== undefined) this.#showArguments(changed);
    this.show(chip('running'));
  }

  /** @param {string} text */
  progress(text) {
    this.#details.open = true;
    this.#output.replaceChildren(el('pre', '', (this.#output.textContent + text).slice(-MAX_PROGRESS)));
  }

  /** @param {Frame & {type: 'approval.decided'}} decision */
  decide({ approved, by, arguments: edited, comment }) {
    const verdict = `${approved ? 'Approved' : 'Denied'} by ${by}`;
    if (edited === undefined) this.remark(comment ? `${verdict}: ${comment}` : verdict);
    else this.remark(`${verdict}, with other arguments. The model had asked for:`, fields(this.given));
    if (edited !== undefined) this.#showArguments(edited);
    this.show(chip('queued'));
  }

  /** @param {Frame & {type: 'tool.result' | 'tool.finished'}} result */
  finish(result) {
    const { status, parts, details } = result;
    // It still waits for what its chip says, and its real result follows.
    if (status === 'pending') return;
    this.steps.close();
    this.#output.replaceChildren(...content(result, (text) => el('pre', '', text)));
    const changes = typeof details?.diff === 'string' ? details.diff : '';
    if (changes) this.#output.append(diff(details?.cut ? `${changes}\n@@ the rest was cut @@` : changes));
    // A diff says all that the arguments of an edit do.
    this.#arguments.hidden = Boolean(changes);
    const failure = status === 'ok' ? commandFailure(details) : '';
    const hasFiles = parts.some((part) => part.type === 'image' || part.type === 'file');
    this.#details.open = Boolean(changes || failure) || hasFiles || status === 'error' || status === 'unknown';
    this.show(failure ? chip('failed', failure) : chip(status));
  }

  /** @param {Frame & {type: 'tool.reconciled'}} settlement */
  settle({ status, evidence, by = 'the tool' }) {
    this.remark(`Settled by ${by}: ${evidence}`);
    this.show(settledChip(status));
  }
}
