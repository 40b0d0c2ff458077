// The official MCP client, with a handshake and without. What the model says is in `tests/server/talker.rs`.

import assert from 'node:assert/strict';

import { api, headers, stored } from './chat/server.js';
import { load, url } from './harness.js';

const { Client, StreamableHTTPClientTransport } = load('@modelcontextprotocol/client');

/** @param {unknown} mode @param {(form: any) => object} [fill] */
async function connect(mode, fill) {
  const options = { capabilities: fill ? { elicitation: {} } : {}, versionNegotiation: { mode } };
  const client = new Client({ name: 'test', version: '1' }, options);
  if (fill) client.setRequestHandler('elicitation/create', (/** @type {any} */ request) => fill(request.params));
  await client.connect(new StreamableHTTPClientTransport(new URL(`${url}/mcp`), { requestInit: { headers } }));
  return client;
}

for (const mode of ['legacy', { pin: '2026-07-28' }]) {
  /** @type {any[]} */
  const forms = [];
  let filled = {};
  const client = await connect(mode, (form) => {
    forms.push(form);
    return filled;
  });
  /** @param {object} args */
  const ask = async (args) => (await client.callTool({ name: 'agent', arguments: args })).structuredContent;
  const { tools } = await client.listTools();
  assert.deepEqual(tools.map((/** @type {any} */ tool) => tool.name), ['agent']);

  const { session, reply } = await ask({ message: 'One' });
  assert.match(reply, /to One$/);
  assert.match((await ask({ message: 'Two', session })).reply, /to One, Two$/);

  filled = { action: 'accept', content: { approved: true } };
  assert.equal((await ask({ message: 'Pay' })).reply, 'Done: paid');
  assert.match(forms.pop().message, /`pay`.*"usd":5/s);
  assert.equal((await ask({ message: 'Delegate' })).reply, 'Done: Done: paid');
  for (filled of [{ action: 'decline' }, { action: 'accept', content: { approved: false } }]) {
    const denied = await ask({ message: 'Pay' });
    assert.equal(denied.outcome, 'completed');
    assert.deepEqual(await stored(denied.session, 'tool.dispatched'), []);
  }
  filled = { action: 'accept', content: { answer: 'Red' } };
  assert.equal((await ask({ message: 'Ask' })).reply, 'Done: Red');
  assert.equal(forms.pop().message, 'Which?');

  // A client with no forms leaves the approval to a person elsewhere, and comes back for the result.
  const plain = await connect(mode);
  const waiting = (await plain.callTool({ name: 'agent', arguments: { message: 'Pay' } })).structuredContent;
  assert.equal(waiting.outcome, 'suspended');
  const [{ approval }] = await stored(waiting.session, 'approval.requested');
  await api('POST', `sessions/${waiting.session}/approvals/${approval}`, { approved: true });
  assert.equal((await ask({ session: waiting.session })).reply, 'Done: paid');

  const slow = `slow-${typeof mode}`;
  const stop = new AbortController();
  const stopped = client.callTool({ name: 'agent', arguments: { message: 'Slow', session: slow } }, { signal: stop.signal });
  const outcome = async () => (await (await fetch(`${url}/sessions/${slow}`, { headers })).json());
  while (!(await outcome()).last_seq);
  stop.abort();
  await assert.rejects(stopped);
  assert.equal((await ask({ session: slow })).outcome, 'cancelled');

  await assert.rejects(client.callTool({ name: 'pay', arguments: {} }), /no tool of that name/);
  await Promise.all([client.close(), plain.close()]);
}
