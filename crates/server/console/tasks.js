// The open session's background tasks, and the owner's schedules.

import { begin, get, request, sessionPath } from './api.js';
import { button, chip, el, fields, find, visible } from './dom.js';
import { chosen, link } from './sessions.js';

/**
 * @typedef {{approval: string, tool: string, arguments: unknown}} Approval
 * @typedef {{id: string, parent: string, session: string, status: string, prompt: string, reply: string,
 *   started_at: string, ended_at: string | null, approvals: Approval[], error: {message: string} | null}} Task
 * @typedef {{id: string, session: string, prompt: string, cron?: string, zone?: string, next: string | null,
 *   runs: number, last_skip: {due: string, reason: string} | null}} Schedule
 * @typedef {(action: () => Promise<unknown>) => unknown} Act
 */

const panel = find('background', HTMLElement);
let drawn = '';

/** @returns {Promise<Schedule[]>} */
async function readSchedules() {
  const schedules = [];
  for (let after = ''; ; ) {
    const page = await get(`schedules?limit=1000${after}`);
    schedules.push(...page.schedules);
    if (!page.has_more) return schedules;
    after = `&after=${encodeURIComponent(page.cursor)}`;
  }
}

/** @param {string} session @returns {Promise<Task[]>} */
const readTasks = async (session) => (await get(`${sessionPath(session)}/tasks?recent=true`)).tasks;

/** @param {string} at */
const local = (at) => new Date(at).toLocaleString([], { dateStyle: 'medium', timeStyle: 'short' });

/** @param {string} title @param {string} session @param {...Node} beside */
function heading(title, session, ...beside) {
  const anchor = el('a', 'grow cut mono', title);
  [anchor.href, anchor.title] = [link(session), title];
  return el('div', 'row', anchor, ...beside);
}

/** @param {string} label @param {string} subject @param {string} className @param {() => unknown} act */
function control(label, subject, className, act) {
  const element = button(label, className, act);
  element.ariaLabel = `${label} ${subject}`;
  return element;
}

/** @param {Task} task @param {Act} act */
function drawTask(task, act) {
  const card = el('div', 'panel task', heading(task.id, task.session, chip(task.status)));
  card.append(el('p', 'clamp', visible(task.prompt)));
  const said = task.error?.message ?? task.reply;
  if (said) card.append(el('p', `clamp ${task.error ? 'failure' : 'faint'}`, visible(said)));
  for (const { approval, tool, arguments: given } of task.approvals) {
    const path = `${sessionPath(task.session)}/approvals/${encodeURIComponent(approval)}`;
    const subject = `${tool} in task ${task.id}`;
    const approve = control('Approve', subject, 'primary', () => act(() => begin(path, { approved: true })));
    const deny = control('Deny', subject, '', () => act(() => begin(path, { approved: false })));
    card.append(el('div', 'approval', el('b', 'mono', tool), fields(given), el('div', 'row', approve, deny)));
  }
  const last = el('div', 'row', el('span', 'faint grow', local(task.ended_at ?? task.started_at)));
  const cancel = () => request('POST', `${sessionPath(task.parent)}/tasks/${task.id}/cancel`);
  if (!task.ended_at) last.append(control('Cancel', `task ${task.id}`, 'quiet', () => act(cancel)));
  card.append(last);
  return card;
}

/** @param {Schedule} schedule @param {Act} act */
function drawSchedule({ id, session, prompt, cron, zone, next, runs, last_skip }, act) {
  const remove = () => confirm(`Remove the schedule ${id}?`) && act(() => request('DELETE', `schedules/${id}`));
  const card = el('div', 'panel schedule', heading(id, session, control('Remove', `schedule ${id}`, 'quiet', remove)));
  const count = `${runs} ${runs === 1 ? 'run' : 'runs'}`;
  card.append(
    el('p', 'clamp', visible(prompt)),
    el('p', 'faint mono', cron ? `${cron} · ${zone}` : 'once'),
    el('p', 'faint', `${next ? `Next ${local(next)}` : 'Over'} · ${count}`),
  );
  if (last_skip) card.append(el('p', 'faint', `Skipped ${local(last_skip.due)} (${last_skip.reason})`));
  return card;
}

/** @param {Act} attempt Runs an action, and shows its failure. */
export async function refreshTasks(attempt) {
  const id = chosen();
  // A server that is built without tasks has neither route.
  const [shown, schedules] = await Promise.all([
    id === null ? [] : readTasks(id).catch(() => []),
    readSchedules().catch(() => []),
  ]);
  if (id !== chosen() || drawn === JSON.stringify([shown, schedules])) return;
  drawn = JSON.stringify([shown, schedules]);
  /** @type {Act} */
  const act = (action) => attempt(() => action().finally(() => refreshTasks(attempt)));
  const focused = panel.contains(document.activeElement) && document.activeElement?.ariaLabel;
  panel.replaceChildren();
  if (shown.length) panel.append(el('h2', '', 'Tasks'), ...shown.map((task) => drawTask(task, act)));
  if (schedules.length) panel.append(el('h2', '', 'Schedules'), ...schedules.map((one) => drawSchedule(one, act)));
  [...panel.querySelectorAll('button')].find((one) => one.ariaLabel === focused)?.focus();
}
