// Reading tasks and schedules. A server that is built without them has none.

import { Refusal, get, sessionPath } from './request.js';

/** @import {Schedule, Task} from './types.js' */

/** @param {unknown} error */
function noneWithoutTheRoute(error) {
  // A router that is mounted in a host's application leaves a missing route to the host.
  if (error instanceof Refusal && ['route.not_found', 'http'].includes(error.code)) return [];
  throw error;
}

/** @param {string | null} after @returns {Promise<Schedule[]>} */
async function schedulesAfter(after) {
  const page = await get('schedules', { limit: 1000, after });
  return page.has_more ? [...page.schedules, ...(await schedulesAfter(page.cursor))] : page.schedules;
}

/** @returns {Promise<Schedule[]>} */
export const readSchedules = () => schedulesAfter(null).catch(noneWithoutTheRoute);

/** @param {string} session @returns {Promise<Task[]>} */
export function readTasks(session) {
  return get(sessionPath(session, 'tasks'), { recent: 'true' }).then((page) => page.tasks, noneWithoutTheRoute);
}
