// The page of all that waits, in every session, and its count beside the link to it.

import { oneAtATime } from '../api/refresh.js';
import { get, sessionPath } from '../api/request.js';
import { markWaiting } from '../panels/sessions.js';
import { onPress } from '../ui/action.js';
import { anchor, byId, drawList, el } from '../ui/dom.js';
import { sessionLink } from '../ui/links.js';
import { card, keyOf } from './cards.js';
import { needsAPerson } from './kinds.js';

/** @import {Pending} from '../api/types.js' */

/** How many pages are read while this one is shown. Each has the items of up to 100 sessions. */
let pages = 1;

/** @param {string | null} after @param {number} left @returns {Promise<{items: Pending[], hasMore: boolean}>} */
async function read(after, left) {
  const page = await get('pending', { after });
  if (!page.has_more || left === 1) return { items: page.pending, hasMore: page.has_more };
  const rest = await read(page.cursor, left - 1);
  return { items: [...page.pending, ...rest.items], hasMore: rest.hasMore };
}

/** @param {Pending} item */
function cardWithSession(item) {
  const link = anchor(sessionLink(item.session), 'cut', item.session);
  get(sessionPath(item.session)).then(
    ({ title }) => (link.textContent = title || item.session),
    () => {},
  );
  return el('li', '', link, card(item));
}

export const refreshPending = oneAtATime(async () => {
  const isShown = !byId('waiting').hidden;
  const { items, hasMore } = await read(null, isShown ? pages : 1);
  const asking = items.filter(needsAPerson);
  const others = items.filter((item) => !needsAPerson(item) && item.kind !== 'agent');
  markWaiting(asking);
  byId('waiting-count').textContent = `${asking.length}${hasMore ? '+' : ''}`;
  byId('waiting-count').hidden = asking.length === 0 && !hasMore;
  byId('open-nav').classList.toggle('has-waiting', asking.length > 0);
  if (!isShown) return;
  drawList(byId('asking'), asking, cardWithSession, keyOf);
  drawList(byId('other-waits'), others, cardWithSession, keyOf);
  byId('nothing-waits').hidden = asking.length > 0 || hasMore;
  byId('other-waits-title').hidden = others.length === 0;
  byId('more-waiting').hidden = !hasMore;
});

onPress(byId('more-waiting'), () => {
  pages += 1;
  return refreshPending();
});
