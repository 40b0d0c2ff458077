// What the console shows of replies, calls and costs.

import assert from 'node:assert/strict';

import { NARROW, WIDE, page, press, run, say, see, shoot, signIn, start, texts } from './page.js';

async function markdownIsDrawn() {
  await start('Explain the double charge');
  await see('#status', 'completed');
  assert.deepEqual(await texts('.assistant :is(h3, h4)'), ['Why it charged twice', 'What to do']);
  assert.deepEqual(await texts('.assistant ol > li > ul code'), ['ch_82']);
  assert.deepEqual(await texts('.assistant blockquote'), ['A retry must reuse its key.']);
  assert.deepEqual(await texts('.assistant td'), ['ch_81', '$49.00', 'ch_82', '$49.00']);
  assert.deepEqual(await texts('.assistant pre'), ['var key = $"order-{order.Id}"; // **not bold**']);
  assert.deepEqual(await texts('.code .faint, .assistant em'), ['c#', 'all']);
  const link = page.getByRole('link', { name: 'the guide' });
  assert.equal(await link.getAttribute('href'), 'https://docs.example/retries');
  assert.equal(await link.getAttribute('rel'), 'noopener noreferrer');
  await shoot('markdown');
  await page.setViewportSize(NARROW);
  assert(await page.locator('#scroller').evaluate((/** @type {Element} */ it) => it.scrollWidth === it.clientWidth));
  await page.setViewportSize(WIDE);
}

async function citationsAreMarkedAndListed() {
  await say('Cite how long a refund takes');
  await see('.sources', 'Refunds take five working days.');
  assert.equal(
    (await texts('.assistant .markdown')).at(-1),
    'In Århus a refund takes five days.1 Elsewhere it takes ten.2',
  );
  assert.equal(await page.locator('sup a').last().getAttribute('href'), 'https://cards.example/faq');
  assert.deepEqual(await texts('.sources a'), ['Refund times', 'https://cards.example/faq']);
  await shoot('citations');
}

async function hostileTextStaysText() {
  await start('Hostile <b>title</b>');
  await see('.request', '<img src=x>\\u{202e}');
  await see('.assistant', '<script>document.title=1</script>');
  await Promise.all(['.user', 'h1', '#sessions a'].map((where) => see(where, '<b>title</b>')));
  assert.equal(await page.locator(':is(main, #sessions) :is(img, script)').count(), 0);
  const hosts = await page
    .locator('.assistant a')
    .evaluateAll((/** @type {HTMLElement[]} */ links) => links.map((link) => link.dataset.host));
  assert.deepEqual(hosts, ['evil.example', 'evil.example']);
  assert.equal(await page.title(), 'Keelwork');
  await shoot('hostile');
}

async function toolsSurfacesAndCostsAreShown() {
  await start('Order 1042 was charged twice. Find out why and fix it.');
  await see('.diff .added', 'order.id');
  await see('#surfaces', 'ch_82');
  await see('#totals', /^6,420 in · 300 out · \$0\.0238$/);
  await see('#status', 'completed');
  await say('Refund the second charge.');
  await see('#status', 'needs approval');
  await shoot('console');
}

async function failedCommandsAndUnknownCostsAreNotHidden() {
  await start('Run the tests');
  await see('#status', 'completed');
  const chips = await page
    .locator('.call .chip')
    .evaluateAll((/** @type {HTMLElement[]} */ all) => all.map((one) => `${one.textContent}: ${one.dataset.tone}`));
  assert.deepEqual(chips, ['ok: good', 'exit 3: bad', 'killed: timed out: bad']);
  await see('.call pre', '2 tests failed');
  await see('#totals', '$0.0079 + 1 call of unknown cost');
  await say('Refuse this');
  await see('.note', 'refused to answer');
  await see('#status', 'failed');
  await say('Fail now');
  await see('.failure', 'The provider refused the key');
  await shoot('failures');
}

async function graphIsDrawn() {
  await press('Plugin graph');
  await page.getByRole('img', { name: /^sessions takes/ }).focus();
  await see('#graph p', 'session-log from sqlite');
}

await run(
  signIn,
  markdownIsDrawn,
  citationsAreMarkedAndListed,
  hostileTextStaysText,
  toolsSurfacesAndCostsAreShown,
  failedCommandsAndUnknownCostsAreNotHidden,
  graphIsDrawn,
);
