// What the server sends, as far as the console reads it.

/**
 * @typedef {{input: number, output: number}} Usage
 * @typedef {{code: string, message: string}} Fault
 * @typedef {{url: string, title?: string, quote?: string, span: {start: number, end: number}}} Citation
 * @typedef {{type: 'text', text: string, source?: string, citations?: Citation[]}} TextPart
 * @typedef {{type: 'image', blob: string, name?: string, width: number, height: number}} ImagePart
 * @typedef {{type: 'file', blob: string, media_type: string, name?: string, bytes?: number, pages?: number,
 *   seconds?: number}} FilePart
 * @typedef {TextPart | ImagePart | FilePart | {type: 'reasoning', text: string}
 *   | {type: 'tool_call', id: string, name: string, arguments: unknown}} Part
 * @typedef {{diff?: unknown, cut?: unknown, exit?: string | {code: number}, output_bytes?: number}} Details
 * @typedef {{tool: string, status: string, input?: string, output?: string, sources?: string[]}} HostedCall
 */

/**
 * An event, or a feed's own notice. Only a stored event has a `seq`.
 * @typedef {{session: string, turn: number, seq?: number, at: string} & (
 *   | {type: 'turn.started', origin: string}
 *   | {type: 'turn.resumed' | 'step.started' | 'lagged' | 'ready' | 'task.waiting'}
 *   | {type: 'turn.ended', outcome: string, error: Fault | null, limit?: string}
 *   | {type: 'turn.handed_off', agent: string | null}
 *   | {type: 'turn.withdrawn', from: number}
 *   | {type: 'user.message', parts: Part[], entry?: string}
 *   | {type: 'inbox.delivered', parts: Part[], entry: string}
 *   | {type: 'inbox.dropped', entry: string, error: Fault | null, withdrawn?: boolean}
 *   | {type: 'assistant.message', parts: Part[], usage: Usage | null, cost_usd: number | null, model: string,
 *       finish: string, cut_short?: boolean, paused?: boolean, warnings?: Fault[], hosted_calls?: HostedCall[]}
 *   | {type: 'assistant.delta', kind: string, text: string}
 *   | {type: 'model.retry', error: Fault}
 *   | {type: 'model.charged', usage: Usage | null, cost_usd: number | null, estimated?: boolean}
 *   | {type: 'tool.requested' | 'tool.dispatched', call: string, tool: string, arguments?: unknown}
 *   | {type: 'tool.started', call: string}
 *   | {type: 'tool.progress', call: string, text: string}
 *   | {type: 'tool.result' | 'tool.finished', call: string, tool: string, status: string, parts: Part[],
 *       details?: Details}
 *   | {type: 'tool.reconciled', call: string, status: string, evidence: string, by?: string}
 *   | {type: 'tool.step_started', call: string, step: string}
 *   | {type: 'tool.step_finished', call: string, step: string, outcome: string, value?: unknown, message?: string}
 *   | {type: 'tool.wait_opened', wait: string, kind: string, call?: string, name?: string, question?: string}
 *   | {type: 'tool.wait_ended', wait: string, outcome: string, value?: unknown, status?: string, evidence?: string}
 *   | {type: 'tool.delegated', call: string, agent: string, child: string}
 *   | {type: 'tool.child_event', call: string, event: Frame}
 *   | {type: 'tool.child_reported', child: string, cost_usd: number | null, spend: {usage: Usage, cost_usd: number}}
 *   | {type: 'approval.requested', approval: string, call: string}
 *   | {type: 'approval.decided', approval: string, approved: boolean, by: string, arguments?: unknown, comment?: string}
 *   | {type: 'approval.cancelled', approval: string}
 *   | {type: 'request.images_omitted', blobs: string[], error: Fault}
 *   | {type: 'request.messages_omitted', messages: number[]}
 *   | {type: 'session.forked', from: string}
 *   | {type: 'surface.published', name: string, version: number, content: unknown}
 *   | {type: 'error', error: Fault})} Frame
 */

/**
 * @typedef {{id: string, title: string | null, status: string | null, has_pending: boolean,
 *   active_at: string}} Summary
 * @typedef {{type?: string | string[]}} Schema
 */

/**
 * An approval, another wait or an unknown call. A server that hides parts of events may give only its ids.
 * @typedef {{session: string, kind: string, approval?: string, wait?: string, call?: string, tool?: string,
 *   arguments?: unknown, reason?: string, preview?: string, approver?: string, step?: string, name?: string,
 *   question?: string, options?: string[], schema?: Schema, cause?: string, key?: string, expires_at?: string,
 *   queue?: string, since?: string, is_ended_by_message?: boolean}} Pending
 */

/**
 * @typedef {{id: string, parent: string, session: string, status: string, prompt: string, reply: string,
 *   started_at: string, ended_at: string | null, approvals: Omit<Pending, 'session' | 'kind'>[],
 *   error: Fault | null}} Task
 * @typedef {{id: string, session: string, prompt: string, cron?: string, zone?: string, next: string | null,
 *   runs: number, last_skip: {due: string, reason: string} | null}} Schedule
 */

// oxlint-disable-next-line unicorn/require-module-specifiers -- it makes this file a module
export {};
