// Answering a question, or giving the result of a client's tool in that client's place.

import { begin, sessionPath } from '../api/request.js';
import { button } from '../ui/action.js';
import { el, folded } from '../ui/dom.js';
import { visible } from '../ui/format.js';
import { markdown } from '../ui/markdown.js';
import { fields } from '../ui/values.js';
import { valueInput } from './inputs.js';

/** @import {Pending} from '../api/types.js' */

/** @param {Pending} item @param {unknown} value */
const answer = ({ session, wait = '' }, value) => begin(sessionPath(session, 'waits', wait), { value });

/** @param {Pending} item @param {string} label @param {() => void} done */
function freeAnswer(item, label, done) {
  const { element, read } = valueInput(label, item.schema);
  const submit = button('Answer', 'primary', () => {
    if (read() === '') throw new Error('the answer is empty');
    return answer(item, read()).then(done);
  });
  return el('div', 'stack', element, el('div', 'row', submit));
}

/** The answers to choose from, by label, if there is such a list. @param {Pending} item @returns {[string, unknown][]} */
function choicesOf({ options = [], schema }) {
  if (schema?.type === 'boolean') return Object.entries({ Yes: true, No: false });
  return options.map((option) => [visible(option), option]);
}

/** @param {Pending} item @param {() => void} done */
export function questionForm(item, done) {
  const choices = choicesOf(item).map(([label, value]) =>
    button(label, 'choice', () => answer(item, value).then(done)),
  );
  const input = choices.length > 0 ? el('div', 'row wrap', ...choices) : freeAnswer(item, 'Your answer', done);
  return el('div', 'stack', markdown(item.question ?? ''), input);
}

/** @param {Pending} item @param {() => void} done */
export function clientToolForm(item, done) {
  const about = el('p', '', 'The program that began the turn runs this tool, and has not sent its result.');
  return el(
    'div',
    'stack',
    about,
    el('div', 'sheet', fields(item.arguments)),
    folded('Give the result yourself', freeAnswer(item, 'Result', done)),
  );
}
