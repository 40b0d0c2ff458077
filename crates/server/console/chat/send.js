// Sending a draft, so that it runs once however often it is tried.

import { begin, isRefusal, newId, post, sessionPath } from '../api/request.js';

/** @import {Draft} from './draft.js' */

/** @param {File} file @returns {Promise<object>} */
function filePart(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.addEventListener('load', () => {
      const url = String(reader.result);
      resolve({ type: 'file', name: file.name, data: url.slice(url.lastIndexOf(',') + 1) });
    });
    reader.addEventListener('error', () => reject(reader.error));
    reader.readAsDataURL(file);
  });
}

/** @param {string} session @param {Draft} draft @param {object[]} parts @param {boolean} isRunning */
async function deliver(session, draft, parts, isRunning) {
  // Each route has keys of its own, so a repeat on the other would be a second message.
  const isRepeat = draft.tried !== undefined;
  const tried = draft.tried ?? { key: newId(), route: isRunning ? 'steer' : 'turns' };
  const headers = { 'idempotency-key': tried.key };
  draft.setTry(tried);
  try {
    if (tried.route === 'steer') return void (await post(sessionPath(session, 'steer'), { parts }, headers));
  } catch (error) {
    if (!isRefusal(error, 'turn.not_running')) throw error;
    if (draft.tried === tried) draft.setTry({ ...tried, route: 'turns' });
  }
  try {
    await begin(sessionPath(session, 'turns'), { parts }, headers);
  } catch (error) {
    // A first try that met another turn stored nothing, so the next may steer that turn.
    if (!isRepeat && isRefusal(error, 'turn.busy')) draft.setTry(undefined);
    throw error;
  }
}

/** Starts a turn, or steers the one that runs. @param {string} session @param {Draft} draft @param {boolean} isRunning */
export async function sendDraft(session, draft, isRunning) {
  const text = draft.text;
  const attachments = [...draft.attachments];
  const files = await Promise.all(attachments.map(async (one) => filePart(await draft.read(one))));
  const isUnchanged = () => draft.text === text && draft.attachments.length === attachments.length;
  const sending = deliver(session, draft, text.trim() ? [{ type: 'text', text }, ...files] : files, isRunning);
  // The key is that of what is being sent, and not of what the draft has become while its files were read.
  if (!isUnchanged()) draft.setTry(undefined);
  await sending;
  // Whatever was typed meanwhile is the start of the next message.
  if (draft.text.startsWith(text)) draft.write(draft.text.slice(text.length));
  draft.detach(...attachments);
}
