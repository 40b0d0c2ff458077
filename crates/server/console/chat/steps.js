// The steps and waits of a durable call.

import { chip } from '../ui/chip.js';
import { el } from '../ui/dom.js';
import { plain } from '../ui/format.js';

/**
 * @import {Frame} from '../api/types.js'
 * @typedef {Frame & {type: 'tool.wait_opened'}} Wait
 */

export class Steps {
  element = el('ol', 'steps');
  /** @type {Map<string, HTMLElement>} */
  #rows = new Map();

  /** @param {string} key @param {string} name @param {HTMLElement} state @param {string} detail */
  #set(key, name, state, detail = '') {
    const row = this.#rows.get(key) ?? this.element.appendChild(el('li', ''));
    this.#rows.set(key, row);
    row.replaceChildren(el('span', 'name', name), el('span', 'faint grow clamp', detail), state);
  }

  /** A settlement or a retry belongs to the step of its name. @param {Wait} wait @param {HTMLElement} state @param {string} [detail] */
  #setWait({ wait, kind, name = kind, question }, state, detail) {
    const key = kind === 'settlement' || kind === 'retry' ? `step ${name}` : `wait ${wait}`;
    this.#set(key, plain(question ?? name), state, detail);
  }

  /** @param {string} step */
  start(step) {
    this.#set(`step ${step}`, plain(step), chip('running'));
  }

  /** @param {Frame & {type: 'tool.step_finished'}} frame */
  finish({ step, outcome, value, message }) {
    this.#set(`step ${step}`, plain(step), chip(outcome), plain(message ?? value ?? ''));
  }

  /** @param {Wait} wait */
  openWait(wait) {
    if (wait.kind === 'settlement' || wait.kind === 'retry' || wait.kind === 'agent') return;
    this.#setWait(wait, chip(wait.kind, wait.kind === 'signal' ? 'waits for a signal' : undefined));
  }

  /** @param {Wait} wait @param {Frame & {type: 'tool.wait_ended'}} end */
  endWait(wait, { outcome, value, status, evidence }) {
    if (wait.kind === 'agent' || wait.kind === 'retry') return;
    if (outcome === 'settled') return this.#setWait(wait, settledChip(status), plain(evidence));
    const hasElapsed = wait.kind === 'timer' && outcome === 'expired';
    this.#setWait(wait, chip(hasElapsed ? 'done' : outcome), plain(value ?? ''));
  }

  /** The call has ended, so nothing of it still runs or waits. */
  close() {
    for (const open of this.element.querySelectorAll('[data-tone=busy], [data-tone=warn]'))
      if (open.textContent !== 'expired') open.replaceWith(chip('unfinished'));
  }
}

/** @param {string | undefined} status */
export const settledChip = (status) => (status === 'ok' ? chip('ok', 'happened') : chip('settled', 'did not happen'));
