// A delegated agent's work, inside the call that asked for it.

import { get, sessionPath } from '../api/request.js';
import { complain } from '../ui/action.js';
import { anchor, el } from '../ui/dom.js';
import { sessionLink } from '../ui/links.js';

/**
 * @import {Frame} from '../api/types.js'
 * @typedef {() => {element: HTMLElement, apply(frame: Frame): void, refresh(): void}} NewTranscript
 */

/**
 * It reads the child's journal while it is unfolded, and between reads it follows the events that the parent's feed
 * relays. It opens no feed of its own, since a browser has only six connections to a server.
 */
export class Delegation {
  #problem = el('p', 'failure');
  /** The last stored event that is shown. */
  #shown = 0;
  /** The last stored event that was relayed. A live event is current only if that is also the last one shown. */
  #relayed = -1;
  /** @type {string | null} */
  #incarnation = null;
  #work = Promise.resolve();
  #isReadQueued = false;
  #isFinished = false;
  #child;
  #transcript;

  /** @param {Frame & {type: 'tool.delegated'}} frame @param {NewTranscript} newTranscript */
  constructor({ agent, child }, newTranscript) {
    this.#child = child;
    this.#transcript = newTranscript();
    this.#problem.hidden = true;
    const link = anchor(sessionLink(child), 'faint', 'Open its session');
    const summary = el('summary', '', `Work of ${agent}`);
    this.element = el('details', 'delegation', summary, this.#transcript.element, this.#problem, link);
    this.element.open = true;
    this.element.addEventListener('toggle', () => this.#queueRead());
  }

  /** The call has its result. A session's earlier delegations are folded before they are ever read. */
  finish() {
    this.#isFinished = true;
    if (this.#shown === 0) this.element.open = false;
    this.#queueRead();
  }

  refresh() {
    if (!this.#isFinished) this.#queueRead();
    this.#transcript.refresh();
  }

  /** @param {Frame} event */
  relay(event) {
    this.#then(async () => {
      if (event.seq === undefined) return this.#relayed === this.#shown && this.#transcript.apply(event);
      this.#relayed = event.seq;
      if (event.seq > this.#shown + 1) await this.#read();
      return this.#show(event);
    });
  }

  /** @param {() => Promise<unknown>} step */
  #then(step) {
    this.#work = this.#work.then(step).then(
      () => {},
      (error) => complain(error, this.#problem),
    );
  }

  #queueRead() {
    if (this.#isReadQueued) return;
    this.#isReadQueued = true;
    this.#then(async () => {
      this.#isReadQueued = false;
      if (this.element.open) await this.#read();
    });
  }

  /** @returns {Promise<void>} */
  async #read() {
    const path = sessionPath(this.#child, 'events');
    const page = await get(path, { after: this.#shown, incarnation: this.#incarnation }).catch((error) => {
      // The child's session is made just after the event that names it.
      if (error.code === 'session.not_found' && !this.#isFinished) return { events: [], incarnation: null };
      throw error;
    });
    this.#problem.hidden = true;
    this.#incarnation = page.incarnation;
    for (const event of page.events) this.#show(event);
    if (page.has_more && page.events.length > 0) await this.#read();
  }

  /** @param {Frame} event */
  #show(event) {
    if (event.seq === undefined || event.seq <= this.#shown) return;
    this.#shown = event.seq;
    this.#transcript.apply(event);
  }
}
