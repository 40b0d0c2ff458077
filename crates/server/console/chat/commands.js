// What can be done to a whole session or turn, each with the question that it needs first.

import { readSchedules, readTasks } from '../api/background.js';
import { begin, isRefusal, newId, post, request, sessionPath } from '../api/request.js';
import { describe } from '../pending/kinds.js';
import { confirm } from '../ui/dialog.js';
import { el } from '../ui/dom.js';
import { counted, visible } from '../ui/format.js';
import { sessionLink } from '../ui/links.js';
import { Draft } from './draft.js';

/** @import {Pending} from '../api/types.js' */

/** @param {string[]} lines */
const bullets = (lines) => el('ul', '', ...lines.map((line) => el('li', '', el('span', 'clamp', visible(line)))));

/** @param {string} session @param {number} [turn] */
export async function fork(session, turn) {
  location.hash = sessionLink((await post(sessionPath(session, 'fork'), { turn })).id);
}

/** @param {string} session @param {string} title */
export async function rename(session, title) {
  const field = el('input', '');
  field.ariaLabel = 'Title';
  field.maxLength = 200;
  field.value = title;
  const isAgreed = confirm({ title: 'Rename this session', yes: 'Rename' }, field);
  field.select();
  if (await isAgreed) await request('PATCH', sessionPath(session), { body: { title: field.value } });
}

/** What else goes with a session. @param {string} session @param {Pending[]} pending */
async function lossesOf(session, pending) {
  const [schedules, tasks] = await Promise.allSettled([readSchedules(), readTasks(session)]);
  const losses = pending.filter(({ kind }) => kind !== 'agent').map(describe);
  if (tasks.status === 'rejected') losses.unshift('Any background tasks that it has');
  else
    losses.unshift(
      ...tasks.value.filter((task) => !task.ended_at).map((task) => `The task ${task.id}: ${task.prompt}`),
    );
  if (schedules.status === 'rejected') return ['Any schedules that it has', ...losses];
  const own = schedules.value.filter((schedule) => schedule.session === session);
  return [...own.map((schedule) => `The schedule ${schedule.id}: ${schedule.prompt}`), ...losses];
}

/** Resolves to whether the session was removed. @param {string} session @param {Pending[]} pending */
export async function remove(session, pending) {
  const losses = await lossesOf(session, pending);
  const warning = el(
    'p',
    '',
    `Its messages cannot be restored.${losses.length > 0 ? ' These are removed with it:' : ''}`,
  );
  const question = { title: 'Delete this session?', yes: 'Delete', isDangerous: true };
  if (!(await confirm(question, warning, losses.length > 0 && bullets(losses)))) return false;
  try {
    await request('DELETE', sessionPath(session));
  } catch (error) {
    if (!isRefusal(error, 'session.unknown_calls')) throw error;
    const doubt = el(
      'p',
      '',
      'A call in this session may have taken effect, or still may, and this is its only record.',
    );
    if (!(await confirm({ title: 'Lose the record of a call?', yes: 'Delete anyway', isDangerous: true }, doubt)))
      return false;
    await request('DELETE', `${sessionPath(session)}?force=true`);
  }
  Draft.of(session).clear();
  return true;
}

/** Asks before a message ends these waits. @param {Pending[]} ended */
export function confirmMessage(ended) {
  const question = { title: 'Send this message and cancel what is pending?', yes: 'Send anyway', no: 'Go back' };
  return confirm(question, el('p', '', 'A new message cancels:'), bullets(ended.map(describe)));
}

/** @param {number} later */
function redoWarning(later) {
  const turns = later > 0 ? `This turn and the ${counted(later, 'later turn')} are` : 'This turn is';
  return el('p', 'faint', `${turns} withdrawn from the conversation. What tools have done is not undone.`);
}

/** @param {string} session @param {{turn: number, text?: string}} body */
const redo = (session, body) => begin(sessionPath(session, 'redo'), body, { 'idempotency-key': newId() });

/** @param {string} session @param {number} turn @param {number} later How many turns follow it. */
export async function regenerate(session, turn, later) {
  if (later > 0 && !(await confirm({ title: `Regenerate turn ${turn}?`, yes: 'Regenerate' }, redoWarning(later))))
    return;
  await redo(session, { turn });
}

/**
 * @param {string} session @param {number} turn @param {number} later How many turns follow it. @param {string} message
 * @param {(text: string) => void} keep Takes the edited text if it could not be sent.
 */
export async function edit(session, turn, later, message, keep) {
  const field = el('textarea', '', message);
  field.ariaLabel = 'Edited message';
  field.required = true;
  if (!(await confirm({ title: 'Edit the message', yes: 'Send again' }, field, redoWarning(later)))) return;
  await redo(session, { turn, text: field.value }).catch((error) => {
    keep(field.value);
    throw error;
  });
}
