// The page: which view is shown, and what its controls do.

import { isSigningIn, onSignIn, takeTokenFromAddress } from './account.js';
import { refreshAll } from './api/refresh.js';
import { begin, get, post, sessionPath } from './api/request.js';
import { confirmMessage, fork, remove, rename } from './chat/commands.js';
import { drawComposer, focusComposer } from './chat/composer.js';
import { scrollToEnd } from './chat/scroll.js';
import { sendDraft } from './chat/send.js';
import { OpenSession } from './chat/session.js';
import { drawGraph } from './panels/graph.js';
import { amendSession, drawSessions } from './panels/sessions.js';
import { refreshTasks } from './panels/tasks.js';
import { refreshPending } from './pending/page.js';
import { attempt, onPress } from './ui/action.js';
import { byId, find } from './ui/dom.js';
import { closeDrawers } from './ui/drawers.js';
import { address, chosenSession, sessionLink } from './ui/links.js';

const REFRESH_MS = 5000;

let session = new OpenSession('');

/** Puts the keyboard on what waits for a person, or else where the next message is written. */
function focusContent() {
  const card = [...byId('main').querySelectorAll('.request')].find((one) => one.checkVisibility());
  if (card instanceof HTMLElement) card.focus();
  else if (byId('waiting').hidden) focusComposer();
  else byId('waiting').focus();
}

async function navigate() {
  takeTokenFromAddress();
  closeDrawers();
  const isWaitingPage = address().get('page') === 'waiting';
  byId('problem').hidden = true;
  byId('waiting').hidden = !isWaitingPage;
  byId('conversation').hidden = isWaitingPage;
  byId('show-waiting').ariaCurrent = isWaitingPage ? 'page' : null;
  byId('tasks').replaceChildren();
  session.close();
  const opened = new OpenSession(chosenSession() ?? '');
  session = opened;
  if (isWaitingPage) byId('title').textContent = 'Waiting for a person';
  drawSessions();
  refreshAll();
  const focused = document.activeElement;
  await (isWaitingPage ? refreshPending() : opened.loaded);
  // The person may have gone on to something else meanwhile.
  const hasMoved = document.activeElement !== focused && document.activeElement !== document.body;
  if (session === opened && !hasMoved) focusContent();
}

async function send() {
  const { draft } = session;
  if (draft.isEmpty) return;
  let target = session;
  if (!target.id) {
    const { id } = await post('sessions');
    draft.moveTo(id);
    history.pushState(null, '', sessionLink(id));
    navigate();
    target = session;
  }
  await target.loaded;
  // What waits may have changed since it was last read.
  await target.refresh();
  const ended = target.pending.filter((item) => item.is_ended_by_message);
  if (ended.length > 0 && !target.isRunning && !draft.tried && !(await confirmMessage(ended))) return;
  scrollToEnd();
  await sendDraft(target.id, draft, target.isRunning);
  drawComposer();
}

/** By the id of the button. @type {Record<string, () => unknown>} */
const ACTIONS = {
  skip: focusContent,
  resume: () => begin(sessionPath(session.id, 'resume')),
  cancel: () => post(sessionPath(session.id, 'cancel')),
  fork: () => fork(session.id),
  async rename() {
    const renamed = session;
    await rename(renamed.id, renamed.title);
    await renamed.refresh();
    amendSession(renamed.id, renamed.title);
  },
  async remove() {
    const { id, pending } = session;
    closeDrawers();
    if (!(await remove(id, pending))) return;
    amendSession(id, null);
    location.hash = '';
  },
  new() {
    location.hash = '';
    closeDrawers();
    focusComposer();
  },
  async 'show-plugins'() {
    closeDrawers();
    byId('graph').replaceChildren(...drawGraph(await get('plugins')));
    find('plugins', HTMLDialogElement).showModal();
  },
};
for (const [id, action] of Object.entries(ACTIONS)) onPress(byId(id), action);

byId('composer').addEventListener('submit', (event) => {
  event.preventDefault();
  attempt(byId('send'), send);
});
addEventListener('unreachable', () => (byId('offline').hidden = false));
addEventListener('reachable', () => (byId('offline').hidden = true));
addEventListener('refresh', refreshTasks);
addEventListener('refresh', refreshPending);
addEventListener('hashchange', navigate);
onSignIn(navigate);

const refreshIfSeen = () => document.hidden || isSigningIn() || refreshAll();
setInterval(refreshIfSeen, REFRESH_MS);
addEventListener('online', refreshIfSeen);
document.addEventListener('visibilitychange', refreshIfSeen);
navigate();
