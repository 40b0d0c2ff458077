// A whole chat on AG-UI, through the protocol's own client, which also checks the order and the shape of events.

import assert from 'node:assert/strict';

import { letModelGoOn, load, url } from '../harness.js';
import { PIXEL, headers, scene, setTheme, stored, until } from './server.js';

const { HttpAgent } = load('@ag-ui/client');

/** @typedef {{id: string, role: string, content?: unknown, toolCalls?: {function: {name: string}}[]}} Message */

/** @param {string} threadId */
const blank = (threadId) => new HttpAgent({ url: `${url}/agui`, headers, threadId });

/** Gives the run's last event. @param {any} agent @param {object} parameters */
async function run(agent, parameters = {}) {
  /** @type {any} */
  let last;
  await agent.runAgent({ tools: [setTheme], ...parameters }, { onEvent: (/** @type {any} */ seen) => void (last = seen.event) });
  return last;
}

/** A page that has just loaded the thread. @param {string} threadId */
async function open(threadId) {
  const agent = blank(threadId);
  await run(agent);
  return agent;
}

/** @param {any} agent @param {unknown} content @param {object} [parameters] */
function say(agent, content, parameters) {
  agent.addMessage({ id: crypto.randomUUID(), role: 'user', content });
  return run(agent, parameters);
}

/** @param {{messages: Message[]}} agent */
const brief = (agent) =>
  agent.messages.map(({ role, content, toolCalls }) =>
    Array.isArray(content) ? content.map((part) => part.type).join() : content || `${role} ${toolCalls?.[0].function.name}`,
  );

/** @param {{threadId: string, messages: Message[]}} agent */
const assertSameAfterReload = async (agent) => assert.deepEqual(brief(await open(agent.threadId)), brief(agent));

await scene('regenerate, and edit under a new id or the same', async (id) => {
  let agent = await open(id);
  await say(agent, 'One');
  await say(agent, 'Two');
  agent.setMessages(agent.messages.slice(0, 3));
  await run(agent);
  assert.deepEqual(brief(agent), ['One', 'Reply 1 to One', 'Two', 'Reply 3 to One, Two']);

  agent = await open(id);
  agent.setMessages(agent.messages.slice(0, 2));
  await say(agent, 'Dos');
  assert.deepEqual(brief(agent), ['One', 'Reply 1 to One', 'Dos', 'Reply 4 to One, Dos']);
  agent.setMessages([{ ...agent.messages[0], content: 'Uno' }]);
  await run(agent);
  assert.deepEqual(brief(agent), ['Uno', 'Reply 5 to Uno']);
  // A client that sends only its last message withdraws nothing.
  agent.setMessages([]);
  await say(agent, 'Dos');
  assert.deepEqual(brief(agent), ['Uno', 'Reply 5 to Uno', 'Dos', 'Reply 6 to Uno, Dos']);
  await assertSameAfterReload(agent);
});

await scene("a tab that is out of date catches up, and withdraws nothing of the other's", async (id) => {
  const one = await open(id);
  await say(one, 'A');
  const other = await open(id);
  await say(one, 'B');
  await say(other, 'C');
  assert.deepEqual(brief(other), ['A', 'Reply 7 to A', 'B', 'Reply 8 to A, B', 'C', 'Reply 9 to A, B, C']);

  one.setMessages(one.messages.slice(0, 1));
  await assert.rejects(run(one), /session\.out_of_date/);
  await run(Object.assign(one, { messages: [] }));
  other.setMessages([{ ...other.messages[0], content: 'Z' }]);
  await run(other);
  await say(one, 'D');
  assert.deepEqual(brief(one), ['Z', 'Reply 10 to Z', 'D', 'Reply 11 to Z, D']);

  other.setState({});
  await say(other, 'E');
  assert.equal(brief(other).at(-1), 'Reply 12 to Z, D, E');
});

await scene('a retry goes on from the failure', async (id) => {
  const agent = await open(id);
  assert.equal((await say(agent, 'Fail')).code, 'model.unavailable');
  assert.equal((await run(agent)).outcome.type, 'success');
  assert.deepEqual(brief(agent), ['Fail', 'assistant cart', '1 item', 'Done: 1 item']);
  assert.equal((await stored(id, 'tool.result')).length, 1);
});

await scene('a frontend tool runs after the approval before it, also after a reload', async (id) => {
  await say(await open(id), 'Batch');
  const agent = await open(id);
  const [{ id: interruptId }] = agent.pendingInterrupts;
  const payload = { approved: true, arguments: { usd: 1 } };
  const { outcome } = await run(agent, { resume: [{ interruptId, status: 'resolved', payload }] });
  const [toolCallId] = outcome.pendingToolCallIds;
  assert.deepEqual((await stored(id, 'tool.dispatched'))[0].arguments, { usd: 1 });
  agent.addMessage({ id: 'result', role: 'tool', toolCallId, content: 'set' });
  await run(agent);
  assert.equal(brief(agent).at(-1), 'Done: set');
  assert.equal(agent.messages.filter((/** @type {any} */ message) => message.toolCallId === toolCallId).length, 1);
});

await scene("a frontend tool's result that comes with the next message is kept", async (id) => {
  const agent = await open(id);
  const [toolCallId] = (await say(agent, 'Theme')).outcome.pendingToolCallIds;
  agent.addMessage({ id: 'result', role: 'tool', toolCallId, content: 'set' });
  assert.equal((await say(agent, 'Thanks')).outcome.type, 'success');
  const results = [...(await stored(id, 'tool.result')), ...(await stored(id, 'tool.finished'))];
  assert(!results.some((result) => result.status === 'unknown'), JSON.stringify(results));
});

await scene('a read-only tool that the page never ran does not hold up a regeneration', async (id) => {
  const agent = await open(id);
  await say(agent, 'Theme', { tools: [{ ...setTheme, metadata: { readOnly: true } }] });
  agent.setMessages(agent.messages.slice(0, 1));
  assert.equal((await run(agent)).outcome.pendingToolCallIds.length, 1);
});

await scene('a question is an interrupt', async (id) => {
  const agent = await open(id);
  const [{ id: interruptId, message }] = (await say(agent, 'Ask')).outcome.interrupts;
  assert.equal(message, 'Which?');
  await run(agent, { resume: [{ interruptId, status: 'resolved', payload: 'Red' }] });
  assert.match(String(brief(agent).at(-1)), /^Done: .*Red/);
});

await scene('context and state reach the model, and surfaces reach the state', async (id) => {
  const agent = await open(id);
  agent.setState({ ...agent.state, page: 'INVOICE-7' });
  await say(agent, 'Cart', { context: [{ description: 'the user', value: 'ADA' }] });
  assert.deepEqual([agent.state.page, agent.state.cart], ['INVOICE-7', { items: ['SECRET-TEA'] }]);
  assert.deepEqual((await open(id)).state.cart, agent.state.cart);
  await say(agent, 'Think');
  const told = JSON.stringify(await stored(id, 'user.message'));
  assert(told.includes('the user: ADA') && told.includes('INVOICE-7') && !told.includes('SECRET-TEA'), told);
  assert.deepEqual(agent.messages.slice(-2).map((/** @type {Message} */ it) => it.role), ['reasoning', 'assistant']);
  await assertSameAfterReload(agent);
});

await scene('files are kept over a reload and an edit', async (id) => {
  const image = { type: 'image', source: { type: 'data', value: PIXEL, mimeType: 'image/png' } };
  const source = { type: 'data', value: btoa('a,b\n'), mimeType: 'text/csv' };
  await say(await open(id), [{ type: 'text', text: 'See' }, image, { type: 'document', source }]);
  const agent = await open(id);
  const [first] = agent.messages;
  assert.equal(await (await fetch(url + first.content[2].source.value, { headers })).text(), 'a,b\n');
  agent.setMessages([{ ...first, content: [{ type: 'text', text: 'Read' }, first.content[2]] }]);
  await run(agent);
  assert.match(String(brief(agent).at(-1)), /to Read with 1 file$/);

  agent.setMessages([{ ...first, content: [{ type: 'text', text: 'Read' }, image] }]);
  await run(agent);
  assert.equal((await stored(id, 'user.message')).at(-1).parts[1].type, 'image');
});

await scene('a reload in mid-reply gets the text so far, and a lost reply is not written twice', async (id) => {
  const first = await open(id);
  const lost = say(first, 'Slow');
  await until(() => brief(first).at(-1) === 'Once upon ');
  await first.detachActiveRun();
  await lost;
  const agent = blank(id);
  const reloaded = run(agent);
  await until(() => brief(agent).at(-1) === 'Once upon ');
  letModelGoOn();
  await reloaded;
  assert.deepEqual(brief(agent), ['Slow', 'Once upon a time.']);

  first.setMessages(first.messages.slice(0, 1));
  await run(first);
  assert.deepEqual([brief(first), (await stored(id, 'turn.started')).length], [brief(agent), 1]);
});
