// A card for each thing that is pending, with the controls that end it.

import { begin, sessionPath } from '../api/request.js';
import { button } from '../ui/action.js';
import { chip } from '../ui/chip.js';
import { confirm } from '../ui/dialog.js';
import { byId, drawList, el } from '../ui/dom.js';
import { capitalised, localTime, plain, visible } from '../ui/format.js';
import { approvalForm } from './approval.js';
import { describe } from './kinds.js';
import { clientToolForm, questionForm } from './question.js';
import { settlementForm } from './settlement.js';

/**
 * @import {Pending} from '../api/types.js'
 * @typedef {(item: Pending, done: () => void) => HTMLElement} Form
 */

/** @type {Record<string, Form>} */
const FORMS = {
  approval: approvalForm,
  question: questionForm,
  client: clientToolForm,
  settlement: settlementForm,
  unknown: settlementForm,
};

/** A wait that a machine or the time ends. @type {Form} */
function otherWait(item, done) {
  const { session, call, cause, since } = item;
  async function stop() {
    const about = el('p', '', 'The tool is told that its wait was cancelled, and may take steps to undo its work.');
    if (!(await confirm({ title: 'Stop waiting?', yes: 'Stop waiting', no: 'Keep waiting' }, about))) return;
    await begin(sessionPath(session, 'calls', call ?? '', 'cancel'));
    done();
  }
  const facts = [describe(item), since && `Due since ${localTime(since)}`, cause && capitalised(visible(cause))];
  return el(
    'div',
    'row wrap',
    el('p', 'grow', facts.filter(Boolean).join('. ')),
    call && button('Stop waiting', 'small', stop),
  );
}

/** Nobody should decide what they cannot see. @type {Form} */
function hiddenItem(item) {
  return el('p', '', `${describe(item)}. The server does not show its details here.`);
}

/** @param {Pending} item */
function terms({ kind, approver, expires_at }) {
  const ending =
    kind === 'timer' || kind === 'retry' ? 'Due' : Date.parse(expires_at ?? '') < Date.now() ? 'Expired' : 'Expires';
  return [approver && `Needs a second person (${approver})`, expires_at && `${ending} ${localTime(expires_at)}`]
    .filter(Boolean)
    .join(' · ');
}

/** @param {Pending} item */
export function card(item) {
  const element = el('section', 'request');
  element.dataset.kind = item.kind;
  element.ariaLabel = describe(item);
  element.tabIndex = -1;
  function done() {
    // The card is about to go, and the keyboard's place would go with it.
    element.classList.add('done');
    const next = [...document.querySelectorAll('main .request:not(.done)')].find((other) => other.checkVisibility());
    const place = next instanceof HTMLElement ? next : element.closest('#waiting') ? byId('waiting') : byId('scroller');
    if (element.contains(document.activeElement)) place.focus({ preventScroll: true });
    element.inert = true;
  }
  const problem = el('p', 'failure');
  problem.role = 'alert';
  problem.hidden = true;
  const name = [item.tool, item.step].filter(Boolean).map((word) => plain(word));
  const heading = el(
    'div',
    'row wrap',
    chip(item.kind),
    el('b', 'mono grow', name.join(' · ')),
    el('span', 'faint', terms(item)),
  );
  const form = item.kind in FORMS ? (item.tool ? FORMS[item.kind] : hiddenItem) : otherWait;
  element.append(heading, form(item, done), problem);
  return element;
}

/** @param {Pending} item */
export const keyOf = ({ session, kind, approval, wait, call, queue }) =>
  JSON.stringify([session, kind, approval, wait, call, queue]);

/** A delegation's own wait is left out, since its agent's items are listed. @param {Element} parent @param {Pending[]} items */
export function drawCards(parent, items) {
  drawList(
    parent,
    items.filter(({ kind }) => kind !== 'agent'),
    card,
    keyOf,
  );
}
