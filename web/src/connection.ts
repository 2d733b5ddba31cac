import { messageOf, TokmillError } from './errors.js';
import type { ChatMethods, FromWorker, Signatures, ToWorker } from './protocol.js';
import type { Progress } from './types.js';
import { crashed, type Role, type StartedWorker, type StartWorker } from './workers.js';

interface Call {
  onEvent(event: unknown): void;
  resolve(output: unknown): void;
  reject(reason: unknown): void;
}

/** A worker and the calls that wait on it. Whatever ends the worker rejects them all. */
export class Connection<Methods extends Signatures<Methods> = ChatMethods> {
  readonly #worker: StartedWorker;
  readonly #onProgress: ((progress: Progress) => void) | undefined;
  readonly #calls = new Map<number, Call>();
  #lastId = 0;
  #closed: TokmillError | undefined;

  constructor(start: StartWorker, role: Role, onProgress?: (progress: Progress) => void) {
    this.#onProgress = onProgress;
    try {
      this.#worker = start({
        onMessage: (message) => this.#receive(message as FromWorker),
        onFailure: (error) => this.close(error),
      });
    } catch (thrown) {
      throw new TokmillError('unavailable', `cannot start a worker: ${messageOf(thrown)}`);
    }
    this.#worker.post({ role });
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
      this.#worker.setAwaited?.(true);
      signal?.addEventListener('abort', abort);
      this.#send({ id, method, input });
    });
    return settled.finally(() => {
      this.#calls.delete(id);
      this.#worker.setAwaited?.(this.#calls.size > 0);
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
    this.#worker.post(message);
  }

  #receive(message: FromWorker): void {
    if ('crash' in message) {
      this.close(crashed(message.crash));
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
