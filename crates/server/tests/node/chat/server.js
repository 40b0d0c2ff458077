// What the tests of both chat protocols share. What the model says is in `tests/server/talker.rs`.

import assert from 'node:assert/strict';
import { setImmediate } from 'node:timers/promises';

import { token, url } from '../harness.js';

export const PIXEL = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==';
export const headers = { authorization: `Bearer ${token}` };
export const setTheme = { name: 'set_theme', description: 'Sets it', parameters: { type: 'object' } };

/** @param {string} method @param {string} path @param {object} [body] */
export async function api(method, path, body) {
  const response = await fetch(`${url}/${path}`, { method, headers, body: body && JSON.stringify(body) });
  assert(response.ok, `${method} ${path}: ${response.status}`);
  return response.json();
}

/** The events of this type in a session's journal. @param {string} session @param {string} type */
export async function stored(session, type) {
  const { events } = await api('GET', `sessions/${session}/events`);
  return events.filter((/** @type {{type: string}} */ event) => event.type === type);
}

/** Waits for a state of a client, which announces none. @param {() => unknown} isReached */
export async function until(isReached) {
  const deadline = Date.now() + 60_000;
  while (!isReached()) {
    assert(Date.now() < deadline, `never reached: ${isReached}`);
    await setImmediate();
  }
}

/** @param {string} name @param {(id: string) => Promise<void>} run */
export async function scene(name, run) {
  console.log(name);
  await run(name.replaceAll(/\W+/g, '-'));
}
