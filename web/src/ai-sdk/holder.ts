// One loaded model for all the calls that name it.

import { type ErrorCode, TokmillError } from '../errors.js';

interface Loaded {
  dispose(): void;
}

/** Where one of the AI SDK's models gets the model that it runs on. */
export interface Holder<T> {
  use<R>(signal: AbortSignal | undefined, work: (model: T) => Promise<R>): Promise<R>;
  dispose(): void;
}

type Load<T> = (signal: AbortSignal) => Promise<T>;

interface Attempt<T> {
  readonly model: Promise<T>;
  readonly stop: AbortController;
  /** The calls that want the model, and have not been aborted before it came. */
  users: number;
}

/** After these, a model answers no more calls. */
const FATAL: readonly ErrorCode[] = ['device', 'internal', 'disposed'];

/** Holds a model that the program has loaded, and which therefore cannot be loaded again. */
export function given<T extends Loaded>(model: T): Holder<T> {
  return { use: (_, work) => work(model), dispose: () => model.dispose() };
}

/** Loads a model for the first call that needs it, and again once that load has failed or the model has gone. */
export class Lazy<T extends Loaded> {
  #attempt: Attempt<T> | undefined;

  async use<R>(load: Load<T>, signal: AbortSignal | undefined, work: (model: T) => Promise<R>): Promise<R> {
    signal?.throwIfAborted();
    this.#attempt ??= begin(load);
    const attempt = this.#attempt;
    const model = await this.#waitFor(attempt, signal);
    try {
      return await work(model);
    } catch (thrown) {
      if (thrown instanceof TokmillError && FATAL.includes(thrown.code)) this.#end(attempt);
      throw thrown;
    }
  }

  dispose(): void {
    if (this.#attempt) this.#end(this.#attempt);
  }

  /** A load goes on for as long as any call waits for it. */
  async #waitFor(attempt: Attempt<T>, signal: AbortSignal | undefined): Promise<T> {
    attempt.users++;
    try {
      return await unlessAborted(attempt.model, signal);
    } catch (thrown) {
      if (--attempt.users === 0) this.#end(attempt);
      throw thrown;
    }
  }

  #end(attempt: Attempt<T>): void {
    if (this.#attempt === attempt) this.#attempt = undefined;
    attempt.stop.abort(new TokmillError('disposed', 'the model has been disposed'));
    attempt.model.then(
      (model) => model.dispose(),
      () => {},
    );
  }
}

function begin<T>(load: Load<T>): Attempt<T> {
  const stop = new AbortController();
  return { model: load(stop.signal), stop, users: 0 };
}

function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal?.reason);
    signal?.addEventListener('abort', abort);
    promise.then(resolve, reject).finally(() => signal?.removeEventListener('abort', abort));
  });
}
