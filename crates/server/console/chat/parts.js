// The content of messages and results.

import { el, folded } from '../ui/dom.js';
import { outsideLink } from '../ui/links.js';
import { markdown } from '../ui/markdown.js';
import { citedText } from './citations.js';
import { file, image } from './files.js';

/**
 * @import {Frame, HostedCall, Part} from '../api/types.js'
 * @typedef {Frame & {type: 'assistant.message'}} Reply
 */

/** Text as its writer typed it. @param {string} text */
export function verbatim(text) {
  const element = el('div', 'verbatim', text);
  element.dir = 'auto';
  return element;
}

/** @param {Part} part @param {Frame} frame @param {(text: string) => HTMLElement} showText */
function showPart(part, frame, showText) {
  if (part.type === 'image') return image(part, frame);
  if (part.type === 'file') return file(part, frame);
  if (part.type === 'reasoning' && part.text) return folded('Reasoning', markdown(part.text));
  if (part.type !== 'text' || !part.text) return [];
  if (!part.source) return showText(part.text);
  return folded(part.source === 'untrusted' ? 'Untrusted text' : `Added by ${part.source}`, verbatim(part.text));
}

/** @param {Frame & {parts: Part[]}} frame @param {(text: string) => HTMLElement} showText */
export const content = (frame, showText = verbatim) => frame.parts.flatMap((part) => showPart(part, frame, showText));

/** The speaker's own words. @param {Part[]} parts */
export const wordsOf = (parts) => parts.map((part) => (part.type === 'text' && !part.source ? part.text : '')).join('');

/** @param {HostedCall} call */
function hostedCall({ tool, status, input, output, sources = [] }) {
  const pages = el('ul', '', ...sources.map((url) => el('li', '', outsideLink(url, url))));
  return folded(
    `Run by the provider: ${tool}, ${status}`,
    el('div', '', el('pre', '', input), el('pre', '', output), pages),
  );
}

/** Why a reply is not a whole answer, if it is not. @param {Reply} reply */
function shortfall({ finish, cut_short, paused, parts }) {
  if (finish === 'refusal') return 'The model, or its provider, refused to answer.';
  if (cut_short) return 'Cut short: the turn was cancelled.';
  if (finish === 'length') return paused ? '' : "Cut short: the reply reached the model's output limit.";
  const isEmpty = !wordsOf(parts).trim() && parts.every(({ type }) => type === 'text' || type === 'reasoning');
  return isEmpty ? 'The model gave an empty reply.' : '';
}

/** A reply without its tool calls. @param {Reply} reply */
export function replyContent(reply) {
  const texts = reply.parts.filter((part) => part.type === 'text');
  const others = reply.parts.filter((part) => part.type !== 'text').flatMap((part) => showPart(part, reply, markdown));
  const notes = [shortfall(reply), ...(reply.warnings ?? []).map((warning) => warning.message)].filter(Boolean);
  return [
    ...(reply.hosted_calls ?? []).map(hostedCall),
    ...others,
    ...(wordsOf(texts).trim() ? [el('div', 'assistant', ...citedText(texts))] : []),
    ...notes.map((note) => el('p', 'note', note)),
  ];
}
