// The latest snapshot of each surface.

import { el } from '../ui/dom.js';
import { fields } from '../ui/values.js';

/** @import {Frame} from '../api/types.js' */

export class Surfaces {
  /** @type {Map<string, {version: number, element: HTMLElement}>} */
  #shown = new Map();
  #root;

  /** @param {HTMLElement} root */
  constructor(root) {
    this.#root = root;
    root.replaceChildren();
  }

  /** @param {Frame} frame */
  apply(frame) {
    if (frame.type !== 'surface.published') return;
    const { name, version, content } = frame;
    const known = this.#shown.get(name);
    if (known && version <= known.version) return;
    if (this.#shown.size === 0) this.#root.append(el('h2', '', 'Surfaces'));
    const element = known?.element ?? this.#root.appendChild(el('section', 'panel'));
    element.replaceChildren(
      el('div', 'row', el('h3', 'grow cut', name), el('span', 'faint', `version ${version}`)),
      fields(content),
    );
    this.#shown.set(name, { version, element });
  }
}
