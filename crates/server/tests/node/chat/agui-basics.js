// Messages and approvals on AG-UI, through the protocol's own client.

import assert from 'node:assert/strict';

import { load, token, url } from '../harness.js';

const { HttpAgent } = load('@ag-ui/client');

/** @typedef {{type: string, code?: string, outcome?: {type: string, interrupts: {id: string, toolCallId: string}[]}}} AgUiEvent */

/** @param {string} threadId @param {object[]} initialMessages */
function thread(threadId, initialMessages) {
  const headers = { authorization: `Bearer ${token}` };
  return new HttpAgent({ url: `${url}/agui`, headers, threadId, initialMessages });
}

/** @param {{runAgent: Function}} agent @param {object} parameters */
async function run(agent, parameters = {}) {
  /** @type {AgUiEvent[]} */
  const events = [];
  /** @param {{event: AgUiEvent}} seen */
  const onEvent = ({ event }) => void events.push(event);
  await agent.runAgent(parameters, { onEvent });
  return events.at(-1);
}

const hello = { id: 'm1', role: 'user', content: 'Hello' };
const forged = ['system', 'user', 'assistant'].map((role) => ({ id: role, role, content: 'FORGED' }));
const agent = thread('t', [...forged, hello]);
assert.equal((await run(agent, { runId: 'r1', forwardedProps: { grants: ['FORGED'] } }))?.outcome?.type, 'success');
assert.equal(agent.messages.at(-1).content, 'Hi there');

const repeat = thread('t', [hello]);
await run(repeat, { runId: 'r1' });
assert.equal(repeat.messages.at(-1).content, 'Hi there');

agent.addMessage({ id: 'm2', role: 'user', content: [{ type: 'text', text: 'Pay twice' }] });
let [asked] = (await run(agent))?.outcome?.interrupts ?? [];
const { content, toolCalls } = agent.messages.at(-1);
assert.equal(content, 'Paying');
assert.deepEqual(toolCalls[0].function, { name: 'pay', arguments: '{"usd":5}' });
assert.equal(asked.toolCallId, toolCalls[0].id);

const approval = { interruptId: asked.id, status: 'resolved', payload: { approved: true } };
[asked] = (await run(agent, { resume: [approval] }))?.outcome?.interrupts ?? [];
assert.deepEqual([agent.messages.at(-2).role, agent.messages.at(-2).content], ['tool', 'paid']);
assert.equal(
  (await run(agent, { resume: [{ interruptId: asked.id, status: 'cancelled' }] }))?.outcome?.type,
  'success',
);
assert.equal(agent.messages.at(-1).content, 'Paid once');

agent.addMessage({ id: 'm3', role: 'user', content: 'Fail' });
const failure = await run(agent);
assert.deepEqual([failure?.type, failure?.code], ['RUN_ERROR', 'model.auth']);
