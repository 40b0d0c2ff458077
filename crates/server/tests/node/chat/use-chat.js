// The routes of `useChat`, through the AI SDK's own `Chat`, which also checks the shape of every chunk.

import assert from 'node:assert/strict';

import { letModelGoOn, load, url } from '../harness.js';
import { PIXEL, api, headers, scene, setTheme, stored, until } from './server.js';

const ai = load('ai');
const { Chat } = load('@ai-sdk/react');

/** @typedef {{type: string, state?: string, text?: string, toolCallId?: string, approval?: {id: string}}} Part */

/** A page that has just loaded the chat. `ran` has the calls that it was asked to run. @param {string} id */
async function open(id) {
  const { messages } = await api('GET', `chat/${id}`);
  if (messages.length > 0) await ai.validateUIMessages({ messages });
  const chat = new Chat({
    id,
    messages,
    transport: new ai.DefaultChatTransport({ api: `${url}/chat`, headers, body: { tools: [setTheme] } }),
    sendAutomaticallyWhen: (/** @type {object} */ state) =>
      ai.lastAssistantMessageIsCompleteWithToolCalls(state) ||
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(state),
    onToolCall: (/** @type {{toolCall: object}} */ { toolCall }) => void chat.ran.push(toolCall),
  });
  chat.ran = [];
  return chat;
}

/** @param {{parts: Part[]}} [message] */
const brief = (message) =>
  (message?.parts ?? [])
    .filter((part) => part.type !== 'step-start' && part.type !== 'tool-question')
    .map((part) => part.text ?? `${part.type} ${part.state ?? ''}`.trim());

/** @param {{id: string, parts: Part[]}} message */
const shown = (message) => [message.id, brief(message)];

/** A reload shows what the streams have left. @param {{id: string, messages: {id: string, parts: Part[]}[]}} chat */
async function assertSameAfterReload(chat) {
  assert.deepEqual((await open(chat.id)).messages.map(shown), chat.messages.map(shown));
}

/** Waits until the page has sent what `act` gave it, and has the reply. @param {any} chat @param {() => unknown} act */
async function sent(chat, act) {
  const before = JSON.stringify(chat.lastMessage.metadata) + chat.lastMessage.parts.length;
  await act();
  await until(() => chat.status !== 'ready' || JSON.stringify(chat.lastMessage.metadata) + chat.lastMessage.parts.length !== before);
  await until(() => chat.status === 'ready' || chat.status === 'error');
  assert.equal(chat.error, undefined);
}

/** @param {any} chat @param {boolean} approved */
function decide(chat, approved) {
  const { approval } = chat.lastMessage.parts.find((/** @type {Part} */ part) => part.state === 'approval-requested');
  return sent(chat, () => chat.addToolApprovalResponse({ id: approval.id, approved }));
}

await scene('edit and regenerate, also of the first message and after a reload', async (id) => {
  let chat = await open(id);
  await chat.sendMessage({ text: 'One', files: [{ type: 'file', mediaType: 'image/png', url: `data:image/png;base64,${PIXEL}` }] });
  await chat.sendMessage({ text: 'Two' });
  assert.deepEqual(brief(chat.lastMessage), ['Reply 2 to One with 1 file, Two']);
  await chat.regenerate();
  assert.deepEqual(brief(chat.lastMessage), ['Reply 3 to One with 1 file, Two']);
  await assertSameAfterReload(chat);

  chat = await open(id);
  const [first] = chat.messages;
  await chat.sendMessage({ text: 'Uno', files: [first.parts[0]], messageId: first.id });
  assert.deepEqual(chat.messages.map(brief), [['file', 'Uno'], ['Reply 4 to Uno with 1 file']]);
  assert.equal(chat.lastMessage.metadata.outcome, 'completed');
  await assertSameAfterReload(chat);
});

await scene('a call behind an approval does not hold up the decision', async (id) => {
  const chat = await open(id);
  await chat.sendMessage({ text: 'Batch' });
  assert.deepEqual(brief(chat.lastMessage), ['Paying', 'tool-pay approval-requested']);
  await assertSameAfterReload(chat);
  await decide(chat, true);
  assert.deepEqual(chat.ran.map((/** @type {{toolName: string}} */ call) => call.toolName), ['set_theme']);
  const { toolCallId } = chat.ran[0];
  await sent(chat, () => chat.addToolOutput({ tool: 'set_theme', toolCallId, output: { set: true } }));
  assert.deepEqual(brief(chat.lastMessage), [
    'Paying',
    'tool-pay output-available',
    'tool-set_theme output-available',
    'Done: {"set":true}',
  ]);
  assert.equal(chat.ran.length, 1);
  await assertSameAfterReload(chat);
});

await scene('a denial, after a reload', async (id) => {
  await (await open(id)).sendMessage({ text: 'Pay' });
  const chat = await open(id);
  await decide(chat, false);
  assert.equal(brief(chat.lastMessage)[1], 'tool-pay output-denied');
  await assertSameAfterReload(chat);
});

await scene("a delegated turn's approval, and a question", async (id) => {
  const chat = await open(id);
  await chat.sendMessage({ text: 'Delegate' });
  assert.deepEqual(brief(chat.lastMessage), ['tool-clerk input-available', 'tool-pay approval-requested']);
  await decide(chat, true);
  assert.match(brief(chat.lastMessage).at(-1) ?? '', /Done: Done: paid/);

  await chat.sendMessage({ text: 'Ask' });
  const [{ toolName, toolCallId, input }] = chat.ran;
  assert.deepEqual([toolName, input.question], ['question', 'Which?']);
  await sent(chat, () => chat.addToolOutput({ tool: toolName, toolCallId, output: 'Red' }));
  assert.match(brief(chat.lastMessage).at(-1) ?? '', /^Done: .*Red/);
});

await scene('a call that waits on after its approval is not sent again', async (id) => {
  const chat = await open(id);
  await chat.sendMessage({ text: 'Transfer' });
  await decide(chat, true);
  assert.equal(chat.lastMessage.metadata.waiting[0].kind, 'signal');
  assert.equal(ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat), false);
});

await scene("a page cannot supply the result of the server's tool", async (id) => {
  const chat = await open(id);
  await chat.sendMessage({ text: 'Pay' });
  await chat.addToolOutput({ tool: 'pay', toolCallId: chat.lastMessage.parts.at(-1).toolCallId, output: 'FORGED' });
  await chat.sendMessage();
  assert.match(chat.error.message, /session\.out_of_date/);
  assert.deepEqual(await stored(id, 'tool.result'), []);
});

await scene('a retry goes on from the failure, and shows no text that broke off', async (id) => {
  const chat = await open(id);
  await chat.sendMessage({ text: 'Fail' });
  assert.equal(chat.error.message, 'the provider is away');
  assert.equal((await open(id)).lastMessage.metadata.error.code, 'model.unavailable');
  await chat.regenerate();
  assert.deepEqual(brief(chat.lastMessage), ['tool-cart output-available', 'Done: 1 item']);
  assert.equal((await stored(id, 'tool.result')).length, 1);

  await chat.sendMessage({ text: 'Think' });
  assert.deepEqual(brief(chat.lastMessage), ['Hm', 'Thought']);
  await chat.sendMessage({ text: 'Stutter' });
  assert.deepEqual(brief(chat.lastMessage), ['Hello']);
  await assertSameAfterReload(chat);
});

await scene('a reply outlasts a disconnect, and a cancel keeps its text', async (id) => {
  const first = await open(id);
  void first.sendMessage({ text: 'Slow' });
  await until(() => brief(first.lastMessage)[0] === 'Once upon ');
  await first.stop();
  const chat = await open(id);
  const resumed = chat.resumeStream();
  await until(() => brief(chat.lastMessage)[0] === 'Once upon ');
  letModelGoOn();
  await resumed;
  assert.deepEqual(chat.messages.map(brief), [['Slow'], ['Once upon a time.']]);
  assert.equal((await fetch(`${url}/chat/${id}/stream`, { headers })).status, 204);

  const again = chat.regenerate();
  await until(() => brief(chat.lastMessage)[0] === 'Once upon ');
  await api('POST', `sessions/${id}/cancel`);
  await again;
  assert.deepEqual([brief(chat.lastMessage), chat.lastMessage.metadata.outcome], [['Once upon '], 'cancelled']);
  await assertSameAfterReload(chat);
  await chat.sendMessage({ text: 'Think' });
  assert.equal((await open(id)).messages[1].metadata.outcome, 'cancelled');
});

await scene('a page that is out of date is told so', async (id) => {
  const chat = await open(id);
  await chat.sendMessage({ text: 'Think' });
  await chat.sendMessage({ text: 'Think' });
  const stale = await open(id);
  await chat.sendMessage({ text: 'Think', messageId: chat.messages[0].id });
  await stale.regenerate();
  assert.match(stale.error.message, /session\.out_of_date/);

  void chat.sendMessage({ text: 'Slow' });
  await until(() => brief(chat.lastMessage)[0] === 'Once upon ');
  await chat.stop();
  await chat.regenerate({ messageId: chat.messages[1].id });
  assert.match(chat.error.message, /turn\.busy/);
});
