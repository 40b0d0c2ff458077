// The content of messages and results.

import { request } from './api.js';
import { el, prose, visible } from './dom.js';

/** @import {Part} from './api.js' */

/** An image needs the token too, so it is fetched and not linked. @param {Part & {type: 'image'}} part */
export function image({ blob, width, height }) {
  const element = el('img', '');
  element.alt = `Image, ${width} by ${height}`;
  element.addEventListener('load', () => URL.revokeObjectURL(element.src));
  request('GET', `images/${encodeURIComponent(blob)}`)
    .then(async (response) => (element.src = URL.createObjectURL(await response.blob())))
    .catch(() => (element.alt += ', which could not be loaded'));
  return element;
}

/** Text that is folded away under a label. @param {string} label @param {string} text */
export function folded(label, text) {
  return el('details', 'aside-note', el('summary', '', label), prose(text));
}

/** @param {Part[]} parts @param {(text: string) => HTMLElement} show */
export function content(parts, show = prose) {
  return parts.flatMap((part) => {
    if (part.type === 'image') return image(part);
    if (part.type === 'file') return el('p', 'faint', visible(`File: ${part.name ?? 'no name'} (${part.media_type})`));
    if (part.type === 'text' && part.citations) {
      const sources = part.citations.map(({ url, title }) => `${url} ${title ?? ''}`);
      return [show(part.text), folded('Sources', sources.join('\n'))];
    }
    if (part.type === 'reasoning' && part.text) return folded('Reasoning', part.text);
    if (part.type === 'text' && part.text)
      return part.source ? folded(`Added by ${part.source}`, part.text) : show(part.text);
    return [];
  });
}

/** @type {Record<string, string>} */
const LINES = { '+': 'added', '-': 'removed', '@': 'hunk' };

/** @param {string} unified */
export function diff(unified) {
  const element = el('pre', 'diff');
  for (const line of unified
    .replace(/^--- .*\n\+\+\+ .*\n/, '')
    .replace(/\n$/, '')
    .split(/\r?\n/)) {
    element.append(el('span', LINES[line[0]] ?? '', visible(line)));
  }
  return element;
}

/** @param {Part[]} parts */
export function gist(parts) {
  return parts
    .map((part) => (part.type === 'text' && !part.source ? part.text : ''))
    .join(' ')
    .trim()
    .slice(0, 120);
}
