// Drafts, attachments, steering, redoing, and a connection that breaks.

import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';

import { letModelGoOn } from '../harness.js';
import {
  api,
  message,
  open,
  openId,
  page,
  press,
  run,
  say,
  see,
  seeNo,
  seed,
  sent,
  shoot,
  signIn,
  start,
  texts,
} from './page.js';

/** @typedef {{fetch(): Promise<unknown>, abort(): Promise<void>}} Route */

const picker = page.locator('#files');
const notes = { name: 'notes.txt', mimeType: 'text/plain', buffer: Buffer.from('Charged on Monday\n') };

/** A JPEG of 7 MB, with more pixels than a model is given. Padding supplies the bulk, which keeps the test quick. */
async function photo() {
  const url = await page.evaluate(() => {
    const canvas = Object.assign(document.createElement('canvas'), { width: 2016, height: 400 });
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
    pen.fillStyle = 'teal';
    pen.fillRect(0, 0, 2016, 400);
    pen.fillStyle = 'gold';
    pen.fillRect(900, 100, 200, 200);
    return canvas.toDataURL('image/jpeg');
  });
  const buffer = Buffer.concat([Buffer.from(url.split(',')[1], 'base64'), Buffer.alloc(7_000_000)]);
  return { name: 'receipt.jpg', mimeType: 'image/jpeg', buffer };
}

async function draftStaysWithItsSessionThroughAReload() {
  await Promise.all([seed('first', 'Hello'), seed('second', 'Hi')]);
  await open('first');
  await message.fill('Is this the receipt?');
  await picker.setInputFiles([await photo(), notes]);
  await see('#attachments li:has(img)', /receipt\.jpg7\.0 MB/);
  await open('second');
  assert.equal(await message.inputValue(), '');
  assert.deepEqual(await texts('#attachments li'), []);
  await message.fill('Something else');
  await open('first');
  await page.reload();
  await see('#attachments li:has(img)', 'receipt.jpg');
  assert.equal(await message.inputValue(), 'Is this the receipt?');
  await shoot('attachments');
}

async function largePhotoAndDocumentAreSentAndShown() {
  await message.press('Enter');
  await sent();
  await page.waitForFunction(() => document.querySelector('#transcript')?.querySelector('img')?.naturalWidth === 2000);
  assert.deepEqual(await texts('#attachments li'), []);
  await page.getByText('Preview').click();
  await see('.file pre', 'Charged on Monday');
  const [download] = await Promise.all([page.waitForEvent('download'), press('Download notes.txt')]);
  assert.deepEqual([download.suggestedFilename(), await readFile(await download.path())], [notes.name, notes.buffer]);
  await shoot('files');
  await open('second');
  assert.equal(await message.inputValue(), 'Something else');
}

async function refusedFileLeavesTheDraft() {
  await picker.setInputFiles({ name: 'scan.pdf', mimeType: 'application/pdf', buffer: Buffer.from('%PDF-1.4\n') });
  await see('#attachments li');
  await message.press('Enter');
  await see('#problem', 'file.damaged');
  await press('Remove scan.pdf');
  await message.press('Enter');
  await see('.assistant', 'Something else');
}

async function turnIsEditedAndRegenerated() {
  await press('Edit turn 1');
  await see('dialog', 'the 1 later turn');
  await page.getByLabel('Edited message').fill('Good morning');
  await press('Send again');
  await see('.assistant', 'Good morning');
  await press('Regenerate turn 3');
  await see('.ending', 'Turn 4');
  assert.deepEqual(await texts('.user:visible, .assistant:visible'), ['Good morning', 'Noted: Good morning']);
  await see('.withdrawn', 'withdrawn turn');
}

async function reloadJoinsAReplyAndALostAnswerSendsNothingTwice() {
  await start('Tell me a story');
  await see('.streaming', 'Once upon');
  await page.reload();
  await see('.streaming strong', 'Once');
  letModelGoOn();
  await see('.streaming', /^Once upon a time\.$/);
  await page.route('**/steer', (/** @type {Route} */ route) => route.fetch().then(() => route.abort()), { times: 1 });
  await message.fill('Keep it short');
  await message.press('Enter');
  await see('#problem', 'no answer');
  await see('.queued', 'Keep it short');
  // The turn ends while the feed is cut, and the page must catch up by itself.
  await page.evaluate(() => window.stop());
  await see('#status', 'reconnecting');
  letModelGoOn();
  await see('.assistant', 'Noted');
  await see('#status', 'completed');
  // No turn is running now, but the repeat must go where its key is known, also after a reload.
  await page.reload();
  await see('#status', 'completed');
  const [repeat] = await Promise.all([page.waitForRequest(/\/(steer|turns)$/), message.press('Enter')]);
  assert.match(repeat.url(), /steer$/);
  await sent();
  assert.deepEqual(await texts('.user, .assistant'), [
    'Tell me a story',
    'Once upon a time.',
    'Keep it short',
    'Noted: Keep it short',
  ]);
}

async function queuedSteerIsWithdrawnByHandOrByCancel() {
  await start('Tell me a story');
  await see('.streaming', 'Once upon');
  await say('Add a dragon');
  await press('Withdraw');
  await see('.dropped', 'Add a dragon');
  await say('Add a knight');
  await see('.queued', 'Add a knight');
  await shoot('streaming');
  await press('Cancel turn');
  await see('#status', 'cancelled');
  await see('.dropped', /Add a knight.*Withdrawn/);
  await see('.note', 'Cut short');
  assert.deepEqual(await texts('.assistant'), ['Once upon']);
  await see('#totals', 'cost unknown');
  const { turn, outcome } = await api('GET', `sessions/${openId()}`);
  assert.deepEqual([turn, outcome], [1, 'cancelled']);
  await press('Use again');
  assert.equal(await message.inputValue(), 'Add a dragon');
  await press('Resume');
  await seeNo('#status', 'cancelled');
}

async function bannerGoesWhenTheServerIsBack() {
  await open('second');
  await see('#status', 'completed');
  await page.route('**/*', (/** @type {Route} */ route) => route.abort());
  await page.evaluate(() => window.stop());
  await see('#offline', 'cannot be reached');
  await shoot('offline');
  await page.unroute('**/*');
  await seeNo('main *', 'cannot be reached');
  await see('#status', 'completed');
}

await run(
  signIn,
  draftStaysWithItsSessionThroughAReload,
  largePhotoAndDocumentAreSentAndShown,
  refusedFileLeavesTheDraft,
  turnIsEditedAndRegenerated,
  reloadJoinsAReplyAndALostAnswerSendsNothingTwice,
  queuedSteerIsWithdrawnByHandOrByCancel,
  bannerGoesWhenTheServerIsBack,
);
