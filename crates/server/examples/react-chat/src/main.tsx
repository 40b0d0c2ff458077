// Opens the chat that the address names, or a new one.

import { createRoot } from 'react-dom/client';

import { ChatView } from './ChatView';
import { openChat } from './chat';

location.hash ||= crypto.randomUUID();
const chat = await openChat(location.hash.slice(1));
createRoot(document.getElementById('root') ?? document.body).render(<ChatView chat={chat} />);
