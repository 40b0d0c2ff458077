// Buttons that act once, and say why they failed.

import { refreshAll } from '../api/refresh.js';
import { NoAnswer, Refusal, isRefusal } from '../api/request.js';
import { byId, el } from './dom.js';
import { capitalised } from './format.js';

/** @param {unknown} error */
export function explain(error) {
  if (error instanceof Refusal) return `${capitalised(error.message)} [${error.code}]`;
  if (error instanceof NoAnswer) return 'The request got no answer, so it may not have gone through. Try again.';
  return capitalised(error instanceof Error ? error.message : String(error));
}

/** @param {unknown} error @param {HTMLElement} place */
export function complain(error, place = byId('problem')) {
  // The dialog that asks for a token says enough.
  if (isRefusal(error, 'auth.required')) return;
  place.textContent = explain(error);
  place.hidden = false;
}

/**
 * Runs `act` unless `control` is still busy with the run before. Its failure is shown in the control's card, or else at
 * the top of the page.
 * @param {HTMLElement} control @param {() => unknown} act
 */
export async function attempt(control, act) {
  const card = control.closest('.request');
  const busy = card ?? control;
  if (busy.ariaBusy) return;
  const inCard = card?.querySelector('.failure');
  const problem = inCard instanceof HTMLElement ? inCard : byId('problem');
  problem.hidden = true;
  busy.ariaBusy = 'true';
  try {
    const result = act();
    if (result instanceof Promise) await result.finally(refreshAll);
  } catch (error) {
    complain(error, problem.isConnected ? problem : undefined);
  } finally {
    busy.ariaBusy = null;
  }
}

/** @param {HTMLElement} control @param {() => unknown} act */
export function onPress(control, act) {
  // The second click of a double click may come after the action has ended, or land on what took the button's place.
  control.addEventListener('click', (event) => event.detail > 1 || attempt(control, act));
  control.addEventListener('keydown', (event) => event.repeat && event.key === 'Enter' && event.preventDefault());
}

/** @param {string} label @param {string} className @param {() => unknown} act @param {string} [subject] */
export function button(label, className, act, subject) {
  const element = el('button', className, label);
  element.type = 'button';
  if (subject) element.ariaLabel = `${label} ${subject}`;
  onPress(element, act);
  return element;
}

/** A button that copies `text`. Browsers give no clipboard to plain HTTP beyond loopback. @param {string} text */
export function copyButton(text) {
  const element = button('Copy', 'quiet small', async () => {
    await navigator.clipboard.writeText(text);
    element.textContent = 'Copied';
    setTimeout(() => (element.textContent = 'Copy'), 2000);
  });
  element.hidden = !navigator.clipboard;
  return element;
}
