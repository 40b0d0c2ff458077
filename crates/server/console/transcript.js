// A session's conversation, built one frame at a time.

import { Call } from './call.js';
import { button, chip, el } from './dom.js';
import { content, folded, gist } from './parts.js';

/**
 * @import {Frame} from './api.js'
 * @typedef {{decide: (approval: string, approved: boolean) => unknown, fork: (turn: number) => unknown}} Actions
 */

export class Transcript {
  title = '';
  /** `running`, how the last turn ended, or nothing. */
  status = '';
  /** @type {Map<string, Call>} */
  #calls = new Map();
  /** The calls that wait for a decision, by approval. @type {Map<string, Call>} */
  #asking = new Map();
  /** Messages in the inbox, by entry. @type {Map<string, HTMLElement>} */
  #waiting = new Map();
  /** The reply that is being streamed. @type {HTMLElement | undefined} */
  #draft;
  /** The last turn's ending, which is taken back if the turn goes on. @type {HTMLElement | undefined} */
  #ending;
  #root;
  #banner;
  #actions;

  /** @param {HTMLElement} root @param {HTMLElement} banner @param {Actions} actions */
  constructor(root, banner, actions) {
    this.#root = root;
    this.#banner = banner;
    this.#actions = actions;
    root.replaceChildren();
    banner.hidden = true;
  }

  /** Forgets streamed text, which the stored message replaces. */
  dropDraft() {
    this.#draft?.remove();
    this.#draft = undefined;
  }

  /** @param {Frame} frame */
  apply(frame) {
    switch (frame.type) {
      case 'turn.resumed':
        this.#ending?.remove();
        this.status = 'running';
        break;
      case 'turn.started':
        this.#ending = undefined;
        this.status = 'running';
        break;
      case 'turn.ended':
        return this.#end(frame);
      case 'inbox.delivered': {
        const message = el('div', 'user waiting', ...content(frame.parts), el('p', 'faint', 'Not yet read'));
        this.#waiting.set(frame.entry ?? '', message);
        return this.#root.append(message);
      }
      case 'inbox.dropped':
        return this.#waiting
          .get(frame.entry)
          ?.lastChild?.replaceWith(el('p', 'failure', 'Given up after two failures'));
      case 'user.message':
        this.#waiting.get(frame.entry ?? '')?.remove();
        this.title ||= gist(frame.parts);
        return this.#root.append(el('div', 'user', ...content(frame.parts)));
      case 'step.started':
        return void this.#startDraft('');
      case 'assistant.delta':
        // With no draft, the reply began before this page was listening.
        if (frame.kind === 'text') (this.#draft ?? this.#startDraft('joined')).append(frame.text);
        break;
      case 'model.retry':
        this.#root.append(el('p', 'faint', `Trying again: ${frame.error.message}`));
        return void this.#startDraft('');
      case 'request.images_omitted':
        return this.#warn(`Files that the model no longer sees: ${frame.blobs.length}. ${frame.error.message}`);
      case 'request.messages_omitted':
        return this.#warn(`Messages that the model no longer sees, after a refusal: ${frame.messages.length}`);
      case 'lagged':
        return this.dropDraft();
      case 'assistant.message':
        this.dropDraft();
        for (const { tool, status, input = '', output = '', sources = [] } of frame.hosted_calls ?? [])
          this.#root.append(folded(`Run by the provider: ${tool}, ${status}`, [input, output, ...sources].join('\n')));
        this.#root.append(...content(frame.parts).map((part) => el('div', 'assistant', part)));
        for (const part of frame.parts)
          if (part.type === 'tool_call') this.#addCall(part.id, part.name, part.arguments);
        break;
      case 'session.forked':
        for (const approval of this.#asking.keys()) this.#answer(approval, 'Left with the original session');
        this.status = '';
        return this.#root.append(el('p', 'ending faint', `Forked from ${frame.from}`));
      default:
        this.#applyToCall(frame);
    }
  }

  /** @param {Frame} frame */
  #applyToCall(frame) {
    const call = 'call' in frame ? this.#calls.get(frame.call) : undefined;
    switch (frame.type) {
      case 'tool.requested':
        return this.#addCall(frame.call, frame.tool, frame.arguments);
      case 'tool.dispatched':
        return call?.dispatch(frame.arguments);
      case 'tool.started':
        return call?.dispatch();
      case 'tool.progress':
        return call?.progress(frame.text);
      case 'tool.result':
        call?.finish(frame);
        if (frame.status === 'unknown') this.#showUnknown();
        break;
      case 'tool.reconciled':
        call?.settle(frame);
        return this.#showUnknown();
      case 'approval.requested':
        if (call) this.#asking.set(frame.approval, call);
        return call?.ask(frame, (approved) => this.#actions.decide(frame.approval, approved));
      case 'approval.decided':
        return this.#answer(frame.approval, `${frame.approved ? 'Approved' : 'Denied'} by ${frame.by}`);
      case 'approval.cancelled':
        return this.#answer(frame.approval, 'The request for approval was cancelled');
    }
  }

  /** @param {string} text */
  #warn(text) {
    this.#root.append(el('p', 'failure', text));
  }

  /** @param {string} className */
  #startDraft(className) {
    this.dropDraft();
    return (this.#draft = this.#root.appendChild(el('div', `prose draft ${className}`)));
  }

  /** @param {string} id @param {string} tool @param {unknown} given */
  #addCall(id, tool, given) {
    const call = new Call(tool, given);
    this.#calls.set(id, call);
    this.#root.append(call.element);
  }

  /** @param {string} approval @param {string} verdict */
  #answer(approval, verdict) {
    this.#asking.get(approval)?.answered(verdict);
    this.#asking.delete(approval);
  }

  /** @param {Frame & {type: 'turn.ended'}} ending */
  #end({ turn, outcome, error, limit }) {
    this.dropDraft();
    this.#ending?.remove();
    this.status = outcome;
    if (outcome === 'suspended') return;
    const line = el('div', 'ending faint', `Turn ${turn}`);
    if (outcome !== 'completed') line.append(chip(outcome), limit ? `limit: ${limit}` : '');
    line.append(button('Fork here', 'quiet', () => this.#actions.fork(turn)));
    const cause = error && outcome !== 'cancelled' ? [el('p', 'failure', `${error.message} [${error.code}]`)] : [];
    this.#ending = this.#root.appendChild(el('div', '', ...cause, line));
  }

  #showUnknown() {
    const unknown = [...this.#calls.values()].filter((call) => call.state === 'unknown');
    this.#banner.hidden = unknown.length === 0;
    this.#banner.replaceChildren(
      el(
        'h2',
        '',
        unknown.length === 1 ? 'One call has an unknown outcome' : `${unknown.length} calls have an unknown outcome`,
      ),
      el('p', '', 'The effect may or may not have happened. Check before you ask for it again.'),
      ...unknown.map((call) => button(`${call.tool}  ${call.gist}`, 'cut', () => call.reveal())),
    );
  }
}
