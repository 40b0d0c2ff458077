// Handing each event of a tool call to that call.

import { chip } from '../ui/chip.js';
import { Call } from './call.js';
import { Delegation } from './delegation.js';

/**
 * @import {Frame} from '../api/types.js'
 * @import {NewTranscript} from './delegation.js'
 */

export class Calls {
  /** @type {Map<string, Call>} */
  #calls = new Map();
  /** The calls that wait for a decision, by approval. @type {Map<string, Call>} */
  #approvals = new Map();
  /** @type {Map<string, Frame & {type: 'tool.wait_opened'}>} */
  #waits = new Map();
  /** By call. @type {Map<string, Delegation>} */
  #delegations = new Map();
  #newTranscript;

  /** @param {NewTranscript} newTranscript */
  constructor(newTranscript) {
    this.#newTranscript = newTranscript;
  }

  /** @param {string | undefined} id */
  get(id) {
    return this.#calls.get(id ?? '');
  }

  /** @param {string} id @param {string} tool @param {unknown} given */
  add(id, tool, given) {
    const call = new Call(tool, given);
    this.#calls.set(id, call);
    return call.element;
  }

  /** Reads what delegated agents have stored. Their live events come only from the server that runs them. */
  refresh() {
    for (const delegation of this.#delegations.values()) delegation.refresh();
  }

  /** @param {Frame} frame */
  apply(frame) {
    const call = 'call' in frame ? this.get(frame.call) : undefined;
    if (call) this.#applyTo(call, frame);
    if (frame.type === 'approval.decided') this.#approvals.get(frame.approval)?.decide(frame);
    if (frame.type === 'approval.cancelled')
      this.#approvals.get(frame.approval)?.remark('The request for approval was cancelled');
    if (frame.type === 'tool.wait_ended') {
      const wait = this.#waits.get(frame.wait);
      if (wait) this.get(wait.call)?.steps.endWait(wait, frame);
      this.get(wait?.call)?.show(chip('running'));
    }
  }

  /** @param {Call} call @param {Frame} frame */
  #applyTo(call, frame) {
    switch (frame.type) {
      case 'tool.dispatched':
        return call.start(frame.arguments);
      case 'tool.started':
        return call.start();
      case 'tool.progress':
        return call.progress(frame.text);
      case 'tool.step_started':
        return call.steps.start(frame.step);
      case 'tool.step_finished':
        return call.steps.finish(frame);
      case 'tool.wait_opened':
        this.#waits.set(frame.wait, frame);
        this.#delegations.get(frame.call ?? '')?.refresh();
        call.steps.openWait(frame);
        return call.show(chip(frame.kind));
      case 'approval.requested':
        this.#approvals.set(frame.approval, call);
        return call.show(chip('approval'));
      case 'tool.delegated': {
        const delegation = new Delegation(frame, this.#newTranscript);
        this.#delegations.set(frame.call, delegation);
        call.element.append(delegation.element);
        return call.start();
      }
      case 'tool.child_event':
        return this.#delegations.get(frame.call)?.relay(frame.event);
      case 'tool.result':
      case 'tool.finished':
        if (frame.status !== 'pending') this.#delegations.get(frame.call)?.finish();
        return call.finish(frame);
      case 'tool.reconciled':
        return call.settle(frame);
    }
  }
}
