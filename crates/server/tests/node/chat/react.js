// The React example in Chromium, against two servers on one store. Each reload goes to the other server.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import { launch, letModelGoOn, load, otherUrl, token, url } from '../harness.js';
import { copyBesidePackages, typeCheck } from '../typescript.js';
import { PIXEL } from './server.js';

const folder = copyBesidePackages(join(import.meta.dirname, '../../../examples/react-chat'));
typeCheck(folder);
const entryPoints = [join(folder, 'src/main.tsx')];
const [bundle] = load('esbuild').buildSync({ entryPoints, bundle: true, format: 'esm', write: false }).outputFiles;

const browser = await launch();
const page = await browser.newPage({ extraHTTPHeaders: { authorization: `Bearer ${token}` } });
/** @type {Error[]} */
const faults = [];
page.on('pageerror', (/** @type {Error} */ error) => faults.push(error));
/** @param {string} pattern @param {string} contentType @param {string} body */
const serve = (pattern, contentType, body) =>
  page.route(pattern, (/** @type {{fulfill: Function}} */ route) => route.fulfill({ contentType, body }));
await serve('**/app', 'text/html', readFileSync(join(folder, 'index.html'), 'utf8'));
await serve('**/src/main.tsx', 'text/javascript', bundle.text);

/** @param {string} name */
const press = (name) => page.getByRole('button', { name }).last().click();
/** @param {string | RegExp} text */
const see = (text) => page.getByText(text, { exact: true }).waitFor();
const texts = () => page.locator('article p').allTextContents();
/** @param {string} text */
async function say(text) {
  await page.getByLabel('Message').fill(text);
  await press('Send');
}

await page.goto(`${url}/app#c`);
await say('Slow');
await see('Once upon');
await page.goto(`${otherUrl}/app#c`);
await see('Once upon');
letModelGoOn();
await see('Once upon a time.');
assert.deepEqual(await texts(), ['Slow', 'Once upon a time.']);

await press('Edit');
await say('Hello');
await see('Reply 1 to Hello');
await press('Regenerate');
await see('Reply 2 to Hello');

await page.getByLabel('Files').setInputFiles({ name: 'a.png', mimeType: 'image/png', buffer: Buffer.from(PIXEL, 'base64') });
await say('Look');
await see('Reply 3 to Hello, Look with 1 file');

await say('Theme');
await see('Done: The theme is set.');
assert.equal(await page.locator('html').getAttribute('data-theme'), 'dark');

await say('Pay');
await page.getByRole('button', { name: 'Approve' }).waitFor();
await page.goto(`${url}/app#c`);
await press('Approve');
await see('Done: paid');

await say('Ask');
await page.getByLabel('Which?').fill('Red');
await press('Answer');
await see(/^Done: .*Red/);

await say('Slow');
await see('Once upon');
await page.goto(`${otherUrl}/app#c`);
await see('Once upon');
await press('Stop');
await page.getByRole('button', { name: 'Regenerate' }).last().waitFor();
const before = await texts();
await page.goto(`${url}/app#c`);
await see('Once upon');
assert.deepEqual(await texts(), before);
await page.waitForFunction(() => document.querySelector('img')?.naturalWidth === 1);
if (process.env.KEELWORK_SCREENSHOTS) {
  await page.screenshot({ path: join(process.env.KEELWORK_SCREENSHOTS, 'react-chat.png'), fullPage: true });
}

assert.deepEqual(faults, []);
await browser.close();
