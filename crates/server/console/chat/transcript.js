// A session's conversation, built one frame at a time.

import { button, copyButton } from '../ui/action.js';
import { chip } from '../ui/chip.js';
import { anchor, el, folded } from '../ui/dom.js';
import { capitalised, counted, localTime } from '../ui/format.js';
import { sessionLink } from '../ui/links.js';
import { Calls } from './calls.js';
import { Inbox } from './inbox.js';
import { content, replyContent, wordsOf } from './parts.js';
import { StreamingReply } from './streaming.js';

/**
 * @import {Frame} from '../api/types.js'
 * @import {InboxActions} from './inbox.js'
 * @typedef {InboxActions & {fork: (turn: number) => unknown, regenerate: (turn: number) => unknown,
 *   edit: (turn: number, text: string) => unknown}} Actions
 * @typedef {{number: number, element: HTMLElement, isUsers: boolean, message?: string, reply: string,
 *   ending?: HTMLElement}} Turn
 */

export class Transcript {
  /** `running`, how the last turn ended, or nothing. */
  status = '';
  calls = new Calls(() => new Transcript());
  /** The turns that are not withdrawn, in order. @type {Turn[]} */
  #turns = [];
  #history = el('div', 'stack');
  /** @type {StreamingReply | undefined} */
  #streaming;
  #inbox;
  #actions;

  /** @param {Actions} [actions] Without them it has no controls, as for a delegated agent's work. */
  constructor(actions) {
    this.#actions = actions;
    this.#inbox = new Inbox(actions);
    this.element = el('div', 'stack', this.#history, this.#inbox.element);
  }

  /** How many turns follow this one. @param {number} number */
  turnsAfter(number) {
    return this.#turns.filter((turn) => turn.number > number).length;
  }

  refresh() {
    this.calls.refresh();
  }

  /** Forgets streamed text, which the stored message replaces. */
  dropStreaming() {
    this.#streaming?.element.remove();
    this.#streaming = undefined;
  }

  /** @param {Frame} frame */
  apply(frame) {
    switch (frame.type) {
      case 'turn.started':
        return this.#startTurn(frame);
      case 'turn.resumed':
        this.#turn(frame.turn)?.ending?.remove();
        return this.#setStatus(frame.turn, 'running');
      case 'turn.ended':
        return this.#endTurn(frame);
      case 'turn.withdrawn':
        return this.#withdraw(frame);
      case 'turn.handed_off':
        return this.#add(el('p', 'rule faint', `Handed over to ${frame.agent ?? 'the first agent'}`));
      case 'inbox.delivered':
        return this.#inbox.add(frame);
      case 'inbox.dropped': {
        const why = frame.withdrawn
          ? 'Withdrawn, and never read'
          : `Dropped: ${frame.error?.message ?? 'its turn failed'}`;
        return this.#add(...this.#inbox.drop(frame.entry, why));
      }
      case 'user.message':
        return this.#addMessage(frame);
      case 'assistant.message':
        return this.#addReply(frame);
      case 'step.started':
        return void this.#startStreaming();
      case 'assistant.delta':
        return (this.#streaming ?? this.#startStreaming()).add(frame.kind, frame.text);
      case 'model.retry':
        this.#add(el('p', 'faint', `Trying again: ${frame.error.message}`));
        return void this.#startStreaming();
      case 'request.images_omitted':
        return this.#note(`The model no longer sees ${counted(frame.blobs.length, 'file')}: ${frame.error.message}`);
      case 'request.messages_omitted':
        return this.#note(`After a refusal, the model no longer sees ${counted(frame.messages.length, 'message')}.`);
      case 'session.forked':
        this.status = '';
        this.#add(...this.#inbox.dropAll('Not copied from the original session'));
        return this.#add(el('p', 'rule faint', anchor(sessionLink(frame.from), '', `Forked from ${frame.from}`)));
      case 'tool.requested':
        return this.#add(this.calls.add(frame.call, frame.tool, frame.arguments));
      default:
        this.calls.apply(frame);
    }
  }

  /** @param {number} number */
  #turn(number) {
    return this.#turns.findLast((turn) => turn.number === number);
  }

  /** An earlier turn goes on, and ends again, when its pending call does. @param {number} number @param {string} status */
  #setStatus(number, status) {
    if (number === this.#turns.at(-1)?.number) this.status = status;
  }

  /** @param {...HTMLElement} elements */
  #add(...elements) {
    (this.#turns.at(-1)?.element ?? this.#history).append(...elements);
  }

  /** @param {string} text */
  #note(text) {
    this.#add(el('p', 'note', text));
  }

  #startStreaming() {
    this.dropStreaming();
    this.#streaming = new StreamingReply();
    this.#history.after(this.#streaming.element);
    return this.#streaming;
  }

  /** @param {Frame & {type: 'turn.started'}} frame */
  #startTurn({ turn, origin }) {
    const element = this.#history.appendChild(el('section', 'stack turn'));
    this.#turns.push({ number: turn, element, isUsers: origin !== 'host', reply: '' });
    this.status = 'running';
  }

  /** @param {Frame & {type: 'user.message'}} frame */
  #addMessage(frame) {
    this.#inbox.remove(frame.entry ?? '');
    const isNote = frame.parts.every((part) => part.type === 'text' && part.source);
    const turn = this.#turn(frame.turn);
    if (turn && !isNote) turn.message ??= wordsOf(frame.parts);
    this.#add(el('div', isNote ? '' : 'user', ...content(frame)));
  }

  /** @param {Frame & {type: 'assistant.message'}} frame */
  #addReply(frame) {
    this.dropStreaming();
    const turn = this.#turn(frame.turn);
    if (turn) turn.reply = wordsOf(frame.parts);
    this.#add(...replyContent(frame));
    for (const part of frame.parts)
      if (part.type === 'tool_call') this.#add(this.calls.add(part.id, part.name, part.arguments));
  }

  /** @param {Frame & {type: 'turn.ended'}} frame */
  #endTurn({ turn: number, at, outcome, error, limit }) {
    this.dropStreaming();
    this.#setStatus(number, outcome);
    const turn = this.#turn(number);
    turn?.ending?.remove();
    if (!turn || outcome === 'suspended') return;
    const line = el('div', 'ending', el('span', 'faint', `Turn ${number} · ${localTime(at)}`));
    if (outcome !== 'completed') line.append(chip(outcome, limit && `limit: ${limit.replaceAll('_', ' ')}`));
    line.append(this.#controls(turn));
    const cause =
      error && outcome !== 'cancelled' && el('p', 'failure', `${capitalised(error.message)} [${error.code}]`);
    turn.ending = turn.element.appendChild(el('div', 'stack', cause, this.#actions ? line : null));
  }

  /** @param {Turn} turn */
  #controls({ number, isUsers, message, reply }) {
    const actions = this.#actions;
    const controls = el('span', 'controls');
    if (!actions) return controls;
    const subject = `turn ${number}`;
    if (reply) controls.append(copyButton(reply));
    if (isUsers && message !== undefined) {
      controls.append(button('Edit', 'quiet small', () => actions.edit(number, message), subject));
      controls.append(button('Regenerate', 'quiet small', () => actions.regenerate(number), subject));
    }
    controls.append(button('Fork', 'quiet small', () => actions.fork(number), `after ${subject}`));
    return controls;
  }

  /** Folds away the turns that a redo replaces. What their calls did has still happened. @param {Frame & {type: 'turn.withdrawn'}} frame */
  #withdraw({ turn: redo, from }) {
    const withdrawn = this.#turns.filter(({ number }) => number >= from && number < redo);
    this.#turns = this.#turns.filter(({ number }) => number < from || number >= redo);
    const turns = el('div', 'stack', ...withdrawn.map((turn) => turn.element));
    for (const controls of turns.querySelectorAll('.controls')) controls.remove();
    const fold = folded(`${counted(withdrawn.length, 'withdrawn turn')}, which the model no longer sees`, turns);
    fold.classList.add('withdrawn');
    this.#turn(redo)?.element.prepend(fold);
  }
}
