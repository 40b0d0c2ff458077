// The open session's background tasks, and the owner's schedules.

import { readSchedules, readTasks } from '../api/background.js';
import { oneAtATime } from '../api/refresh.js';
import { post, request, sessionPath } from '../api/request.js';
import { card } from '../pending/cards.js';
import { button } from '../ui/action.js';
import { chip } from '../ui/chip.js';
import { confirm } from '../ui/dialog.js';
import { anchor, byId, drawList, el } from '../ui/dom.js';
import { counted, localTime, visible } from '../ui/format.js';
import { chosenSession, sessionLink } from '../ui/links.js';

/** @import {Schedule, Task} from '../api/types.js' */

/** @param {string} title @param {string} session @param {Node} beside */
function heading(title, session, beside) {
  const link = anchor(sessionLink(session), 'grow cut mono', title);
  link.title = title;
  return el('div', 'row', link, beside);
}

/** @param {Task} task */
function drawTask({ id, parent, session, status, prompt, reply, error, approvals, started_at, ended_at }) {
  const said = error?.message ?? reply;
  const cancel = button('Cancel', 'quiet small', () => post(sessionPath(parent, 'tasks', id, 'cancel')), `task ${id}`);
  return el(
    'div',
    'panel task',
    heading(id, session, chip(approvals.length > 0 ? 'approval' : status)),
    el('p', 'clamp', visible(prompt)),
    said && el('p', `clamp ${error ? 'failure' : 'faint'}`, visible(said)),
    ...approvals.map((approval) => card({ ...approval, session, kind: 'approval' })),
    el('div', 'row', el('span', 'faint grow', localTime(ended_at ?? started_at)), !ended_at && cancel),
  );
}

/** @param {string} id */
async function removeSchedule(id) {
  const question = { title: `Remove the schedule ${id}?`, yes: 'Remove', isDangerous: true };
  if (await confirm(question, el('p', '', 'Tasks that it has already started are kept.')))
    await request('DELETE', `schedules/${encodeURIComponent(id)}`);
}

/** @param {Schedule} schedule */
function drawSchedule({ id, session, prompt, cron, zone, next, runs, last_skip }) {
  return el(
    'div',
    'panel schedule',
    heading(
      id,
      session,
      button('Remove', 'quiet small', () => removeSchedule(id), `schedule ${id}`),
    ),
    el('p', 'clamp', visible(prompt)),
    el('p', 'faint mono', cron ? `${cron} · ${zone}` : 'once'),
    el('p', 'faint', `${next ? `Next ${localTime(next)}` : 'Over'} · ${counted(runs, 'run')}`),
    last_skip && el('p', 'faint', `Skipped ${localTime(last_skip.due)} (${last_skip.reason})`),
  );
}

async function showTasks() {
  const id = chosenSession();
  const tasks = id === null ? [] : await readTasks(id);
  if (id === chosenSession()) drawList(byId('tasks'), tasks, drawTask);
}

async function showSchedules() {
  drawList(byId('schedules'), await readSchedules(), drawSchedule);
}

export const refreshTasks = oneAtATime(async () => void (await Promise.allSettled([showTasks(), showSchedules()])));
