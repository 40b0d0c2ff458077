// A reply's text with numbered marks, and the pages that they stand for.

import { newId } from '../api/request.js';
import { el } from '../ui/dom.js';
import { outsideLink, showHost } from '../ui/links.js';
import { markdown } from '../ui/markdown.js';

/** @import {Citation, TextPart} from '../api/types.js' */

/** Carries a mark through the Markdown parser. It is random, so that no reply can spell one. */
const TAG = newId();
const MARK = new RegExp(` ?\u2e22${TAG}:(\\d+)\u2e23`);

/**
 * Joins a reply's texts, which a provider splits wherever a citation begins or ends, and puts a mark after each cited span.
 * @param {TextPart[]} texts @param {string[]} urls
 */
function withMarks(texts, urls) {
  let marked = '';
  for (const { text, citations = [] } of texts) {
    const bytes = new TextEncoder().encode(text);
    const decoder = new TextDecoder();
    let from = 0;
    for (const { url, span } of citations.toSorted((a, b) => a.span.end - b.span.end)) {
      const piece = decoder.decode(bytes.subarray(from, span.end), { stream: true });
      from = span.end;
      // After a line's end, a table's edge or a closing fence, a mark would change the structure.
      const tail = piece.slice(-200).match(/(\s*(```|~~~))?[\s|]*$/)?.[0] ?? '';
      marked += `${piece.slice(0, piece.length - tail.length)} \u2e22${TAG}:${urls.indexOf(url)}\u2e23${tail}`;
    }
    marked += decoder.decode(bytes.subarray(from));
  }
  return marked;
}

/** @param {Citation} citation */
function source({ url, title, quote }) {
  const link = outsideLink(url, title || url);
  showHost(link);
  return el('li', '', link, quote && el('q', 'faint clamp', quote));
}

/** @param {TextPart[]} texts */
export function citedText(texts) {
  const citations = texts.flatMap((text) => text.citations ?? []);
  const urls = [...new Set(citations.map(({ url }) => url))];
  /** @param {string} place */
  const mark = (place) => el('sup', '', outsideLink(urls[Number(place)], String(Number(place) + 1)));
  /** @param {string} run */
  const decorate = (run) => run.split(MARK).map((piece, index) => (index % 2 ? mark(piece) : piece));
  const text = markdown(withMarks(texts, urls), decorate);
  if (urls.length === 0) return [text];
  const list = el(
    'ol',
    'sources',
    ...urls.flatMap((url) => citations.find((one) => one.url === url) ?? []).map(source),
  );
  list.ariaLabel = 'Sources';
  return [text, list];
}
