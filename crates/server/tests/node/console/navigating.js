// Signing in and out, the list of sessions, the keyboard, and a phone's screen.

import assert from 'node:assert/strict';

import { token, url } from '../harness.js';
import {
  NARROW,
  WIDE,
  api,
  buttonNamed,
  message,
  open,
  page,
  press,
  run,
  see,
  seeNo,
  seed,
  shoot,
  start,
  texts,
} from './page.js';

const search = page.getByLabel('Search sessions');
const count = async () => (await api('GET', 'sessions?limit=1000')).sessions.length;

async function wrongTokenIsRefused() {
  await seed('oldest', 'Echo a first message that is too long for a title, and which ends with the word zebra');
  await Promise.all(Array.from({ length: 150 }, (_, number) => api('POST', 'sessions', { id: `empty-${number}` })));
  await Promise.all([seed('asks', 'Transfer the rent'), seed('fails', 'Fail at once')]);
  await page.goto(url);
  await page.getByLabel('Token').fill('wrong');
  await page.keyboard.press('Enter');
  await see('#refused');
  await page.getByLabel('Token').fill(token);
  await page.keyboard.press('Enter');
}

async function rowsSayHowTheirSessionsStand() {
  await start('Tell me a story');
  await see('#sessions a', /Tell me a story.*running/);
  await see('#sessions a', /Transfer the rent.*needs approval/);
  await see('#sessions a', /Fail at once.*failed/);
  await shoot('list');
  await press('Cancel turn');
  await page.getByLabel('Status').selectOption('Failed');
  await seeNo('#sessions a', 'Transfer');
  assert.deepEqual(await texts('#sessions .cut'), ['Fail at once']);
  await page.getByLabel('Status').selectOption('All');
  await see('#sessions a', 'Transfer');
}

async function searchAndScrollingReachTheOldest() {
  assert.equal(await page.locator('#sessions a').count(), 50);
  await search.fill('ZEBRA');
  await seeNo('#sessions a', 'Transfer');
  assert.match((await texts('#sessions .cut')).join('|'), /^Echo a first[^|]*$/);
  await search.fill('giraffe');
  await see('#no-sessions', 'No session matches');
  await search.fill('');
  for (const shown of [50, 100, 150]) await page.locator(`#sessions li:nth-child(${shown})`).scrollIntoViewIfNeeded();
  await page.locator('#sessions a', { hasText: 'Echo a first' }).click();
  await see('.assistant', 'zebra');
  assert.equal(await page.locator('#sessions a').count(), await count());
}

async function sessionIsRenamed() {
  await press('Rename');
  await page.getByRole('textbox', { name: 'Title' }).fill('Stripes');
  await page.keyboard.press('Enter');
  await Promise.all([see('h1', 'Stripes'), see('#sessions a', 'Stripes')]);
}

async function doubleClickForksOnce() {
  const before = await count();
  let forks = 0;
  page.on('request', (/** @type {{url(): string}} */ sent) => (forks += Number(sent.url().endsWith('/fork'))));
  // The server is quick enough to answer between the two clicks.
  await buttonNamed('Fork').hover();
  await page.mouse.down();
  await page.mouse.up();
  await see('.rule', 'Forked from oldest');
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await see('#totals', 'Nothing spent since the fork');
  // And it may also be too slow to.
  await buttonNamed('Fork after turn 1').evaluate((/** @type {HTMLElement} */ button) => [
    button.click(),
    button.click(),
  ]);
  await page.locator('.rule', { hasText: /Forked from (?!oldest)/ }).waitFor();
  assert.deepEqual([forks, await count()], [2, before + 2]);
  await press('Delete');
  await press('Delete', 'dialog');
  await see('#welcome');
  assert.equal(await count(), before + 1);
}

async function approveIsOneTabFromTheList() {
  await page.locator('#sessions a').first().focus();
  await page.keyboard.press('Tab');
  await see('#show-plugins:focus');
  await page.keyboard.press('Shift+Tab');
  const place = (await texts('#sessions .cut')).indexOf('Transfer the rent');
  for (let step = 0; step < place; step++) await page.keyboard.press('ArrowDown');
  await page.keyboard.press('Enter');
  await see('.request:focus');
  await page.keyboard.press('Tab');
  await see('button:focus', /^Approve$/);
}

/** @param {{boundingBox(): Promise<{x: number, y: number, width: number, height: number}>}} control */
async function assertOnScreen(control) {
  const { x, y, width, height } = await control.boundingBox();
  assert(x >= 0 && y >= 0 && x + width <= NARROW.width && y + height <= NARROW.height, `${control} is at ${x}, ${y}`);
}

async function phoneLoadsWithItsControlsOnScreen() {
  await page.setViewportSize(NARROW);
  await page.reload();
  await see('.request:focus');
  await Promise.all(['Sessions', 'Details', 'Approve', 'Send'].map((name) => assertOnScreen(buttonNamed(name))));
  assert.deepEqual(await page.evaluate(() => [scrollY, document.documentElement.scrollWidth]), [0, NARROW.width]);
  await press('Details');
  await assertOnScreen(buttonNamed('Delete'));
  await shoot('details');
  await page.keyboard.press('Escape');
  await press('Sessions');
  await assertOnScreen(buttonNamed('Sign out'));
  await shoot('drawer');
  await page.locator('#sessions a', { hasText: 'Fail at once' }).click();
  await see('h1', 'Fail at once');
  await seeNo('nav');
  await page.setViewportSize(WIDE);
}

async function signingOutForgetsTheTokenAndTheDrafts() {
  await message.fill('A secret');
  await press('Sign out');
  await see('#login');
  assert.deepEqual(await page.evaluate(() => Object.keys(sessionStorage)), []);
  assert.deepEqual(await texts('#sessions a'), []);
}

async function tokenInALinkLeavesTheHistory() {
  await page.goto(`${url}/console/#token=${token}`);
  await see('#sessions a');
  await open('fails');
  await page.goBack();
  assert(!page.url().includes(token));
}

await run(
  wrongTokenIsRefused,
  rowsSayHowTheirSessionsStand,
  searchAndScrollingReachTheOldest,
  sessionIsRenamed,
  doubleClickForksOnce,
  approveIsOneTabFromTheList,
  phoneLoadsWithItsControlsOnScreen,
  signingOutForgetsTheTokenAndTheDrafts,
  tokenInALinkLeavesTheHistory,
);
