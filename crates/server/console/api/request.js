// Requests to the server. The window gets the events `reachable`, `unreachable` and `unauthorized`.

import { parseJson } from './json.js';

/**
 * @import {Fault} from './types.js'
 * @typedef {{body?: object, headers?: Record<string, string>, signal?: AbortSignal}} Options
 */

const ROOT = new URL('../..', import.meta.url);
/** What a proxy answers when the server behind it is away. */
const GATEWAY_FAILURES = new Set([502, 503, 504]);
export const STREAM = { accept: 'text/event-stream' };

/** The server answered with an error. */
export class Refusal extends Error {
  /** @param {Fault} fault */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** The server did not answer, so the request may or may not have reached it. */
export class NoAnswer extends Error {}

/** @param {unknown} error @param {string} code */
export const isRefusal = (error, code) => error instanceof Refusal && error.code === code;

/** The path of a session, or of something in it. @param {...(string | number)} segments */
export const sessionPath = (...segments) => ['sessions', ...segments.map(encodeURIComponent)].join('/');

/** A random id. `crypto.randomUUID` is missing on plain HTTP beyond loopback. */
export const newId = () => crypto.getRandomValues(new Uint32Array(4)).join('-');

function unreachable() {
  dispatchEvent(new Event('unreachable'));
  return new NoAnswer('the server did not answer');
}

/** @param {string} method @param {string} path @param {Options} options */
export async function request(method, path, { body, headers, signal } = {}) {
  const token = sessionStorage.getItem('token');
  const sent = new Request(new URL(path, ROOT), {
    method,
    signal,
    body: body && JSON.stringify(body),
    headers: { ...headers, 'content-type': 'application/json', ...(token && { authorization: `Bearer ${token}` }) },
  });
  const response = await fetch(sent).catch((error) => {
    throw signal?.aborted ? error : unreachable();
  });
  /** @type {{error?: Fault}} */
  const { error } = response.ok ? {} : await response.json().catch(() => ({}));
  if (!error && GATEWAY_FAILURES.has(response.status)) throw unreachable();
  dispatchEvent(new Event('reachable'));
  if (response.ok) return response;
  // A refusal of an earlier token says nothing of the one that has been given since.
  if (response.status === 401 && token === sessionStorage.getItem('token')) dispatchEvent(new Event('unauthorized'));
  throw new Refusal(error ?? { code: 'http', message: `the server answered ${response.status}` });
}

/** @param {string} path @param {Record<string, string | number | null>} query Empty values are left out. */
export async function get(path, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  const response = await request('GET', given.length > 0 ? `${path}?${new URLSearchParams(given)}` : path);
  return parseJson(await response.text());
}

/** @param {string} path @param {object} [body] @param {Record<string, string>} [headers] */
export const post = async (path, body, headers) => (await request('POST', path, { body, headers })).json();

/**
 * Starts or continues a turn, and leaves once it has begun. The feed shows the rest.
 * @param {string} path @param {object} [body] @param {Record<string, string>} [headers]
 */
export async function begin(path, body, headers) {
  const response = await request('POST', path, { body, headers: { ...headers, ...STREAM } });
  await response.body?.cancel();
}
