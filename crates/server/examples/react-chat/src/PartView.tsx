// One part of a message: text, reasoning, a file, or a call and what it asks of the user.

import type { Chat } from '@ai-sdk/react';
import { type DynamicToolUIPart, type ToolUIPart, type UIMessage, getToolName, isToolUIPart } from 'ai';

type Props<Part> = { part: Part; chat: Chat<UIMessage> };

export function PartView({ part, chat }: Props<UIMessage['parts'][number]>) {
  if (isToolUIPart(part)) return <CallView part={part} chat={chat} />;
  switch (part.type) {
    case 'text':
      return <p>{part.text}</p>;
    case 'reasoning':
      return (
        <details>
          <summary>Reasoning</summary>
          {part.text}
        </details>
      );
    case 'file':
      return part.mediaType.startsWith('image/') ? <img src={part.url} alt={part.filename} /> : <p>{part.filename}</p>;
    default:
      return null;
  }
}

function CallView({ part, chat }: Props<ToolUIPart | DynamicToolUIPart>) {
  const tool = getToolName(part);
  if (tool === 'question' && part.state === 'input-available') {
    const { question } = part.input as { question: string };
    const answer = (form: FormData) => chat.addToolOutput({ tool, toolCallId: part.toolCallId, output: form.get('answer') });
    return (
      <form action={async (form) => await answer(form)}>
        <label>
          {question} <input name="answer" required />
        </label>
        <button>Answer</button>
      </form>
    );
  }
  return (
    <p>
      <code>
        {tool} {JSON.stringify(part.input)}
      </code>{' '}
      {part.state === 'approval-requested' ? (
        <>
          <button onClick={() => chat.addToolApprovalResponse({ id: part.approval.id, approved: true })}>Approve</button>
          <button onClick={() => chat.addToolApprovalResponse({ id: part.approval.id, approved: false })}>Deny</button>
        </>
      ) : (
        <small>{part.state}</small>
      )}
    </p>
  );
}
