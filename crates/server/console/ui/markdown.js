// Markdown as elements. The library only parses: no string is ever read as HTML, and no image is loaded.

import MarkdownIt from '../vendor/markdown-it.mjs';
import { copyButton } from './action.js';
import { el } from './dom.js';
import { outsideLink, showHost } from './links.js';

/**
 * @import {Token} from '../vendor/markdown-it.mjs'
 * @typedef {(text: string) => (Node | string)[]} Decorate Turns a run of text into nodes.
 */

/** Past either limit a text is shown plain, since drawing it would hold up the page. */
const MAX_CHARACTERS = 200_000;
const MAX_BLOCK_TOKENS = 30_000;
/** The page's own title is its only `h1`, and its panels have `h2`. @type {Record<string, string>} */
const HEADINGS = { h1: 'h3', h2: 'h4', h3: 'h5', h4: 'h6', h5: 'h6' };

const parser = new MarkdownIt({ html: false, linkify: true, breaks: true });

/** @param {Token} token */
function container(token) {
  if (token.type === 'link_open') return outsideLink(String(token.attrGet('href')));
  const element = document.createElement(token.hidden ? 'span' : (HEADINGS[token.tag] ?? token.tag));
  if (token.level === 0) element.dir = 'auto';
  if (element instanceof HTMLOListElement) element.start = Number(token.attrGet('start') ?? 1);
  if (element instanceof HTMLTableCellElement)
    element.style.textAlign = String(token.attrGet('style') ?? '').replace('text-align:', '');
  return element;
}

/** @param {Token} token @param {Decorate} decorate */
function codeBlock({ info, content }, decorate) {
  const code = el('code', '', ...decorate(content.replace(/\n$/, '')));
  const language = el('span', 'faint grow cut', info.trim().split(/\s/)[0]);
  const text = [...code.childNodes].map((node) => (node instanceof Text ? node.data : '')).join('');
  return el('div', 'code', el('div', 'row', language, copyButton(text)), el('pre', '', code));
}

/** @param {Token} token @param {Decorate} decorate @returns {(Node | string)[]} */
function leaf(token, decorate) {
  switch (token.type) {
    case 'inline':
      return [build(token.children ?? [], decorate)];
    case 'fence':
    case 'code_block':
      return [codeBlock(token, decorate)];
    case 'code_inline':
      return [el('code', '', ...decorate(token.content))];
    case 'softbreak':
    case 'hardbreak':
      return [el('br', '')];
    case 'hr':
      return [el('hr', '')];
    case 'image': {
      // Loading it would send its address, with whatever a model put there, to a stranger's server.
      const link = outsideLink(String(token.attrGet('src')), `Image: ${token.content || 'untitled'}`);
      showHost(link);
      return [link];
    }
    default:
      return decorate(token.content);
  }
}

/** @param {Token[]} tokens @param {Decorate} decorate */
function build(tokens, decorate) {
  const root = new DocumentFragment();
  /** @type {HTMLElement[]} */
  const open = [];
  for (const token of tokens) {
    const parent = open.at(-1) ?? root;
    if (token.nesting === 0) {
      parent.append(...leaf(token, decorate));
    } else if (token.nesting === 1) {
      const element = container(token);
      parent.append(token.tag === 'table' ? el('div', 'table', element) : element);
      open.push(element);
    } else if (parent instanceof HTMLElement) {
      showHost(parent);
      open.pop();
    }
  }
  return root;
}

/** @param {string} text @param {Decorate} decorate */
export function markdown(text, decorate = (run) => [run]) {
  const tokens = text.length <= MAX_CHARACTERS ? parser.parse(text, {}) : undefined;
  if (!tokens || tokens.length > MAX_BLOCK_TOKENS) return el('div', 'verbatim', ...decorate(text));
  return el('div', 'markdown', build(tokens, decorate));
}
