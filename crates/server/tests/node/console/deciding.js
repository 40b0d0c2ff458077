// Approving, answering and settling in the console.

import assert from 'node:assert/strict';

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

async function approvalOfWriteShowsWhatItReplaces() {
  await start('Move the app to port 9090');
  await see('.request .removed', 'PORT=8080');
  await see('.request .added', 'PORT=9090');
  await shoot('write');
  await press('Approve');
  await see('.remark', 'Approved by ada');
  await see('#status', 'completed');
}

async function approvalIsEdited() {
  await start('Transfer the rent');
  await see('.request', '12345678901234567890');
  await press('Edit the arguments');
  await page.getByLabel('dollars').fill('ninety');
  await press('Approve as edited');
  await see('.request .failure', 'not valid JSON');
  await page.getByLabel('dollars').fill('90');
  await page.getByLabel('memo').fill('Deposit');
  await shoot('edit-approval');
  await press('Approve as edited');
  await see('.assistant', '{"account":12345678901234567890,"dollars":90,"memo":"Deposit"}');
  await see('.remark', /with other arguments.*900/s);
}

async function denialHasANote() {
  await start('Transfer the rent');
  await press('Deny with a note');
  await page.getByLabel('What the model is told').fill('It is paid already');
  await press('Deny');
  await see('.assistant', 'It is paid already');
}

async function messageAsksBeforeItCancelsAnApproval() {
  await start('Transfer the rent');
  await see('#warning', 'approve transfer');
  await message.fill('How much is it?');
  await message.press('Enter');
  await see('dialog', 'The request to approve transfer');
  await shoot('cancels');
  await press('Go back');
  await seeNo('#send[aria-busy]');
  assert.equal((await api('GET', `sessions/${openId()}`)).approvals.length, 1);
  await message.press('Enter');
  await press('Send anyway');
  await sent();
  await see('.assistant', 'How much is it?');
  await seeNo('.request, #warning');
}

async function questionsAreAnswered() {
  await start('Ask me');
  await see('#status', 'needs an answer');
  await press('Mastercard');
  await see('.assistant', 'Mastercard');
  await see('#status', 'completed');
  await say('Name the branch');
  await page.getByLabel('Your answer').fill('fix-retries');
  await shoot('question');
  await press('Answer');
  await see('.assistant', 'fix-retries');
}

async function unknownCallIsSettled() {
  await start('Refund the second charge');
  await press('Approve');
  await see('#status', 'outcome unknown');
  await page.reload();
  await press('Settle');
  await press('It happened');
  await see('.request .failure', 'evidence is empty');
  await page.getByLabel('How do you know?').fill('The gateway lists re_17');
  await shoot('settle');
  await press('It happened');
  await see('.call', /happened.*Settled by ada: The gateway lists re_17/s);
  await see('#status', 'completed');
  assert.deepEqual((await api('GET', `sessions/${openId()}`)).unknown, []);
}

async function durableCallShowsItsSteps() {
  await start('Book my flight');
  await page.getByLabel('Your answer').fill('2');
  await press('Answer');
  await see('.steps li', /reserve.*the line went dead.*outcome unknown/);
  await press('Settle');
  await page.getByLabel('How do you know?').fill('The airline lists seat 14');
  await page.getByLabel('What the step returned').fill('14');
  await shoot('steps');
  await press('It happened');
  await see('.request', 'the signal ticketed');
  assert.deepEqual(await texts('.steps .name'), ['quote', 'How many bags?', 'reserve', 'ticketed']);
  assert.deepEqual(await texts('.steps .chip'), ['done', 'answered', 'happened', 'waits for a signal']);
  // This wait outlasts a message, so nothing is asked.
  await say('Any news?');
  await see('.assistant', 'Any news?');
  await press('Stop waiting');
  await press('Stop waiting', 'dialog');
  await see('.assistant', 'Seat 14, with no ticket');
  await see('.call summary .chip', 'ok');
}

async function delegatedWorkIsShownAndApprovedAtTheRoot() {
  await start('Audit order 1042');
  await see('.request', 'transfer');
  await see('.delegation .assistant', 'The customer is owed $49.');
  await page.reload();
  await see('.delegation .call', /transfer.*needs approval/s);
  await shoot('delegation');
  await press('Approve');
  await see('.delegation .assistant', 'Repaid in full.');
  await see('#status', 'completed');
  await see('#totals', /^10,700 in · 500 out · \$0\.0396$/);
  assert.deepEqual(await texts('.delegation .call b'), ['read', 'transfer']);
  await page.reload();
  await see('#status', 'completed');
  await page.getByText('Work of auditor').click();
  await see('.delegation .assistant', 'Repaid in full.');
}

async function onePageHasAllThatWaits() {
  await Promise.all([seed('a', 'Ask about the card'), seed('b', 'Audit the books'), seed('c', 'Refund it again')]);
  await open('c');
  await press('Approve');
  await see('#status', 'outcome unknown');
  await page.getByRole('link', { name: 'Waiting for a person' }).press('Enter');
  await see('#waiting-count', /^3$/);
  await see('#asking li', /Ask about the card.*Which card/s);
  await see('#asking li', /Audit the books.*transfer/s);
  await see('#asking li', /Refund it again.*outcome unknown/s);
  await shoot('waiting');
  // What is being typed outlasts the changes around it.
  await press('Settle');
  await page.getByLabel('How do you know?').fill('The gateway has no such refund');
  await press('Visa');
  await press('Approve');
  await see('#waiting-count', /^1$/);
  await press('It did not, and no longer can');
  await see('#nothing-waits');
  assert.deepEqual((await api('GET', 'pending')).pending, []);
}

await run(
  signIn,
  approvalOfWriteShowsWhatItReplaces,
  approvalIsEdited,
  denialHasANote,
  messageAsksBeforeItCancelsAnApproval,
  questionsAreAnswered,
  unknownCallIsSettled,
  durableCallShowsItsSteps,
  delegatedWorkIsShownAndApprovedAtTheRoot,
  onePageHasAllThatWaits,
);
