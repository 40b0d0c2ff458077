// The list of sessions, latest first. The server searches and filters it, and gives it a page at a time.

import { oneAtATime } from '../api/refresh.js';
import { Refusal, get } from '../api/request.js';
import { explain, onPress } from '../ui/action.js';
import { chip } from '../ui/chip.js';
import { anchor, byId, drawList, el, find } from '../ui/dom.js';
import { localTime } from '../ui/format.js';
import { chosenSession, sessionLink } from '../ui/links.js';

/**
 * @import {Pending, Summary} from '../api/types.js'
 * @typedef {{sessions: Summary[], damaged: string[], cursor: string | null, has_more: boolean}} Page
 */

const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 200;

const list = byId('sessions');
const search = find('search', HTMLInputElement);
const filter = find('status-filter', HTMLSelectElement);

/** All that has been read, with the cursor of what follows. @type {Page} */
let shown = { sessions: [], damaged: [], cursor: null, has_more: false };
/** The search and the filter that it is for. */
let shownFor = '';
let wantsMore = false;
/** The kind of what each session needs a person for. @type {Map<string, string>} */
let waiting = new Map();

const query = () => ({ q: search.value.trim(), status: filter.value });

/** @param {{id: string, title: string, state: string, when: string}} row */
function drawRow({ id, title, state, when }) {
  const facts = el('div', 'row', el('span', 'faint grow', when), state !== 'completed' && state && chip(state));
  const name = el('div', 'cut', title);
  name.dir = 'auto';
  return el('li', '', anchor(sessionLink(id), '', name, facts));
}

export function drawSessions() {
  const rows = shown.sessions.map(({ id, title, status, has_pending, active_at }) => {
    // Only the first page of what is pending is read, so the kind of a wait may not be known.
    const state = status === 'running' ? status : (waiting.get(id) ?? (has_pending ? 'pending' : (status ?? '')));
    return { id, title: title || id, state, when: localTime(active_at) };
  });
  rows.push(...shown.damaged.map((id) => ({ id, title: id, state: 'damaged', when: '' })));
  const focused = list.contains(document.activeElement) ? document.activeElement?.getAttribute('href') : null;
  drawList(list, rows, drawRow);
  const links = [...list.querySelectorAll('a')];
  const current = links.find((link) => link.hash === sessionLink(chosenSession() ?? ''));
  const inFocus = links.find((link) => link.hash === focused);
  // The whole list is one stop for Tab, and the arrows move within it.
  const stop = inFocus ?? current ?? links[0];
  for (const link of links) {
    link.ariaCurrent = link === current ? 'page' : null;
    link.tabIndex = link === stop ? 0 : -1;
  }
  inFocus?.focus({ preventScroll: true });
  byId('more-sessions').hidden = !shown.has_more;
}

/** @param {Pending[]} items */
export function markWaiting(items) {
  waiting = new Map(items.toReversed().map(({ session, kind }) => [session, kind]));
  drawSessions();
}

/** A search's page may be empty and not the last. @param {string | null} after @returns {Promise<Page>} */
async function readPage(after) {
  const asked = JSON.stringify(query());
  const page = await get('sessions', { order: 'recent', limit: PAGE_SIZE, after, ...query() });
  const goesOn = page.sessions.length === 0 && page.has_more && asked === JSON.stringify(query());
  return goesOn ? readPage(page.cursor) : page;
}

/** @param {Page} earlier @param {Page} later @returns {Page} */
function joined(earlier, later) {
  const ids = new Set(earlier.sessions.map(({ id }) => id));
  const sessions = [...earlier.sessions, ...later.sessions.filter(({ id }) => !ids.has(id))];
  return { ...later, sessions, damaged: [...new Set([...earlier.damaged, ...later.damaged])] };
}

/** Any activity brings a session to the first page, so the older ones that are shown are kept. @param {Page} first */
function withOlder(first) {
  const place = shown.sessions.findIndex(({ id, active_at }) => {
    const last = first.sessions.at(-1);
    return id === last?.id && active_at === last.active_at;
  });
  if (!first.has_more || place < 0) return first;
  return joined(first, { ...shown, sessions: shown.sessions.slice(place + 1) });
}

const update = oneAtATime(async () => {
  const asked = JSON.stringify(query());
  const isNext = wantsMore && asked === shownFor && shown.has_more;
  wantsMore = false;
  const page = await readPage(isNext ? shown.cursor : null).catch((error) => {
    if (error instanceof Refusal && error.code.startsWith('input.')) byId('no-sessions').textContent = explain(error);
    throw error;
  });
  if (asked !== JSON.stringify(query())) return;
  if (isNext) shown = joined(shown, page);
  else shown = asked === shownFor ? withOlder(page) : page;
  if (asked !== shownFor) list.parentElement?.scrollTo(0, 0);
  shownFor = asked;
  const none = search.value || filter.value ? 'No session matches.' : 'No sessions yet.';
  byId('no-sessions').textContent = shown.sessions.length > 0 ? '' : none;
  drawSessions();
});

function showMore() {
  wantsMore = true;
  return update();
}

/** @param {KeyboardEvent} event */
function moveFocus(event) {
  const links = [...list.querySelectorAll('a')];
  const place = links.findIndex((link) => link === document.activeElement);
  /** @type {Record<string, number>} */
  const targets = { ArrowDown: place + 1, ArrowUp: place - 1, Home: 0, End: links.length - 1 };
  const target = links[targets[event.key]];
  if (!target) return;
  event.preventDefault();
  target.focus();
  drawSessions();
}

let typing = 0;
search.addEventListener('input', () => {
  clearTimeout(typing);
  typing = window.setTimeout(update, TYPING_PAUSE_MS);
});
search.addEventListener('keydown', (event) => event.key === 'ArrowDown' && moveFocus(event));
filter.addEventListener('change', update);
list.addEventListener('keydown', moveFocus);
onPress(byId('more-sessions'), showMore);
new IntersectionObserver((entries) => entries.at(-1)?.isIntersecting && showMore()).observe(byId('more-sessions'));
// A search reads journals, so it is not repeated every few seconds.
addEventListener('refresh', () => (query().q && shownFor === JSON.stringify(query())) || update());

/** Shows a change that does not bring a session to the first page. @param {string} id @param {string | null} title Null if it is removed. */
export function amendSession(id, title) {
  shown.sessions = shown.sessions.flatMap((one) => (one.id !== id ? one : title === null ? [] : { ...one, title }));
  shown.damaged = shown.damaged.filter((other) => other !== id);
  drawSessions();
}
