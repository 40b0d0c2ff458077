// The list of sessions, latest first.

import { get, sessionPath } from './api.js';
import { el, find } from './dom.js';
import { gist } from './parts.js';

/**
 * @import {Frame} from './api.js'
 * @typedef {{id: string, title: string | null, active_at: string, last_seq: number}} Summary
 */

/** A filter searches this many pages of the latest sessions. */
const MAX_PAGES = 5;
const MAX_SHOWN = 60;

const [list, filter] = [find('sessions', HTMLElement), find('filter', HTMLInputElement)];
/** The first message of each session that has no title. @type {Map<string, string>} */
const titles = new Map();
/** @type {Summary[]} */
let sessions = [];
let drawn = '';

/** @param {string} id */
export const link = (id) => `#${new URLSearchParams({ session: id })}`;
export const chosen = () => new URLSearchParams(location.hash.slice(1)).get('session');

const isSearching = () => filter.value !== '' || document.activeElement === filter;

function shown() {
  const wanted = filter.value.toLowerCase();
  return sessions
    .filter(({ id, title }) => `${id} ${title ?? titles.get(id) ?? ''}`.toLowerCase().includes(wanted))
    .slice(0, MAX_SHOWN);
}

export function drawSessions() {
  const rows = shown().map(({ id, title, active_at }) => {
    const when = new Date(active_at).toLocaleString([], {
      month: 'short',
      day: 'numeric',
      hour: 'numeric',
      minute: '2-digit',
    });
    return { id, when, title: title || titles.get(id) || id, isChosen: id === chosen() };
  });
  if (drawn === JSON.stringify(rows)) return;
  drawn = JSON.stringify(rows);
  const focused = document.activeElement?.getAttribute('href');
  list.replaceChildren();
  for (const { id, when, title, isChosen } of rows) {
    const anchor = el('a', '', el('div', 'cut', title), el('div', 'faint', when));
    anchor.href = link(id);
    anchor.ariaCurrent = isChosen ? 'page' : null;
    list.append(el('li', '', anchor));
    if (focused === link(id)) anchor.focus();
  }
}

/** @param {string | null} after @param {number} pages @returns {Promise<Summary[]>} */
async function read(after, pages) {
  const limit = isSearching() ? 1000 : MAX_SHOWN;
  const page = await get(`sessions?order=recent&limit=${limit}${after ? `&after=${encodeURIComponent(after)}` : ''}`);
  return page.has_more && pages > 1 ? [...page.sessions, ...(await read(page.cursor, pages - 1))] : page.sessions;
}

/** @param {Summary} session */
async function readTitle({ id, title, last_seq }) {
  if (title || titles.has(id) || last_seq === 0) return;
  /** @type {{events: Frame[]}} */
  const { events } = await get(`${sessionPath(id)}/events?limit=4`);
  const first = events.find((event) => event.type === 'user.message');
  if (first && 'parts' in first) titles.set(id, gist(first.parts));
  else if (last_seq >= 4) titles.set(id, '');
}

export async function refreshSessions() {
  sessions = await read(null, isSearching() ? MAX_PAGES : 1);
  await Promise.allSettled(shown().map(readTitle));
  drawSessions();
}

filter.addEventListener('input', drawSessions);
filter.addEventListener('focus', () => Promise.allSettled([refreshSessions()]));
