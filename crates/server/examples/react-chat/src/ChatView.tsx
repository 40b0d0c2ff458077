// The conversation, and the box to write in.

import { type Chat, useChat } from '@ai-sdk/react';
import { type UIMessage, isFileUIPart, isTextUIPart } from 'ai';
import { type SyntheticEvent, useRef, useState } from 'react';

import { PartView } from './PartView';
import { cancel } from './chat';

export function ChatView({ chat }: { chat: Chat<UIMessage> }) {
  const { messages, status, error, sendMessage, regenerate } = useChat({ chat });
  const [text, setText] = useState('');
  const [edited, setEdited] = useState<UIMessage>();
  const picker = useRef<HTMLInputElement>(null);
  const isBusy = status === 'submitted' || status === 'streaming';

  function edit(message: UIMessage) {
    const texts = message.parts.filter(isTextUIPart);
    setEdited(message);
    setText(texts.map((part) => part.text).join(''));
  }

  function send(event: SyntheticEvent<HTMLFormElement>) {
    event.preventDefault();
    const files = edited ? edited.parts.filter(isFileUIPart) : (picker.current?.files ?? undefined);
    void sendMessage({ text, files, messageId: edited?.id });
    setText('');
    setEdited(undefined);
    event.currentTarget.reset();
  }

  return (
    <main>
      {messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, place) => (
            <PartView key={place} part={part} chat={chat} />
          ))}
          {!isBusy && message.role === 'user' && <button onClick={() => edit(message)}>Edit</button>}
          {!isBusy && message.role === 'assistant' && (
            <button onClick={() => regenerate({ messageId: message.id })}>Regenerate</button>
          )}
        </article>
      ))}
      {error && <p role="alert">{error.message}</p>}
      <form onSubmit={send}>
        <input name="text" aria-label="Message" required value={text} onChange={(event) => setText(event.target.value)} />
        <input ref={picker} type="file" aria-label="Files" multiple />
        <button disabled={isBusy}>Send</button>
        <button type="button" disabled={!isBusy} onClick={() => cancel(chat)}>
          Stop
        </button>
      </form>
    </main>
  );
}
