// The open session: its feed, what it waits for, and the state of its controls.

import { follow } from '../api/feed.js';
import { oneAtATime, refreshAll } from '../api/refresh.js';
import { get, request, sessionPath } from '../api/request.js';
import { Surfaces } from '../panels/surfaces.js';
import { Timeline } from '../panels/timeline.js';
import { drawCards } from '../pending/cards.js';
import { describe, needsAPerson } from '../pending/kinds.js';
import { complain } from '../ui/action.js';
import { setChip } from '../ui/chip.js';
import { byId, find } from '../ui/dom.js';
import { edit, fork, regenerate } from './commands.js';
import { addToMessage, drawComposer } from './composer.js';
import { Draft } from './draft.js';
import { scrollToEnd } from './scroll.js';
import { Transcript } from './transcript.js';

/** @import {Frame, Pending} from '../api/types.js' */

/** The events after which the lists and what is pending may differ. */
const CHANGES = /^(ready|turn\.|approval\.|task\.|tool\.(wait_|reconciled|finished))/;
const RESUMABLE = new Set(['failed', 'cancelled', 'interrupted']);

export class OpenSession {
  title = '';
  /** @type {Pending[]} */
  pending = [];
  #leaving = new AbortController();
  /** Whether the feed has caught up. */
  #isReady = false;
  #isLost = false;
  #transcript;
  #timeline = new Timeline(byId('timeline'), byId('totals'));
  #surfaces = new Surfaces(byId('surfaces'));

  /** @param {string} id Empty for a session that its first message will create. */
  constructor(id) {
    this.id = id;
    this.draft = Draft.of(id);
    this.#transcript = new Transcript({
      fork: (turn) => fork(id, turn),
      regenerate: (turn) => regenerate(id, turn, this.#transcript.turnsAfter(turn)),
      edit: (turn, text) => edit(id, turn, this.#transcript.turnsAfter(turn), text, addToMessage),
      withdraw: (entry) => request('DELETE', sessionPath(id, 'inbox', entry)),
      reuse: addToMessage,
    });
    byId('transcript').replaceChildren(this.#transcript.element);
    byId('requests').replaceChildren();
    drawComposer(this.draft);
    this.#drawControls();
    scrollToEnd();
    /** Resolves once the session is shown, or is known not to be. @type {Promise<void>} */
    this.loaded = id ? new Promise((resolve) => this.#follow(resolve)).then(this.refresh) : Promise.resolve();
    addEventListener('refresh', this.refresh, { signal: this.#leaving.signal });
  }

  get isRunning() {
    return this.#transcript.status === 'running';
  }

  close() {
    this.#leaving.abort();
  }

  refresh = oneAtATime(async () => {
    if (!this.id || !this.#isReady) return;
    this.#transcript.refresh();
    const [{ title }, { pending }] = await Promise.all([
      get(sessionPath(this.id)),
      get(sessionPath(this.id, 'pending')),
    ]);
    if (this.#leaving.signal.aborted) return;
    this.title = title ?? '';
    this.pending = pending.map((/** @type {Pending} */ item) => {
      // Where the server gives only an item's ids, the transcript may still have its call.
      const call = item.kind === 'unknown' ? this.#transcript.calls.get(item.call) : undefined;
      return { tool: call?.tool, arguments: call?.given, ...item, session: this.id };
    });
    drawCards(byId('requests'), this.pending);
    this.#drawControls();
  });

  /** @param {(value?: undefined) => void} settled */
  #follow(settled) {
    /** @param {Frame} frame */
    const take = (frame) => {
      for (const view of [this.#transcript, this.#timeline, this.#surfaces]) view.apply(frame);
      this.#isReady ||= frame.type === 'ready';
      if (!this.#isReady || frame.type === 'assistant.delta') return;
      this.#isLost = false;
      settled();
      this.#timeline.flush();
      this.#drawControls();
      if (CHANGES.test(frame.type)) refreshAll();
    };
    const lost = () => {
      this.#isReady = false;
      this.#isLost = true;
      settled();
      this.#transcript.dropStreaming();
      this.#drawControls();
    };
    follow(this.id, this.#leaving.signal, take, lost).catch(complain).finally(settled);
  }

  #drawControls() {
    const status = this.#transcript.status;
    const asking = this.pending.filter(needsAPerson);
    const state = this.#isLost ? 'reconnecting' : this.isRunning ? status : (asking[0]?.kind ?? status);
    const ended = this.pending.filter((item) => item.is_ended_by_message && !this.isRunning);
    byId('title').textContent = this.title || this.id || 'New session';
    byId('session-id').textContent = this.id;
    byId('about').hidden = !this.id;
    byId('welcome').hidden = Boolean(this.id);
    setChip(byId('status'), state).hidden = !state;
    byId('resume').hidden = !RESUMABLE.has(status);
    byId('cancel').hidden = !this.isRunning && status !== 'suspended';
    byId('send').textContent = this.isRunning ? 'Steer' : 'Send';
    byId('warning').hidden = ended.length === 0;
    byId('warning').textContent = `A new message cancels: ${ended.map(describe).join('; ')}`;
    const placeholder = this.isRunning ? 'Steer the turn: the agent reads this before its next step' : 'Send a message';
    find('text', HTMLTextAreaElement).placeholder = placeholder;
  }
}
