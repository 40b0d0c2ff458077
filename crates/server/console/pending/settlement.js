// Saying what became of a call, or of a durable call's step, whose outcome is unknown.

import { post, sessionPath } from '../api/request.js';
import { button } from '../ui/action.js';
import { el } from '../ui/dom.js';
import { capitalised, visible } from '../ui/format.js';
import { fields } from '../ui/values.js';
import { textInput, valueInput } from './inputs.js';

/** @import {Pending} from '../api/types.js' */

/** @param {Pending} item @param {() => void} done */
function inputs({ session, wait, call = '', schema }, done) {
  const evidence = textInput('How do you know?', '', 'What you checked. The model reads this.');
  const value =
    wait && schema?.type !== 'null' ? valueInput('What the step returned, if it happened', schema) : undefined;
  /** @param {boolean} happened */
  async function settle(happened) {
    const body = { happened, evidence: evidence.read(), value: happened ? value?.read() : undefined };
    // A wait's id names one step, so a late answer cannot settle a later step of the call.
    const inChild = call.slice(0, call.lastIndexOf('/') + 1);
    await post(sessionPath(session, 'calls', wait ? inChild + wait : call, 'settle'), body);
    done();
  }
  const choices = [
    button('It happened', '', () => settle(true)),
    button('It did not, and no longer can', '', () => settle(false)),
  ];
  return el('div', 'stack', evidence.element, value?.element, el('div', 'row wrap', ...choices));
}

/** @param {Pending} item @param {() => void} done */
export function settlementForm(item, done) {
  const cause = item.cause ? `${capitalised(visible(item.cause))}. ` : '';
  const about = el('p', '', `${cause}It may or may not have taken effect. Check before you ask for it again.`);
  const subject = item.wait ? { step: item.name, key: item.key } : item.arguments;
  const start = button('Settle', 'primary', () => {
    start.parentElement?.replaceWith(inputs(item, done));
    form.querySelector('textarea')?.focus();
  });
  const form = el('div', 'stack', about, el('div', 'sheet', fields(subject)), el('div', 'row', start));
  return form;
}
