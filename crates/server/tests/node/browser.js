// The console in headless Chromium. With KEELWORK_SCREENSHOTS set to a folder, it also saves what it sees there.

import assert from 'node:assert/strict';
import { join } from 'node:path';

import { launch, letModelGoOn, token, url } from './harness.js';

const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1360, height: 860 }, locale: 'en-US' });

/** @type {string[]} */
const faults = [];
page.on('pageerror', (/** @type {Error} */ error) => faults.push(error.message));
page.on(
  'request',
  (/** @type {{url(): string}} */ sent) => new URL(sent.url()).origin === url || faults.push(sent.url()),
);
page.on(
  'console',
  (/** @type {{text(): string}} */ line) => /Security Policy|Trusted/.test(line.text()) && faults.push(line.text()),
);

/** @param {string} selector @param {string | RegExp} hasText */
const see = (selector, hasText = '') => page.locator(selector, { hasText }).first().waitFor();
/** @param {string} name */
const press = (name) => page.getByRole('button', { name, exact: true }).first().press('Enter');

/** @param {string} text */
async function say(text) {
  await page.getByLabel('Message').fill(text);
  await page.keyboard.press('Enter');
  await page.waitForFunction(() => document.querySelector('textarea')?.value === '');
}

/** @param {string} name @param {string} colorScheme */
async function shoot(name, colorScheme = 'light') {
  await page.emulateMedia({ colorScheme });
  if (process.env.KEELWORK_SCREENSHOTS)
    await page.screenshot({ path: join(process.env.KEELWORK_SCREENSHOTS, `${name}.png`) });
  return page.evaluate(() => getComputedStyle(document.body).backgroundColor);
}

async function startOver() {
  await press('New session');
  await see('h1', 'New session');
}

async function deleteSession() {
  page.once('dialog', (/** @type {{accept(): unknown}} */ dialog) => dialog.accept());
  await press('Delete');
  await page.locator('#remove').waitFor({ state: 'hidden' });
}

async function signIn() {
  await page.goto(url);
  await page.getByLabel('Token').fill('wrong');
  await page.keyboard.press('Enter');
  await see('#refused');
  await page.getByLabel('Token').fill(token);
  await page.keyboard.press('Enter');
  await page.locator('#sessions a').press('Enter');
  await see('#session-id', 's');
  await deleteSession();
}

async function hostileTextStaysText() {
  const hostile = '<img src=x onerror="document.title=1"><script>document.title=1</script> [a](javascript:1) ![b](/b)';
  await say(`Echo ${hostile}`);
  await see('.approval', `${hostile}\\u{202e}`);
  await press('Deny');
  await see('#status', 'completed');
  await Promise.all(
    ['.user', '.assistant', 'h1', '#sessions a', '.verdict'].map((where) =>
      see(where, where === '.verdict' ? 'Denied' : hostile),
    ),
  );
  assert.equal(await page.locator('main :is(img, script, a), #sessions :is(img, script)').count(), 0);
  assert.equal(await page.title(), 'Keelwork');
  await shoot('hostile', 'dark');
}

/** @param {{fetch(): Promise<unknown>, abort(): Promise<void>}} route */
const loseAnswer = (route) => route.fetch().then(() => route.abort());

/** @param {string} text */
async function steerAndLoseTheAnswer(text) {
  await page.route('**/steer', loseAnswer, { times: 1 });
  await page.getByLabel('Message').fill(text);
  await page.keyboard.press('Enter');
  await see('#problem', 'cannot be reached');
}

async function reloadInMidStream() {
  await say('Tell me a story');
  await see('.draft', 'Once upon');
  await page.reload();
  await see('#status', 'running');
  letModelGoOn();
  await see('.draft.joined', 'a time');
  await steerAndLoseTheAnswer('Keep it short');
  await see('.waiting', 'Keep it short');
  await shoot('streaming');
  // The turn ends while the feed is cut, and the page must catch up by itself.
  await page.evaluate(() => window.stop());
  await see('#status', 'reconnecting');
  letModelGoOn();
  await see('.assistant', 'Noted');
  await see('#status', 'completed');
  // No turn is running now, but the repeat must go where its key is known.
  const repeat = page.waitForRequest(/\/(steer|turns)$/);
  await page.getByLabel('Message').press('Enter');
  assert.match((await repeat).url(), /steer$/);
  await page.waitForFunction(() => document.querySelector('textarea')?.value === '');
  const said = await page.locator('.user, .assistant, .draft').allTextContents();
  assert.deepEqual(said, ['Tell me a story', 'Once upon a time.', 'Keep it short', 'Noted.']);
}

async function cancelForkAndDelete() {
  await say('Tell me a story');
  await see('.draft', 'Once upon');
  await press('Cancel turn');
  await see('#status', 'cancelled');
  await press('Resume');
  await see('#status', 'running');
  await press('Cancel turn');
  await see('#status', 'cancelled');
  await press('Fork here');
  await see('.ending', 'Forked from');
  assert.equal(await page.locator('.user').count(), 2);
  await deleteSession();
}

async function imageIsSentAndShown() {
  const buffer = await page.locator('.brand').screenshot();
  await page.locator('#files').setInputFiles({ name: 'logo.png', mimeType: 'image/png', buffer });
  await say('What is in this picture?');
  await page.waitForFunction(() => document.querySelector('main')?.querySelector('img')?.naturalWidth);
  await see('#status', 'completed');
}

async function toolsAreShown() {
  await say('Order 1042 was charged twice. Find out why and fix it.');
  await see('.diff .added', 'order.id');
  await see('#timeline', /6,420 in · 300 out · \$0\.0238/);
  await see('#status', 'completed');
  await say('Good. Now refund the second charge.');
  await see('#status', 'needs approval');
  await see('#surfaces', 'ch_82');
  assert.notEqual(await shoot('console'), await shoot('console-dark', 'dark'));
  await press('Approve');
  await see('#unknown', 'refund');
  await see('#status', 'completed');
  await page.reload();
  await page.locator('#unknown button').press('Enter');
  await see('.call[data-state=unknown] details[open]');
  await shoot('unknown');
}

async function graphIsDrawn() {
  await press('Plugin graph');
  await page.getByRole('img', { name: /^sessions takes/ }).focus();
  await see('#graph p', 'session-log from sqlite');
  await shoot('graph');
  await page.keyboard.press('Escape');
}

try {
  await signIn();
  await hostileTextStaysText();
  await startOver();
  await reloadInMidStream();
  await cancelForkAndDelete();
  await imageIsSentAndShown();
  await startOver();
  await toolsAreShown();
  await graphIsDrawn();

  await page.evaluate(() => sessionStorage.clear());
  await page.goto(`${url}/console/#token=${token}`);
  await page.locator('#sessions a', { hasText: 'Order 1042' }).press('Enter');
  await see('#unknown');
  await page.goBack();
  assert(!page.url().includes(token));
  await page.goForward();
  await see('#unknown');
  await page.setViewportSize({ width: 420, height: 860 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 420);
  await shoot('narrow', 'dark');
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(faults);
  await shoot('failure');
  throw error;
} finally {
  await browser.close();
}
