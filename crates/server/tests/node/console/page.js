// The console in headless Chromium, and the steps that its tests share. With KEELWORK_SCREENSHOTS set to a folder, the
// tests also save what they see there: wide and narrow, in light and dark.

import assert from 'node:assert/strict';
import { join } from 'node:path';

import { launch, token, url } from '../harness.js';

export const WIDE = { width: 1360, height: 860 };
export const NARROW = { width: 390, height: 780 };

const browser = await launch();
export const page = await browser.newPage({ viewport: WIDE, locale: 'en-US' });

/** Errors of the page, breaches of its policy, and requests to other origins. @type {string[]} */
const faults = [];
page.on('pageerror', (/** @type {Error} */ error) => faults.push(error.stack ?? error.message));
page.on(
  'request',
  (/** @type {{url(): string}} */ sent) => new URL(sent.url()).origin === url || faults.push(sent.url()),
);
page.on(
  'console',
  (/** @type {{text(): string}} */ line) => /Security Policy|Trusted/.test(line.text()) && faults.push(line.text()),
);

/** Calls the server as another client would. @param {string} method @param {string} path @param {object} [body] */
export async function api(method, path, body) {
  const headers = { authorization: `Bearer ${token}` };
  const response = await fetch(`${url}/${path}`, { method, headers, body: body && JSON.stringify(body) });
  assert(response.ok, `${method} ${path}: ${response.status}`);
  return response.json();
}

/** Makes a session with one turn. @param {string} id @param {string} text */
export async function seed(id, text) {
  await api('POST', 'sessions', { id });
  await api('POST', `sessions/${id}/turns`, { text });
}

/** @param {string} selector @param {string | RegExp} hasText */
export const see = (selector, hasText = '') =>
  page.locator(selector, { hasText }).filter({ visible: true }).first().waitFor();
/** @param {string} selector @param {string | RegExp} hasText */
export const seeNo = (selector, hasText = '') =>
  page.locator(selector, { hasText }).filter({ visible: true }).first().waitFor({ state: 'hidden' });
/** @param {string} selector @returns {Promise<string[]>} */
export const texts = (selector) => page.locator(selector).allTextContents();
/** @param {string} name @param {string} within */
export const buttonNamed = (name, within = 'body') =>
  page.locator(within).getByRole('button', { name, exact: true }).first();
/** @param {string} name @param {string} [within] */
export const press = (name, within) => buttonNamed(name, within).press('Enter');
export const message = page.getByLabel('Message', { exact: true });
export const openId = () => new URLSearchParams(new URL(page.url()).hash.slice(1)).get('session');

/** Waits until the message has left its box, and the next can be sent. */
export const sent = () =>
  page.waitForFunction(() => !document.querySelector('#text:not(:placeholder-shown), #send[aria-busy]'));

/** @param {string} text */
export async function say(text) {
  await message.fill(text);
  await message.press('Enter');
  await sent();
}

export const signIn = () => page.goto(`${url}/#token=${token}`);

/** @param {string} id */
export async function open(id) {
  await page.evaluate((/** @type {string} */ hash) => (location.hash = hash), `session=${id}`);
  await page.locator('#session-id', { hasText: id }).waitFor({ state: 'attached' });
}

/** Begins a new session with `text`. @param {string} text */
export async function start(text) {
  await press('New session');
  await see('#welcome');
  await say(text);
}

/** @param {string} name */
export async function shoot(name) {
  const folder = process.env.KEELWORK_SCREENSHOTS;
  if (!folder) return;
  const viewport = page.viewportSize();
  for (const [width, size] of Object.entries(
    viewport.width === NARROW.width ? { narrow: NARROW } : { wide: WIDE, narrow: NARROW },
  )) {
    await page.setViewportSize(size);
    for (const colorScheme of ['dark', 'light']) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: join(folder, `${name}-${width}-${colorScheme}.png`) });
    }
  }
  await page.setViewportSize(viewport);
}

/** Runs each test in order, on the one page. @param {(() => Promise<unknown>)[]} tests */
export async function run(...tests) {
  let running = '';
  try {
    for (const test of tests) {
      running = test.name;
      await test();
      assert.deepEqual(faults, []);
    }
  } catch (error) {
    console.error(`${running} failed`, faults, await page.locator('body').innerText());
    await shoot('failure');
    throw error;
  } finally {
    await browser.close();
  }
}
