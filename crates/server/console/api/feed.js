// A session's feed, which reconnects.

import { parseJson } from './json.js';
import { Refusal, STREAM, request, sessionPath } from './request.js';

/** @import {Frame} from './types.js' */

const RECONNECT_MS = 1000;
/** The errors that another try would meet again. */
const FINAL = /^(session\.|feed\.|auth\.|input\.|store\.corrupt)/;

/**
 * Each frame, with the last id so far. `EventSource` cannot send a token, so the stream is read here.
 * @param {Response} response @param {string} id
 */
async function* frames({ body }, id) {
  let unread = '';
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
      const lines = chunk.value.split('\n');
      lines[0] = unread + lines[0];
      unread = lines.pop() ?? '';
      for (const line of lines) {
        if (line.startsWith('id: ')) id = line.slice(4);
        if (line.startsWith('data: ')) yield { id, frame: /** @type {Frame} */ (parseJson(line.slice(6))) };
      }
    }
  } finally {
    reader?.cancel().catch(() => {});
  }
}

/**
 * Gives each frame of a session once, until `signal` fires. It throws if the session can no longer be read.
 * @param {string} id @param {AbortSignal} signal @param {(frame: Frame) => void} take @param {() => void} lost
 */
export async function follow(id, signal, take, lost) {
  let cursor = '0';
  while (!signal.aborted) {
    try {
      const response = await request('GET', `${sessionPath(id, 'events')}?after=${cursor}`, {
        headers: STREAM,
        signal,
      });
      for await (const { id: reached, frame } of frames(response, cursor)) {
        // After `lagged` a piece of the reply is missing, and a new connection is given the reply from its start.
        if (signal.aborted || frame.type === 'lagged') break;
        if (frame.type === 'error') throw new Refusal(frame.error);
        cursor = reached;
        take(frame);
      }
    } catch (error) {
      if (error instanceof Refusal && FINAL.test(error.code) && !signal.aborted) throw error;
    }
    if (signal.aborted) return;
    lost();
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  }
}
