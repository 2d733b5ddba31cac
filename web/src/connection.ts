import { messageOf, TokmillError } from './errors.js';
import type { ChatMethods, FromWorker, Signatures, ToWorker } from './protocol.js';
import type { Progress } from './types.js';

interface Call {
  onEvent(event: unknown): void;
  resolve(output: unknown): void;
  reject(reason: unknown): void;
}

/** A worker and the calls that wait on it. Whatever ends the worker rejects them all. */
export class Connection<Methods extends Signatures<Methods> = ChatMethods> {
  readonly #worker: Worker;
  readonly #onProgress: ((progress: Progress) => void) | undefined;
  readonly #calls = new Map<number, Call>();
  #lastId = 0;
  #closed: TokmillError | undefined;

  /** Bundlers find a worker by the exact form `new Worker(new URL(…))`, so each caller spells that out in `start`. */
  constructor(start: () => Worker, onProgress?: (progress: Progress) => void) {
    this.#onProgress = onProgress;
    try {
      this.#worker = start();
    } catch (thrown) {
      throw new TokmillError('unavailable', `cannot start a worker: ${messageOf(thrown)}`);
    }
    this.#worker.onmessage = ({ data }: MessageEvent<FromWorker>) => this.#receive(data);
    this.#worker.onerror = (event) => {
      event.preventDefault();
      // Only a script that has started has a message.
      if (event.message) return this.#receive({ crash: event.message });
      const advice =
        "serve all of the package's dist folder from the page's origin; before Vite 8, list it in optimizeDeps.exclude";
      this.close(
        new TokmillError('unavailable', `the worker's script did not load; unless the page is offline, ${advice}`),
      );
    };
  }

  call<M extends keyof Methods & string>(
    method: M,
    input: Methods[M]['input'],
    onEvent: (event: Methods[M]['event']) => void = () => {},
    signal?: AbortSignal,
  ): Promise<Methods[M]['output']> {
    const id = ++this.#lastId;
    const abort = (): void => {
      this.#calls.get(id)?.reject(signal?.reason);
      this.#send({ id, cancel: true });
    };
    const settled = new Promise<Methods[M]['output']>((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.#closed) throw this.#closed;
      this.#calls.set(id, { onEvent, resolve, reject });
      signal?.addEventListener('abort', abort);
      this.#send({ id, method, input });
    });
    return settled.finally(() => {
      this.#calls.delete(id);
      signal?.removeEventListener('abort', abort);
    });
  }

  /** Ending the worker frees its wasm memory, its GPU device and its locks, whatever it is doing. */
  close(reason = new TokmillError('disposed', 'the model has been disposed')): void {
    this.#closed ??= reason;
    this.#worker.terminate();
    for (const call of this.#calls.values()) call.reject(this.#closed);
    this.#calls.clear();
  }

  #send(message: ToWorker): void {
    this.#worker.postMessage(message);
  }

  #receive(message: FromWorker): void {
    if ('crash' in message) {
      this.close(new TokmillError('internal', `tokmill crashed, so load the model again: ${message.crash}`));
      return;
    }
    if ('progress' in message) {
      this.#onProgress?.(message.progress);
      return;
    }
    const call = this.#calls.get(message.id);
    if ('event' in message) call?.onEvent(message.event);
    else if ('failure' in message) call?.reject(new TokmillError(message.failure.code, message.failure.message));
    else call?.resolve(message.output);
  }
}
