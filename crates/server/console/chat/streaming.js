// The reply that is being written.

import { el } from '../ui/dom.js';
import { markdown } from '../ui/markdown.js';

/** Each drawing parses the whole text, so the pause after one is this many times as long as it took. */
const REST_FACTOR = 8;
const SHORTEST_REST_MS = 40;

export class StreamingReply {
  element = el('div', 'streaming', el('p', 'faint', 'Working'));
  #text = '';
  #isResting = false;
  #isStale = false;

  /** @param {string} kind @param {string} text */
  add(kind, text) {
    if (kind === 'reasoning' && !this.#text) this.element.replaceChildren(el('p', 'faint', 'Reasoning'));
    if (kind !== 'text') return;
    this.#text += text;
    this.#isStale = true;
    if (!this.#isResting) this.#draw();
  }

  #draw() {
    this.#isResting = this.#isStale && this.element.isConnected;
    if (!this.#isResting) return;
    const began = performance.now();
    this.element.replaceChildren(markdown(this.#text));
    this.#isStale = false;
    setTimeout(() => this.#draw(), Math.max(SHORTEST_REST_MS, REST_FACTOR * (performance.now() - began)));
  }
}
