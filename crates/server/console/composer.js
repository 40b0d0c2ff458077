// The message that is being written.

import { find } from './dom.js';

const [form, text] = [find('composer', HTMLFormElement), find('text', HTMLTextAreaElement)];
const [files, attach] = [find('files', HTMLInputElement), find('attach', HTMLButtonElement)];

/** `crypto.randomUUID` is missing on plain HTTP beyond loopback. */
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join('-');

/** It changes with the message, so that sending the same one again after a failure cannot run it twice. */
let key = newKey();
let isSending = false;

/** @param {File} file @returns {Promise<object>} */
function filePart(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.addEventListener('load', () =>
      resolve({ type: 'file', name: file.name, data: String(reader.result).split(',')[1] ?? '' }),
    );
    reader.addEventListener('error', () => reject(reader.error));
    reader.readAsDataURL(file);
  });
}

function changed() {
  key = newKey();
  const count = files.files?.length ?? 0;
  attach.textContent = count ? `Remove ${count === 1 ? 'the file' : `${count} files`}` : 'Attach files';
}

/** @param {(parts: object[], key: string) => Promise<void>} send */
export async function submit(send) {
  const [written, chosen] = [text.value, [...(files.files ?? [])]];
  if (isSending || (!written.trim() && chosen.length === 0)) return;
  isSending = true;
  try {
    const words = written.trim() ? [{ type: 'text', text: written }] : [];
    const sentKey = key;
    await send([...words, ...(await Promise.all(chosen.map(filePart)))], sentKey);
    // Whatever was typed meanwhile is the start of the next message.
    if (text.value.startsWith(written)) text.value = text.value.slice(written.length);
    files.value = '';
    changed();
  } finally {
    isSending = false;
  }
}

form.addEventListener('input', changed);
attach.addEventListener('click', () => {
  if (!files.value) return files.click();
  files.value = '';
  changed();
});
text.addEventListener('keydown', (event) => {
  if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
