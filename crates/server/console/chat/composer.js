// The box in which a message is written, with its attachments.

import { attempt, button } from '../ui/action.js';
import { byId, drawList, el, find } from '../ui/dom.js';
import { size, visible } from '../ui/format.js';
import { Draft } from './draft.js';

/** @import {Attachment} from './draft.js' */

/** The server's limits on a message. */
const MAX_FILES = 8;
const MAX_FILE_BYTES = 20 * 2 ** 20;

const form = find('composer', HTMLFormElement);
const text = find('text', HTMLTextAreaElement);
const picker = find('files', HTMLInputElement);
/** With a touch screen, Enter adds a line, and the focus would bring up a keyboard that covers the conversation. */
const touch = matchMedia('(pointer: coarse)');

let draft = Draft.of('');

/** @param {Attachment} attachment */
function drawAttachment(attachment) {
  const name = visible(attachment.name);
  const icon = el('span', 'thumbnail', /\.(\w{1,4})$/.exec(name)?.[1] ?? 'file');
  const about = el('span', 'faint', size(attachment.size));
  async function showPicture() {
    const file = await draft.read(attachment);
    if (!file.type.startsWith('image/')) return;
    const picture = el('img', 'thumbnail');
    picture.alt = '';
    picture.src = URL.createObjectURL(file);
    picture.addEventListener('load', () => icon.replaceWith(picture));
    for (const type of ['load', 'error']) picture.addEventListener(type, () => URL.revokeObjectURL(picture.src));
  }
  showPicture().catch(() => about.replaceWith(el('span', 'failure', 'Attach it again')));
  const remove = button('×', 'quiet small', () => {
    draft.detach(attachment);
    drawComposer();
    focusComposer();
  });
  remove.ariaLabel = `Remove ${name}`;
  return el('li', '', icon, el('span', 'grow', el('span', 'cut', name), about), remove);
}

/** @param {Draft} shown */
export function drawComposer(shown = draft) {
  draft = shown;
  if (text.value !== draft.text) text.value = draft.text;
  drawList(byId('attachments'), draft.attachments, drawAttachment);
}

export function focusComposer() {
  if (!touch.matches) text.focus();
}

/** Adds words to the message. @param {string} words */
export function addToMessage(words) {
  draft.write(draft.text ? `${draft.text}\n${words}` : words);
  drawComposer();
  text.focus();
}

/** @param {File[]} files */
async function attach(files) {
  const target = draft;
  const large = files.find((file) => file.size > MAX_FILE_BYTES);
  if (large) throw new Error(`the file ${large.name} has ${size(large.size)}, and the limit is 20 MiB`);
  if (target.attachments.length + files.length > MAX_FILES)
    throw new Error(`a message can have at most ${MAX_FILES} files`);
  await Promise.all(files.map((file) => target.attach(file)));
  drawComposer();
}

/** @param {Event} event @param {FileList | null | undefined} files */
function take(event, files) {
  if (!files?.length) return;
  event.preventDefault();
  attempt(byId('attach'), () => attach([...files]));
}

text.addEventListener('input', () => draft.write(text.value));
text.addEventListener('keydown', (event) => {
  if (event.key !== 'Enter' || event.shiftKey || event.isComposing || touch.matches) return;
  event.preventDefault();
  form.requestSubmit();
});
// Cells that are copied from a spreadsheet come with a picture of themselves.
text.addEventListener(
  'paste',
  (event) => event.clipboardData?.getData('text') || take(event, event.clipboardData?.files),
);
byId('conversation').addEventListener(
  'dragover',
  (event) => event.dataTransfer?.types.includes('Files') && event.preventDefault(),
);
byId('conversation').addEventListener('drop', (event) => take(event, event.dataTransfer?.files));
byId('attach').addEventListener('click', () => picker.click());
picker.addEventListener('change', (event) => {
  take(event, picker.files);
  picker.value = '';
});
