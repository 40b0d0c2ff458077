// Messages that the model has not read yet.

import { button } from '../ui/action.js';
import { el } from '../ui/dom.js';
import { content, wordsOf } from './parts.js';

/**
 * @import {Frame} from '../api/types.js'
 * @typedef {{withdraw: (entry: string) => unknown, reuse: (text: string) => unknown}} InboxActions
 */

export class Inbox {
  element = el('div', 'stack');
  /** @type {Map<string, {message: HTMLElement, footer: HTMLElement, words: string}>} */
  #entries = new Map();
  #actions;

  /** @param {InboxActions} [actions] */
  constructor(actions) {
    this.#actions = actions;
  }

  /** @param {Frame & {type: 'inbox.delivered'}} frame */
  add(frame) {
    const actions = this.#actions;
    const withdraw = actions && button('Withdraw', 'quiet small', () => actions.withdraw(frame.entry));
    const footer = el('div', 'row', el('span', 'faint grow', 'Not yet read'), withdraw);
    const message = this.element.appendChild(el('div', 'user queued', ...content(frame), footer));
    this.#entries.set(frame.entry, { message, footer, words: wordsOf(frame.parts) });
  }

  /** @param {string} entry */
  remove(entry) {
    this.#entries.get(entry)?.message.remove();
    this.#entries.delete(entry);
  }

  /** Takes out a message that will never be read, and returns it marked as such. @param {string} entry @param {string} why */
  drop(entry, why) {
    const dropped = this.#entries.get(entry);
    if (!dropped) return [];
    this.remove(entry);
    const actions = this.#actions;
    const reuse = actions && dropped.words && button('Use again', 'quiet small', () => actions.reuse(dropped.words));
    dropped.footer.replaceWith(el('div', 'row', el('span', 'faint grow', why), reuse));
    dropped.message.className = 'user dropped';
    return [dropped.message];
  }

  /** @param {string} why */
  dropAll(why) {
    return [...this.#entries.keys()].flatMap((entry) => this.drop(entry, why));
  }
}
