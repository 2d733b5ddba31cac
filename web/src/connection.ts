import { messageOf, TokmillError } from './errors.js';
import type { ChatMethods, Failure, FromWorker, Signatures, ToWorker } from './protocol.js';
import type { EncoderOptions, PromptProgress, Warning } from './types.js';
import { crashed, type Role, type StartedWorker, type StartWorker } from './workers.js';

/** Who hears of what belongs to no one call. */
export type Listeners = Pick<EncoderOptions, 'onProgress' | 'onWarning'>;

interface Call {
  onEvent(event: unknown): void;
  onPrompt: ((progress: PromptProgress) => void) | undefined;
  resolve(output: unknown): void;
  reject(reason: unknown): void;
}

/** A worker and the calls that wait on it. Whatever ends the worker rejects them all. */
export class Connection<Methods extends Signatures<Methods> = ChatMethods> {
  readonly #worker: StartedWorker;
  readonly #listeners: Listeners;
  readonly #calls = new Map<number, Call>();
  #lastId = 0;
  #closed: TokmillError | undefined;

  constructor(start: StartWorker, role: Role, { onProgress, onWarning }: Listeners) {
    this.#listeners = { onProgress, onWarning: onWarning ?? logWarning };
    try {
      this.#worker = start({
        onMessage: (message) => this.#receive(message as FromWorker),
        onFailure: (error) => this.close(error),
      });
    } catch (thrown) {
      if (thrown instanceof TokmillError) throw thrown;
      throw new TokmillError('unavailable', `cannot start a worker: ${messageOf(thrown)}`);
    }
    this.#worker.post({ role });
  }

  call<M extends keyof Methods & string>(
    method: M,
    input: Methods[M]['input'],
    onEvent: (event: Methods[M]['event']) => void = () => {},
    signal?: AbortSignal,
    onPrompt?: Call['onPrompt'],
  ): Promise<Methods[M]['output']> {
    const id = ++this.#lastId;
    const abort = (): void => {
      this.#calls.get(id)?.reject(signal?.reason);
      this.#send({ id, cancel: true });
    };
    const settled = new Promise<Methods[M]['output']>((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.#closed) throw this.#closed;
      this.#calls.set(id, { onEvent, onPrompt, resolve, reject });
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
      notify(this.#listeners.onProgress, message.progress);
      return;
    }
    if ('warning' in message) {
      notify(this.#listeners.onWarning, message.warning);
      return;
    }
    const call = this.#calls.get(message.id);
    if ('event' in message) call?.onEvent(message.event);
    else if ('prompt' in message) notify(call?.onPrompt, message.prompt);
    else if ('failure' in message) call?.reject(errorOf(message.failure));
    else call?.resolve(message.output);
  }
}

function errorOf({ code, message, overflow }: Failure): TokmillError {
  return new TokmillError(code, message, overflow);
}

function logWarning({ message }: Warning): void {
  console.warn(`tokmill: ${message}`);
}

/** What a user's callback throws is reported, and the work goes on. Node.js has no `reportError`. */
function notify<T>(callback: ((news: T) => void) | undefined, news: T): void {
  try {
    callback?.(news);
  } catch (thrown) {
    (globalThis.reportError ?? console.error)(thrown);
  }
}
