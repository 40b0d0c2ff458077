// Deciding an approval.

import { begin, sessionPath } from '../api/request.js';
import { button } from '../ui/action.js';
import { el, folded } from '../ui/dom.js';
import { capitalised, visible } from '../ui/format.js';
import { diff, fields, isDiff } from '../ui/values.js';
import { argumentsInput, textInput } from './inputs.js';

/** @import {Pending} from '../api/types.js' */

/** What the call would do: its tool's preview, if there is one, and its arguments. @param {Pending} item */
function effect({ preview = '', arguments: given }) {
  if (!isDiff(preview)) return [el('div', 'sheet', fields(given)), preview && el('pre', 'sheet', visible(preview))];
  const path = preview.split('\n', 2)[1].replace(/^\+\+\+ (b\/)?/, '');
  return [el('div', 'sheet', el('b', 'mono', visible(path)), diff(preview)), folded('Arguments', fields(given))];
}

/** @param {Pending} item @param {() => void} done */
export function approvalForm(item, done) {
  const form = el('div', 'stack');
  /** @param {object} decision */
  const decide = (decision) => begin(sessionPath(item.session, 'approvals', item.approval ?? ''), decision).then(done);

  /** @param {HTMLElement} input @param {HTMLElement} submit */
  function showInput(input, submit) {
    const back = button('Back', 'quiet', () => {
      showChoices();
      form.querySelector('button')?.focus();
    });
    form.replaceChildren(input, el('div', 'row wrap', submit, back));
    form.querySelector('textarea')?.focus();
  }

  function editArguments() {
    const { element, read } = argumentsInput(item.arguments);
    showInput(
      element,
      button('Approve as edited', 'primary', () => decide({ approved: true, arguments: read() })),
    );
  }

  function denyWithNote() {
    const { element, read } = textInput('What the model is told', '', 'Why not, or what to do instead');
    showInput(
      element,
      button('Deny', 'primary', () => decide({ approved: false, comment: read().trim() || undefined })),
    );
  }

  function showChoices() {
    const choices = el(
      'div',
      'row wrap',
      button('Approve', 'primary', () => decide({ approved: true })),
      button('Deny', '', () => decide({ approved: false })),
      !item.step && button('Edit', 'quiet', editArguments, 'the arguments'),
      button('Deny with a note', 'quiet', denyWithNote),
    );
    form.replaceChildren(el('div', 'stack', ...effect(item)), choices);
  }

  showChoices();
  return el('div', 'stack', el('p', '', capitalised(visible(item.reason ?? ''))), form);
}
