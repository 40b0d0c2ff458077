// Where each turn's time, tokens and money went.

import { chip, el } from './dom.js';

/**
 * @import {Frame} from './api.js'
 * @typedef {Frame & {type: 'assistant.message'}} Reply
 * @typedef {{kind: string, label: string, from: number, to: number, reply?: Reply}} Span
 * @typedef {{number: number, status: string, from: number, to: number, spans: Span[], element: HTMLElement}} Turn
 */

/** @param {number} ms */
function duration(ms) {
  if (ms < 1000) return `${ms} ms`;
  return ms < 100_000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`;
}

/** What is not known is said to be so, and never counted as nothing. @param {Span[]} spans */
function spending(spans) {
  const replies = spans.flatMap((span) => span.reply ?? []);
  if (replies.length === 0) return '';
  /** @param {(reply: Reply) => number | null | undefined} pick */
  const sum = (pick) => replies.reduce((total, reply) => total + (pick(reply) ?? 0), 0);
  const [input, output] = [sum((one) => one.usage?.input), sum((one) => one.usage?.output)].map((n) =>
    n.toLocaleString(),
  );
  const tokens = replies.some((one) => one.usage) ? `${input} in · ${output} out` : 'tokens unknown';
  const isPriced = replies.every((one) => one.cost_usd !== null);
  return `${tokens} · ${isPriced ? `$${sum((one) => one.cost_usd).toFixed(4)}` : 'cost unknown'}`;
}

/** @param {Turn} turn */
function draw({ number, status, from, to, spans, element }) {
  const whole = Math.max(to - from, 1);
  const rows = spans.map((span) => {
    const bar = el('i', span.kind);
    bar.style.marginLeft = `${(97 * (span.from - from)) / whole}%`;
    bar.style.width = `${(97 * (span.to - span.from)) / whole}%`;
    const row = el(
      'div',
      'span',
      el('span', 'cut', span.label),
      el('span', 'track', bar),
      el('span', 'faint', duration(span.to - span.from)),
    );
    row.title = span.reply ? `${span.reply.model}: ${spending([span])}` : span.label;
    return row;
  });
  const heading = el(
    'div',
    'row',
    el('h3', '', `Turn ${number}`),
    el('span', 'faint grow', duration(to - from)),
    chip(status),
  );
  element.replaceChildren(heading, ...rows, el('p', 'faint', spending(spans)));
}

export class Timeline {
  /** @type {Map<number, Turn>} */
  #turns = new Map();
  /** @type {Set<Turn>} */
  #changed = new Set();
  /** When each open call or approval began. @type {Map<string, number>} */
  #began = new Map();
  /** When the model was last free to be asked. */
  #asked = 0;
  /** When it last replied. */
  #replied = 0;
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
    const to = Date.parse(frame.at);
    if (frame.type === 'turn.started') {
      const element = el('section', 'panel');
      this.#turns.set(frame.turn, { number: frame.turn, status: 'running', from: to, to, spans: [], element });
      this.#root.prepend(element);
    }
    const turn = this.#turns.get(frame.turn);
    if (!turn || frame.type === 'tool.reconciled') return;
    if (frame.type === 'assistant.message') this.#replied = to;
    /** A call that only reads has no stored dispatch. @param {string} id */
    const since = (id) => this.#began.get(id) ?? Math.max(this.#replied, turn.from);
    if (frame.type === 'assistant.message')
      turn.spans.push({ kind: 'model', label: 'model', from: this.#asked, to, reply: frame });
    else if (frame.type === 'tool.dispatched') this.#began.set(frame.call, to);
    else if (frame.type === 'tool.result')
      turn.spans.push({ kind: 'tool', label: frame.tool, from: since(frame.call), to });
    else if (frame.type === 'approval.requested') this.#began.set(frame.approval, to);
    else if (frame.type === 'approval.decided')
      turn.spans.push({ kind: 'wait', label: 'approval', from: since(frame.approval), to });
    else if (frame.type === 'turn.resumed') turn.status = 'running';
    else if (frame.type === 'turn.ended') turn.status = frame.outcome;
    if (frame.type === 'turn.resumed') this.#replied = to;
    if (['turn.started', 'turn.resumed', 'assistant.message', 'tool.result'].includes(frame.type)) this.#asked = to;
    turn.to = to;
    this.#changed.add(turn);
  }

  /** Draws what has changed, so that a long backlog is drawn once. */
  flush() {
    if (this.#changed.size === 0) return;
    this.#changed.forEach(draw);
    this.#changed.clear();
    this.#totals.textContent = spending([...this.#turns.values()].flatMap((turn) => turn.spans));
  }
}
