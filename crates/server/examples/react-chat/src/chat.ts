// All that connects `useChat` to Keelwork.

import { Chat } from '@ai-sdk/react';
import {
  DefaultChatTransport,
  type UIMessage,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasDecisions,
  lastAssistantMessageIsCompleteWithToolCalls as hasResults,
} from 'ai';

/** The tools that this page runs. */
const tools = [
  {
    name: 'set_theme',
    description: "Sets the page's colours",
    parameters: { type: 'object', properties: { theme: { enum: ['light', 'dark'] } }, required: ['theme'] },
    // Running it twice does no harm, so nobody need settle a call whose result was lost.
    read_only: true,
  },
];

class Transport extends DefaultChatTransport<UIMessage> {
  /** The server resumes a reply from its start. */
  resumeStreamIsReplay = true;
}

const transport = new Transport({
  api: '/chat',
  // The server has the history, so only the last message is sent.
  prepareSendMessagesRequest: ({ id, messages, trigger, messageId }) => ({
    body: { id, messages: messages.slice(-1), trigger, messageId, tools },
  }),
});

async function load(id: string): Promise<{ messages: UIMessage[]; running: boolean }> {
  const response = await fetch(`/chat/${encodeURIComponent(id)}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** Follows the reply that is under way. If that has just ended, there is no stream, and the history has it. */
async function catchUp(chat: Chat<UIMessage>): Promise<void> {
  await chat.resumeStream();
  if (chat.lastMessage?.role === 'user') chat.messages = (await load(chat.id)).messages;
}

export async function openChat(id: string): Promise<Chat<UIMessage>> {
  const { messages, running } = await load(id);
  const chat: Chat<UIMessage> = new Chat({
    id,
    messages,
    transport,
    sendAutomaticallyWhen: (state) => hasResults(state) || hasDecisions(state),
    onToolCall({ toolCall: { toolName, toolCallId, input } }) {
      if (toolName !== 'set_theme') return;
      document.documentElement.dataset.theme = (input as { theme: string }).theme;
      void chat.addToolOutput({ tool: toolName, toolCallId, output: 'The theme is set.' });
    },
  });
  if (running) void catchUp(chat);
  return chat;
}

/** `chat.stop()` would only disconnect. This stops the turn, and its stream then ends. */
export async function cancel(chat: Chat<UIMessage>): Promise<void> {
  await fetch(`/sessions/${encodeURIComponent(chat.id)}/cancel`, { method: 'POST' });
}
