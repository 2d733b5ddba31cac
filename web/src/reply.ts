import type { Connection } from './connection.js';
import { TokmillError } from './errors.js';
import type { Prompt, Step } from './protocol.js';
import type { FinishReason, GenerateOptions, Usage } from './types.js';

/** @internal Generates a reply, and settles when the worker has, or at once when `signal` is aborted. */
export type Run = (onStep: (step: Step) => void, signal: AbortSignal) => Promise<void>;

/** @internal */
export function generate(connection: Connection, prompt: Prompt, { signal, stop, ...rest }: GenerateOptions): Run {
  if (rest.maxTokens === Number.POSITIVE_INFINITY) rest.maxTokens = undefined;
  const input = {
    prompt: toJson(prompt),
    options: toJson({ ...rest, stop: typeof stop === 'string' ? [stop] : stop }),
  };
  return (onStep, stopped) => connection.call('generate', input, onStep, stopped);
}

/** Half of a surrogate pair, as cutting a string can leave, is no character. */
function toJson(value: unknown): string {
  return JSON.stringify(value, (_, item) => (typeof item === 'string' ? item.replace(/\p{Cs}/gu, '\ufffd') : item));
}

/** @internal */
export function requireText(what: string, text: unknown): void {
  if (typeof text !== 'string') throw new TokmillError('invalid-input', `${what} must be a string, not ${typeof text}`);
}

/** A reply in pieces of whole characters. It starts when it is first read, and leaving the loop stops it. */
export class Reply implements AsyncIterable<string> {
  readonly #pieces: AsyncGenerator<string, void>;
  readonly #stop = new AbortController();
  #failure: { reason: unknown } | undefined;
  #last: Step | undefined;
  #text = '';

  /** @internal */
  constructor(run: Run, signal: AbortSignal | undefined, onRead: (step: Step) => void = () => {}) {
    this.#pieces = this.#read(run, signal, onRead);
  }

  /** Set once the reply has been read to its end. */
  get finishReason(): FinishReason | undefined {
    return this.#last?.finishReason ?? undefined;
  }

  /** As of the last piece that was read. */
  get usage(): Usage | undefined {
    return this.#last?.usage;
  }

  [Symbol.asyncIterator](): AsyncIterator<string, void> {
    return {
      next: () => this.#pieces.next(),
      // A generator's own would wait for a `next` that is pending, which may be a whole prefill.
      return: () => {
        this.#stop.abort();
        return this.#pieces.return();
      },
    };
  }

  /** Reads the rest, and gives the whole reply. */
  async text(): Promise<string> {
    while (!(await this.#pieces.next()).done);
    if (this.#failure) throw this.#failure.reason;
    return this.#text;
  }

  async *#read(run: Run, signal: AbortSignal | undefined, onRead: (step: Step) => void): AsyncGenerator<string, void> {
    const steps: Step[] = [];
    let wake = (): void => {};
    let running = true;
    const onStep = (step: Step): void => {
      steps.push(step);
      wake();
    };
    const onEnd = (): void => {
      running = false;
      wake();
    };
    const stop = (): void => this.#stop.abort();
    try {
      signal?.throwIfAborted();
      signal?.addEventListener('abort', stop);
      const outcome = run(onStep, this.#stop.signal);
      outcome.then(onEnd, onEnd);
      while (!this.#stop.signal.aborted) {
        const step = steps.shift();
        if (step) {
          this.#last = step;
          this.#text += step.text;
          onRead(step);
          if (step.text) yield step.text;
        } else if (running) await new Promise<void>((resolve) => (wake = resolve));
        else return await outcome;
      }
      signal?.throwIfAborted();
    } catch (reason) {
      this.#failure = { reason };
      throw reason;
    } finally {
      signal?.removeEventListener('abort', stop);
    }
  }
}
