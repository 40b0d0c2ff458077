// One tool call, from its request through approval to its result.

import { button, chip, el, fields, plain } from './dom.js';
import { content, diff } from './parts.js';

/** @import {Frame} from './api.js' */

/** The most characters of a running tool's output that are kept. */
const MAX_PROGRESS = 20_000;

export class Call {
  #chip = chip('waiting');
  #arguments = el('div', '');
  #output = el('div', '');
  #footer = el('div', '');
  #details;

  /** @param {string} tool @param {unknown} given */
  constructor(tool, given) {
    const values = given && typeof given === 'object' ? Object.values(given) : [given];
    this.tool = tool;
    const simple = values.filter((value) => typeof value !== 'object');
    this.gist = (simple.length > 0 ? simple : values)
      .map((value) => plain(value))
      .join('  ')
      .slice(0, 200);
    const summary = el(
      'summary',
      '',
      el('b', '', plain(tool)),
      el('span', 'faint mono cut grow', this.gist),
      this.#chip,
    );
    this.#details = el('details', '', summary, this.#arguments, this.#output);
    this.element = el('div', 'call', this.#details, this.#footer);
    this.#arguments.append(fields(given));
  }

  get state() {
    return this.element.dataset.state;
  }

  /** @param {string} state */
  #set(state) {
    this.element.dataset.state = state;
    chip(state, this.#chip);
  }

  reveal() {
    this.#details.open = true;
    this.element.scrollIntoView({ block: 'center' });
    this.#details.querySelector('summary')?.focus();
  }

  /** @param {unknown} [changed] The arguments, if a hook changed them. */
  dispatch(changed) {
    if (changed !== undefined) this.#arguments.replaceChildren(fields(changed));
    this.#set('running');
  }

  /** @param {string} text */
  progress(text) {
    this.#details.open = true;
    this.#output.replaceChildren(el('pre', '', (this.#output.textContent + text).slice(-MAX_PROGRESS)));
  }

  /** @param {Frame & {type: 'approval.requested'}} request @param {(approved: boolean) => unknown} decide */
  ask(request, decide) {
    const answers = [button('Deny', '', () => decide(false)), button('Approve', 'primary', () => decide(true))];
    const question = el('div', 'row', el('span', 'prose grow', request.reason), ...answers);
    this.#footer.replaceChildren(el('div', 'approval', fields(request.arguments), question));
    this.#set('suspended');
  }

  /** @param {string} verdict */
  answered(verdict) {
    this.#footer.replaceChildren(el('p', 'verdict faint', verdict));
    if (this.state === 'suspended') this.#set('waiting');
  }

  /** @param {Frame & {type: 'tool.result'}} result */
  finish({ status, parts, details }) {
    if (this.state === 'suspended') this.answered('Not decided');
    this.#output.replaceChildren(...content(parts, (text) => el('pre', '', text)));
    const changes = typeof details?.diff === 'string' ? details.diff : '';
    if (changes) this.#output.append(diff(details?.cut ? `${changes}\n@@ the rest was cut @@` : changes));
    // A diff says all that the arguments of an edit do.
    this.#arguments.hidden = Boolean(changes);
    this.#details.open = Boolean(changes) || status === 'error' || parts.some((part) => part.type === 'image');
    this.#set(status);
  }

  /** @param {Frame & {type: 'tool.reconciled'}} settlement */
  settle({ status, evidence }) {
    this.answered(`Settled: it ${status === 'ok' ? 'happened' : 'did not happen'}. ${evidence}`);
    this.#set(status);
  }
}
