// The console's tasks and schedules. With KEELWORK_SCREENSHOTS set to a folder, it also saves what it sees there.

import assert from 'node:assert/strict';
import { join } from 'node:path';

import { launch, token, url } from './harness.js';

const browser = await launch();
try {
  const page = await browser.newPage({ viewport: { width: 1360, height: 960 }, locale: 'en-US' });
  /** @param {string} name */
  const press = (name) => page.getByRole('button', { name, exact: true }).press('Enter');
  /** @param {string} kind @param {RegExp} hasText */
  const card = (kind, hasText) => page.locator(`.panel.${kind}`, { hasText });

  await page.goto(`${url}/#session=s&token=${token}`);
  await card('task', /refund.*needs approval.*ch_82/s).waitFor();
  await card('task', /crawl.*running.*<img src=x>/s).waitFor();
  await card('task', /audit.*completed.*Three invoices are overdue/s).waitFor();
  await card('schedule', /nightly.*30 2 \* \* \* · Europe\/Oslo.*Next .* 0 runs/s).waitFor();
  assert.equal(await page.locator('#background img').count(), 0);
  if (process.env.KEELWORK_SCREENSHOTS)
    await page.screenshot({ path: join(process.env.KEELWORK_SCREENSHOTS, 'tasks.png') });

  await press('Approve pay in task refund');
  await card('task', /refund.*completed/s).waitFor();
  await press('Cancel task crawl');
  await card('task', /crawl.*cancelled/s).waitFor();
  page.once('dialog', (/** @type {{accept(): Promise<void>}} */ dialog) => dialog.accept());
  await press('Remove schedule nightly');
  await card('schedule', /nightly/).waitFor({ state: 'detached' });
  await page.getByRole('link', { name: 'audit', exact: true }).press('Enter');
  await page.locator('#title', { hasText: 'Check every invoice' }).waitFor();
} finally {
  await browser.close();
}
