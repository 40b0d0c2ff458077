// Reading again what no feed tells of.

/** Asks every view to read its data again. It happens every few seconds, and after each action. */
export const refreshAll = () => void dispatchEvent(new Event('refresh'));

/**
 * Makes a function that runs `read`, one run at a time, so that an old answer never replaces a new one. Its promise is
 * that of a run which began after the call.
 * @param {() => Promise<void>} read
 */
export function oneAtATime(read) {
  let running = Promise.resolve();
  /** @type {Promise<void> | undefined} */
  let next;
  return () => {
    next ??= running.then(() => {
      next = undefined;
      const run = read();
      // A failure is shown by the connection's banner, and the next refresh tries again.
      running = run.catch(() => {});
      return running;
    });
    return next;
  };
}
