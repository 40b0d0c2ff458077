// A client with no cast, over the types that `openapi-typescript` makes of `/openapi.json`.

import createClient from 'openapi-fetch';

import type { components, paths } from './api.js';

type Schemas = components['schemas'];

function describe(frame: Schemas['TurnFrame'] | Schemas['FeedFrame']): string | undefined {
  switch (frame.type) {
    case 'assistant.delta':
      return frame.kind === 'text' ? frame.text : undefined;
    case 'assistant.message':
      return frame.parts.map((part) => (part.type === 'tool_call' ? part.name : part.type)).join();
    case 'approval.requested':
      return `approve ${frame.tool}`;
    case 'tool.result':
      return frame.status;
    case 'tool.wait_opened':
      return frame.kind === 'question' ? frame.question : frame.kind;
    case 'tool.child_event':
      return describe(frame.event);
    case 'surface.published':
      return frame.name;
    case 'turn.ended':
    case 'result':
      return frame.error?.code ?? frame.outcome;
    case 'ready':
      return frame.cursor.toFixed();
    default:
      return undefined;
  }
}

export function isOver(result: Schemas['TurnResult']): boolean {
  // @ts-expect-error An outcome is one of a few words, and this is none of them.
  return result.outcome === 'finished';
}

export async function payAndApprove(baseUrl: string, token: string): Promise<string[]> {
  const api = createClient<paths, 'application/json'>({ baseUrl, headers: { authorization: `Bearer ${token}` } });
  const params = { path: { id: 's' } };
  const asked = await api.POST('/sessions/{id}/turns', { params, body: { text: 'Pay' } });
  if (asked.error) throw new Error(asked.error.error.message);
  const pending = await api.GET('/pending');
  const approval = pending.data?.pending.find((item) => item.kind === 'approval')?.approval ?? '';
  const path = { id: 's', approval };
  await api.POST('/sessions/{id}/approvals/{approval}', { params: { path }, body: { approved: true } });
  const page = await api.GET('/sessions/{id}/events', { params });
  return (page.data?.events ?? []).flatMap((event) => describe(event) ?? []);
}
