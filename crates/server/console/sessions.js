// The list of sessions, latest first.

import { get, sessionPath } from './api.js';
import { el, find } from './dom.js';
import { gist } from './parts.js';

/**
 * @import {Frame} from './api.js'
 * @typedef {{id: string, updated_at: string, last_seq: number}} Summary
 */

/** The server lists in order of id, so finding the latest means reading them all. This many pages are read. */
const MAX_PAGES = 5;
const MAX_SHOWN = 60;

const [list, filter] = [find('sessions', HTMLElement), find('filter', HTMLInputElement)];
/** Each session's first message. @type {Map<string, string>} */
const titles = new Map();
/** @type {Summary[]} */
let sessions = [];
let drawn = '';

/** @param {string} id */
export const link = (id) => `#${new URLSearchParams({ session: id })}`;
export const chosen = () => new URLSearchParams(location.hash.slice(1)).get('session');

function shown() {
  const wanted = filter.value.toLowerCase();
  return sessions
    .filter(({ id }) => `${id} ${titles.get(id) ?? ''}`.toLowerCase().includes(wanted))
    .slice(0, MAX_SHOWN);
}

export function drawSessions() {
  const rows = shown().map(({ id, updated_at }) => {
    const when = new Date(updated_at).toLocaleString([], {
      month: 'short',
      day: 'numeric',
      hour: 'numeric',
      minute: '2-digit',
    });
    return { id, when, title: titles.get(id) || id, isChosen: id === chosen() };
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
  const page = await get(`sessions?limit=1000${after ? `&after=${encodeURIComponent(after)}` : ''}`);
  return page.has_more && pages > 1 ? [...page.sessions, ...(await read(page.cursor, pages - 1))] : page.sessions;
}

/** @param {Summary} session */
async function readTitle({ id, last_seq }) {
  if (titles.has(id) || last_seq === 0) return;
  /** @type {{events: Frame[]}} */
  const { events } = await get(`${sessionPath(id)}/events?limit=4`);
  const first = events.find((event) => event.type === 'user.message');
  if (first && 'parts' in first) titles.set(id, gist(first.parts));
  else if (last_seq >= 4) titles.set(id, '');
}

export async function refreshSessions() {
  sessions = (await read(null, MAX_PAGES)).toSorted((a, b) => Date.parse(b.updated_at) - Date.parse(a.updated_at));
  await Promise.allSettled(shown().map(readTitle));
  drawSessions();
}

filter.addEventListener('input', drawSessions);
