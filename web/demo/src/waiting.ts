/** Waits for `promise`, but no longer than `ms`, and says whether it came in time. */
export function within(ms: number, promise: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve, reject) => {
    setTimeout(resolve, ms, false);
    promise.then(() => resolve(true), reject);
  });
}

/** Waits for `promise`, or rejects as soon as `signal` is aborted. */
export function unlessAborted<T>(signal: AbortSignal, promise: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    signal.addEventListener('abort', () => reject(signal.reason));
    promise.then(resolve, reject);
  });
}
