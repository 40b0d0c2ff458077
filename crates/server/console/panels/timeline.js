// Where each turn's time, tokens and money went.

import { chip } from '../ui/chip.js';
import { el } from '../ui/dom.js';
import { duration } from '../ui/format.js';
import { spending } from './spending.js';

/**
 * @import {Frame} from '../api/types.js'
 * @import {Charge} from './spending.js'
 * @typedef {{kind: string, label: string, from: number, to: number, about?: string}} Span
 * @typedef {{number: number, status: string, from: number, to: number, spans: Span[], element: HTMLElement,
 *   charges: Map<number | string, Charge>}} Turn Its charges are by event, and a delegated agent's by its session.
 */

/** @type {Charge} */
const UNKNOWN = { usage: null, cost_usd: null };

/** @param {Span} span @param {Turn} turn */
function drawSpan({ kind, label, from, to, about }, turn) {
  const whole = Math.max(turn.to - turn.from, 1);
  const bar = el('i', kind);
  bar.style.marginLeft = `${(97 * (from - turn.from)) / whole}%`;
  bar.style.width = `${(97 * (to - from)) / whole}%`;
  const row = el(
    'div',
    'span',
    el('span', 'cut', label),
    el('span', 'track', bar),
    el('span', 'faint', duration(to - from)),
  );
  row.title = about ?? label;
  return row;
}

/** @param {Turn} turn */
function drawTurn(turn) {
  const { number, status, from, to, spans, charges, element } = turn;
  const heading = el(
    'div',
    'row',
    el('h3', '', `Turn ${number}`),
    el('span', 'faint grow', duration(to - from)),
    chip(status),
  );
  element.replaceChildren(
    heading,
    ...spans.map((span) => drawSpan(span, turn)),
    el('p', 'faint', spending([...charges.values()])),
  );
}

export class Timeline {
  /** @type {Map<number, Turn>} */
  #turns = new Map();
  /** @type {Set<Turn>} */
  #changed = new Set();
  /** When each open call or approval began. @type {Map<string, number>} */
  #began = new Map();
  /** The turn that delegated to each child session. @type {Map<string, Turn>} */
  #delegations = new Map();
  /** When the model was last free to be asked. */
  #asked = 0;
  /** When it last replied. */
  #replied = 0;
  /** Whether a model call may be under way that no event has accounted for. */
  #isAsking = false;
  /** The turns up to this one are a fork's copy, and were paid for in the original. */
  #lastCopied = 0;
  #root;
  #totals;

  /** @param {HTMLElement} root @param {HTMLElement} totals */
  constructor(root, totals) {
    this.#root = root;
    this.#totals = totals;
    root.replaceChildren();
    totals.textContent = 'No turns yet.';
  }

  /** @param {Frame} frame */
  apply(frame) {
    if (!frame.seq) return;
    const at = Date.parse(frame.at);
    if (frame.type === 'session.forked') this.#lastCopied = [...this.#turns.keys()].at(-1) ?? 0;
    if (frame.type === 'turn.started') {
      const element = el('section', 'panel');
      this.#turns.set(frame.turn, {
        number: frame.turn,
        status: 'running',
        from: at,
        to: at,
        spans: [],
        charges: new Map(),
        element,
      });
      this.#root.prepend(element);
    }
    const turn =
      frame.type === 'tool.child_reported' ? this.#delegations.get(frame.child) : this.#turns.get(frame.turn);
    if (!turn || frame.type === 'tool.reconciled') return;
    this.#charge(turn, frame, frame.seq);
    this.#time(turn, frame, at);
    turn.to = at;
    this.#changed.add(turn);
  }

  /** @param {Turn} turn @param {Frame} frame @param {number} seq */
  #charge(turn, frame, seq) {
    switch (frame.type) {
      case 'assistant.message':
      case 'model.charged':
        turn.charges.set(seq, frame);
        this.#isAsking = false;
        break;
      case 'tool.delegated':
        this.#delegations.set(frame.child, turn);
        turn.charges.set(frame.child, UNKNOWN);
        break;
      case 'tool.child_reported':
        turn.charges.set(frame.child, { ...frame.spend, isPartial: frame.cost_usd === null });
        break;
      case 'user.message':
        this.#isAsking = true;
        break;
      case 'tool.result':
        this.#isAsking = ['ok', 'error', 'refused'].includes(frame.status);
        break;
      case 'turn.ended':
        // A provider may bill a request that was abandoned.
        if (this.#isAsking && ['cancelled', 'interrupted'].includes(frame.outcome)) turn.charges.set(seq, UNKNOWN);
        this.#isAsking = false;
    }
  }

  /** @param {Turn} turn @param {Frame} frame @param {number} to */
  #time(turn, frame, to) {
    /** A call that only reads has no stored dispatch. @param {string} id */
    const since = (id) => this.#began.get(id) ?? Math.max(this.#replied, turn.from);
    switch (frame.type) {
      case 'turn.started':
      case 'turn.resumed':
        turn.status = 'running';
        this.#asked = to;
        this.#replied = to;
        break;
      case 'assistant.message':
        turn.spans.push({
          kind: 'model',
          label: 'model',
          from: this.#asked,
          to,
          about: `${frame.model}: ${spending([frame])}`,
        });
        this.#asked = to;
        this.#replied = to;
        break;
      case 'tool.dispatched':
      case 'tool.delegated':
        this.#began.set(frame.call, to);
        break;
      case 'tool.result':
      case 'tool.finished':
        if (frame.status !== 'pending')
          turn.spans.push({ kind: 'tool', label: frame.tool, from: since(frame.call), to });
        this.#asked = to;
        break;
      case 'approval.requested':
        this.#began.set(frame.approval, to);
        break;
      case 'approval.decided':
        turn.spans.push({ kind: 'wait', label: 'approval', from: since(frame.approval), to });
        break;
      case 'turn.ended':
        turn.status = frame.outcome;
    }
  }

  /** Draws what has changed, so that a long backlog is drawn once. */
  flush() {
    if (this.#changed.size === 0) return;
    this.#changed.forEach(drawTurn);
    this.#changed.clear();
    const own = [...this.#turns.values()].filter((turn) => turn.number > this.#lastCopied);
    const total = spending(own.flatMap((turn) => [...turn.charges.values()])) || 'Nothing spent';
    this.#totals.textContent = this.#lastCopied > 0 ? `${total} since the fork` : total;
  }
}
