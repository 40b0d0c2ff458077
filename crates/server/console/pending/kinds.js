// What each kind of pending item is called, and whether it needs a person.

import { plain } from '../ui/format.js';

/** @import {Pending} from '../api/types.js' */

const FOR_A_PERSON = new Set(['approval', 'question', 'client', 'settlement', 'unknown']);

/** @param {Pending} item */
export const needsAPerson = ({ kind }) => FOR_A_PERSON.has(kind);

/** @param {Pending} item */
export function describe(item) {
  const tool = plain(item.tool ?? 'a tool');
  switch (item.kind) {
    case 'approval':
      return `The request to approve ${item.step ? `the step ${plain(item.step)} of ` : ''}${tool}`;
    case 'question':
      return item.question ? `The question “${plain(item.question)}”` : 'A question';
    case 'client':
      return `The call of ${tool}, which a client runs`;
    case 'settlement':
      return `The unknown outcome of a step of ${tool}`;
    case 'unknown':
      return `The unknown outcome of ${tool}`;
    case 'signal':
      return `${tool} waiting for ${item.name ? `the signal ${plain(item.name)}` : 'a signal'}`;
    case 'timer':
      return `A timer of ${tool}`;
    case 'retry':
      return `Another try at ${item.call ? `a step of ${tool}` : 'the turn'}`;
    case 'overdue':
      return `Work in the queue ${item.queue} that no worker has taken`;
    default:
      return `A wait of the kind ${item.kind}`;
  }
}
