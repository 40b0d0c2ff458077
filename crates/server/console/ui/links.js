// The console's own addresses, and links that leave it.

import { anchor, el } from './dom.js';

const OUTSIDE_PROTOCOLS = new Set(['http:', 'https:', 'mailto:']);

export const address = () => new URLSearchParams(location.hash.slice(1));
export const chosenSession = () => address().get('session');

/** @param {string} session */
export const sessionLink = (session) => `#${new URLSearchParams({ session })}`;

/**
 * A link that a model or a stranger wrote. It opens in a new tab, and only a whole web or mail address is a link at all.
 * @param {string} href @param {...(Node | string)} children
 */
export function outsideLink(href, ...children) {
  const url = URL.canParse(href) ? new URL(href) : undefined;
  const isSafe = url && OUTSIDE_PROTOCOLS.has(url.protocol);
  const element = isSafe ? anchor(url.href, 'outside', ...children) : el('span', '', ...children);
  element.title = href;
  if (isSafe) {
    element.setAttribute('target', '_blank');
    element.setAttribute('rel', 'noopener noreferrer');
  }
  return element;
}

/** Puts a link's host after it, unless its words are its address. @param {Element} link */
export function showHost(link) {
  if (!(link instanceof HTMLAnchorElement) || !link.host) return;
  const words = `${link.textContent}/`;
  if (!words.startsWith(`${link.origin}/`) && !words.startsWith(`${link.host}/`)) link.dataset.host = link.host;
}
