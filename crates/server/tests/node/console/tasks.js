// The console's tasks and schedules.

import assert from 'node:assert/strict';

import { open, page, press, run, see, seeNo, shoot, signIn } from './page.js';

async function tasksAndSchedulesAreShown() {
  await open('s');
  await see('.task', /refund.*needs approval.*ch_82/s);
  await see('.task', /crawl.*running.*<img src=x>/s);
  await see('.task', /audit.*completed.*Three invoices are overdue/s);
  await see('.schedule', /nightly.*30 2 \* \* \* · Europe\/Oslo.*Next .* 0 runs/s);
  assert.equal(await page.locator('#details img').count(), 0);
  await shoot('tasks');
}

async function deletingNamesWhatGoesWithTheSession() {
  await press('Delete');
  await see('dialog li', "The schedule nightly: Check last night's backup");
  await see('dialog li', 'The task crawl');
  await shoot('delete');
  await press('Cancel', 'dialog');
}

async function tasksAndSchedulesAreControlled() {
  await press('Approve', '#tasks');
  await see('.task', /refund.*completed/s);
  await press('Cancel task crawl');
  await see('.task', /crawl.*cancelled/s);
  await press('Remove schedule nightly');
  await press('Remove', 'dialog');
  await seeNo('.schedule');
  await page.getByRole('link', { name: 'audit', exact: true }).press('Enter');
  await see('.user', 'Check every invoice');
}

await run(signIn, tasksAndSchedulesAreShown, deletingNamesWhatGoesWithTheSession, tasksAndSchedulesAreControlled);
