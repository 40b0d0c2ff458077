// The page: which session is open, and what its controls do.

import { Refusal, begin, follow, get, request, sessionPath } from './api.js';
import { submit } from './composer.js';
import { chip, find } from './dom.js';
import { drawGraph } from './graph.js';
import { chosen, drawSessions, link, refreshSessions } from './sessions.js';
import { Surfaces } from './surfaces.js';
import { refreshTasks } from './tasks.js';
import { Timeline } from './timeline.js';
import { Transcript } from './transcript.js';

/** @param {string} id */
const part = (id) => find(id, HTMLElement);
const [scroller, problem] = [part('scroller'), part('problem')];
const [text, login] = [find('text', HTMLTextAreaElement), find('login', HTMLDialogElement)];

let leaving = new AbortController();
let status = '';
/** Whether the transcript is at its end, and so should stay there as it grows. */
let isPinned = true;
/** The last try at sending. Each route has keys of its own, so a repeat on the other would be a second message. */
let tried = { path: '', key: '', route: '' };

const here = () => sessionPath(chosen() ?? '');

/** @param {unknown} error */
function complain(error) {
  if (login.open) return;
  problem.textContent = error instanceof Refusal ? `${error.message} [${error.code}]` : 'The server cannot be reached.';
  problem.hidden = false;
}

/** @param {() => Promise<unknown>} action */
function attempt(action) {
  problem.hidden = true;
  return action().catch(complain);
}

/** The lists are read again every few seconds, and the open session's status shows a lost connection. */
const refreshQuietly = () => Promise.allSettled([refreshSessions(), refreshTasks(attempt)]);

/** @param {number} [turn] */
async function fork(turn) {
  location.hash = link((await (await request('POST', `${here()}/fork`, { body: { turn } })).json()).id);
}

/** @param {object[]} parts @param {string} key */
async function send(parts, key) {
  if (chosen() === null) {
    history.pushState(null, '', link((await (await request('POST', 'sessions')).json()).id));
    // Deltas are not replayed, so the feed must be there before the turn is.
    await new Promise((resolve) => openSession(() => resolve(undefined)));
  }
  const [path, headers] = [here(), { 'idempotency-key': key }];
  const isRepeat = tried.path === path && tried.key === key;
  if (!isRepeat) tried = { path, key, route: status === 'running' ? 'steer' : 'turns' };
  isPinned = true;
  try {
    if (tried.route === 'steer') return void (await request('POST', `${path}/steer`, { body: { parts }, headers }));
  } catch (error) {
    if (!(error instanceof Refusal && error.code === 'turn.not_running')) throw error;
  }
  tried.route = 'turns';
  try {
    await begin(`${path}/turns`, { parts }, headers);
  } catch (error) {
    // A first try that met another turn stored nothing, so the next may steer that turn.
    if (!isRepeat && error instanceof Refusal && error.code === 'turn.busy') tried.key = '';
    throw error;
  }
}

/** @param {Transcript} transcript @param {boolean} isConnected */
function drawControls(transcript, isConnected) {
  const [id, isRunning] = [chosen(), transcript.status === 'running'];
  const state = isConnected ? transcript.status : 'reconnecting';
  status = transcript.status;
  part('title').textContent = transcript.title || 'New session';
  part('session-id').textContent = id;
  if (part('status').dataset.state !== state) chip(state, part('status'));
  part('status').hidden = !state;
  part('resume').hidden = !['failed', 'cancelled', 'interrupted'].includes(status);
  part('cancel').hidden = !isRunning && status !== 'suspended';
  part('fork').hidden = part('remove').hidden = id === null;
  part('send').textContent = isRunning ? 'Steer' : 'Send';
  text.placeholder = isRunning ? 'Steer the turn: it reads this before its next step' : 'Send a message';
}

/** @param {() => void} [settled] Called once the feed is ready, or is known not to be. */
function openSession(settled) {
  leaving.abort();
  leaving = new AbortController();
  const transcript = new Transcript(part('transcript'), part('unknown'), {
    decide(approval, approved) {
      // The button is about to go, and the keyboard's place would go with it.
      text.focus();
      return attempt(() => begin(`${here()}/approvals/${encodeURIComponent(approval)}`, { approved }));
    },
    fork: (turn) => attempt(() => fork(turn)),
  });
  const [timeline, surfaces] = [new Timeline(part('timeline'), part('totals')), new Surfaces(part('surfaces'))];
  const id = chosen();
  let isReady = false;
  [problem.hidden, isPinned] = [true, true];
  drawControls(transcript, true);
  drawSessions();
  if (id === null) return;
  /** @param {import('./api.js').Frame} frame */
  const take = (frame) => {
    for (const view of [transcript, timeline, surfaces]) view.apply(frame);
    isReady ||= frame.type === 'ready';
    if (!isReady) return;
    settled?.();
    timeline.flush();
    drawControls(transcript, true);
    if (['ready', 'user.message', 'task.waiting'].includes(frame.type)) refreshQuietly();
  };
  const lost = () => {
    isReady = false;
    settled?.();
    transcript.dropDraft();
    drawControls(transcript, false);
  };
  follow(id, leaving.signal, take, lost).catch(complain).finally(settled);
}

function navigate() {
  // A fragment is never sent to a server, so a link may carry the token. It is taken out of the history at once.
  const wanted = new URLSearchParams(location.hash.slice(1));
  const token = wanted.get('token');
  if (token) {
    sessionStorage.setItem('token', token);
    wanted.delete('token');
    history.replaceState(null, '', `#${wanted}`);
    login.close();
  }
  openSession();
  refreshQuietly();
}

/** @type {Record<string, () => Promise<unknown>>} */
const ACTIONS = {
  fork: () => fork(),
  resume: () => begin(`${here()}/resume`),
  cancel: () => request('POST', `${here()}/cancel`),
  async new() {
    location.hash = '';
    text.focus();
  },
  async remove() {
    if (!confirm('Delete this session and all its messages?')) return;
    await request('DELETE', here()).catch((error) => {
      if (error.code !== 'session.unknown_calls') throw error;
      const question = 'A call in this session may or may not have taken effect, and this is its only record. Delete it anyway?';
      if (!confirm(question)) throw error;
      return request('DELETE', `${here()}?force=true`);
    });
    location.hash = '';
  },
  async 'show-plugins'() {
    part('graph').replaceChildren(...drawGraph(await get('plugins')));
    find('plugins', HTMLDialogElement).showModal();
  },
};
for (const [id, action] of Object.entries(ACTIONS)) part(id).addEventListener('click', () => attempt(action));

part('composer').addEventListener('submit', (event) => {
  event.preventDefault();
  attempt(() => submit(send));
});
login.addEventListener('submit', () => {
  const field = find('token', HTMLInputElement);
  sessionStorage.setItem('token', field.value.trim());
  field.value = '';
  navigate();
});
addEventListener('unauthorized', () => {
  part('refused').hidden = sessionStorage.getItem('token') === null;
  if (!login.open) login.showModal();
});

let lastTop = 0;
scroller.addEventListener('scroll', () => {
  // Only moving up lets go: the transcript may have grown since it was last scrolled to its end.
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  isPinned = isAtEnd || (isPinned && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
});
const growth = new ResizeObserver(() => isPinned && scroller.scrollTo(0, scroller.scrollHeight));
for (const element of [scroller, part('transcript')]) growth.observe(element);

addEventListener('hashchange', navigate);
setInterval(() => document.hidden || login.open || refreshQuietly(), 5000);
navigate();
