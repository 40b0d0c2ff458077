// The coloured label that says how something stands.

import { el } from './dom.js';

/** The words for each state whose name does not read well. @type {Record<string, string>} */
const LABELS = {
  approval: 'needs approval',
  question: 'needs an answer',
  settlement: 'outcome unknown',
  unknown: 'outcome unknown',
  client: 'waits for a client',
  suspended: 'waiting',
  pending: 'waiting',
  signal: 'waiting',
  timer: 'waiting',
  agent: 'waiting',
  retry: 'will retry',
  partial: 'stopped early',
};

/** Any other state is grey. */
const TONES = {
  good: 'ok completed done answered',
  busy: 'running',
  warn: 'approval question client suspended pending signal timer agent retry partial interrupted reconnecting overdue expired',
  bad: 'error failed timed_out refused unknown settlement damaged',
};

/** @param {HTMLElement} element @param {string} state @param {string} label */
export function setChip(element, state, label = LABELS[state] ?? state.replaceAll('_', ' ')) {
  element.dataset.tone = Object.entries(TONES).find(([, states]) => states.split(' ').includes(state))?.[0] ?? '';
  // A screen reader announces each change of the session's chip.
  if (element.textContent !== label) element.textContent = label;
  return element;
}

/** @param {string} state @param {string} [label] */
export const chip = (state, label) => setChip(el('span', 'chip'), state, label);
