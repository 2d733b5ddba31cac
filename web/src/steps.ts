// Turns the events of a call into something that a loop can read.

/** Settles when the worker has, or at once when `signal` is aborted. */
export type Run<T> = (onStep: (step: T) => void, signal: AbortSignal) => Promise<void>;

/** It starts when it is first read. Leaving the loop stops it quietly, and `signal` with its reason. */
export function steps<T>(run: Run<T>, signal: AbortSignal | undefined): Required<AsyncIterableIterator<T, void>> {
  const stopped = new AbortController();
  const stop = (): void => stopped.abort();
  async function* read(): AsyncGenerator<T, void> {
    const unread: T[] = [];
    let wake = (): void => {};
    let running = true;
    const onStep = (step: T): void => {
      unread.push(step);
      wake();
    };
    const onEnd = (): void => {
      running = false;
      wake();
    };
    try {
      signal?.throwIfAborted();
      signal?.addEventListener('abort', stop);
      const outcome = run(onStep, stopped.signal);
      outcome.then(onEnd, onEnd);
      while (!stopped.signal.aborted) {
        if (unread.length > 0) yield unread.shift() as T;
        else if (running) await new Promise<void>((resolve) => (wake = resolve));
        else return await outcome;
      }
      signal?.throwIfAborted();
    } finally {
      signal?.removeEventListener('abort', stop);
    }
  }
  const generator = read();
  const finish = generator.return.bind(generator);
  // A generator's own would wait for a `next` that is pending, which may be a whole prefill.
  generator.return = (value) => {
    stop();
    return finish(value);
  };
  return generator;
}
