// The server's routes, and a feed that reconnects.

/**
 * @typedef {{input: number, cache_read: number, output: number}} Usage
 * @typedef {{code: string, message: string}} Fault
 * @typedef {{type: 'text', text: string, source?: string, citations?: {url: string, title?: string}[]}
 *   | {type: 'reasoning', text: string} | {type: 'file', name?: string, media_type: string}
 *   | {type: 'tool_call', id: string, name: string, arguments: unknown}
 *   | {type: 'image', blob: string, width: number, height: number}} Part
 * @typedef {{diff?: unknown, cut?: unknown}} Details
 * @typedef {{turn: number, seq?: number, at: string} & (
 *   | {type: 'turn.started' | 'turn.resumed' | 'step.started' | 'lagged'}
 *   | {type: 'turn.ended', outcome: string, error: Fault | null, limit?: string}
 *   | {type: 'user.message' | 'inbox.delivered', parts: Part[], entry?: string}
 *   | {type: 'inbox.dropped', entry: string}
 *   | {type: 'assistant.message', parts: Part[], usage: Usage | null, cost_usd: number | null, model: string,
 *       hosted_calls?: {tool: string, status: string, input?: string, output?: string, sources?: string[]}[]}
 *   | {type: 'assistant.delta', kind: string, text: string}
 *   | {type: 'model.retry', error: Fault}
 *   | {type: 'tool.requested' | 'tool.dispatched', call: string, tool: string, arguments?: unknown}
 *   | {type: 'tool.started', call: string}
 *   | {type: 'tool.progress', call: string, text: string}
 *   | {type: 'tool.result', call: string, tool: string, status: string, parts: Part[], details?: Details}
 *   | {type: 'tool.reconciled', call: string, status: string, evidence: string}
 *   | {type: 'approval.requested', approval: string, call: string, arguments: unknown, reason: string}
 *   | {type: 'approval.decided', approval: string, approved: boolean, by: string}
 *   | {type: 'approval.cancelled', approval: string}
 *   | {type: 'request.images_omitted', blobs: string[], error: Fault}
 *   | {type: 'request.messages_omitted', messages: number[]}
 *   | {type: 'session.forked', from: string}
 *   | {type: 'surface.published', name: string, version: number, content: unknown}
 *   | {type: 'ready', incarnation: string} | {type: 'error', error: Fault})} Frame
 */

const ROOT = new URL('..', import.meta.url);
const STREAM = { accept: 'text/event-stream' };

export class Refusal extends Error {
  /** @param {Fault} fault */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** @param {string} id */
export const sessionPath = (id) => `sessions/${encodeURIComponent(id)}`;

/**
 * @param {string} method
 * @param {string} path
 * @param {{body?: object, headers?: Record<string, string>, signal?: AbortSignal}} options
 */
export async function request(method, path, { body, headers, signal } = {}) {
  const token = sessionStorage.getItem('token');
  const response = await fetch(new URL(path, ROOT), {
    method,
    signal,
    body: body && JSON.stringify(body),
    headers: { ...headers, 'content-type': 'application/json', ...(token && { authorization: `Bearer ${token}` }) },
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event('unauthorized'));
  const answer = await response.json().catch(() => ({}));
  throw new Refusal(answer.error ?? { code: 'http', message: `the server answered ${response.status}` });
}

/** @param {string} path */
export const get = async (path) => (await request('GET', path)).json();

/**
 * Starts a turn and leaves once it has begun. The feed shows the rest.
 * @param {string} path @param {object} [body] @param {Record<string, string>} [headers]
 */
export async function begin(path, body, headers) {
  await (await request('POST', path, { body, headers: { ...headers, ...STREAM } })).body?.cancel();
}

/**
 * Each frame, with the last id so far. `EventSource` cannot send a token, so the stream is read here.
 * @param {Response} response @param {string} id
 */
async function* frames({ body }, id) {
  let unread = '';
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
    const lines = chunk.value.split('\n');
    lines[0] = unread + lines[0];
    unread = lines.pop() ?? '';
    for (const line of lines) {
      if (line.startsWith('id: ')) id = line.slice(4);
      if (line.startsWith('data: ')) yield { id, frame: /** @type {Frame} */ (JSON.parse(line.slice(6))) };
    }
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
      const path = `${sessionPath(id)}/events?after=${cursor}`;
      const response = await request('GET', path, { headers: STREAM, signal });
      for await (const { id: reached, frame } of frames(response, cursor)) {
        if (signal.aborted) return;
        if (frame.type === 'error') throw new Refusal(frame.error);
        cursor = reached;
        take(frame);
      }
    } catch (error) {
      if (error instanceof Refusal && /^(session|feed|auth|input)\./.test(error.code)) throw error;
    }
    if (signal.aborted) return;
    lost();
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}
