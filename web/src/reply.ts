import type { Connection } from './connection.js';
import { detachImages } from './images.js';
import { toJson } from './json.js';
import type { Prompt, Step } from './protocol.js';
import { type Run, steps } from './steps.js';
import type { FinishReason, GenerateOptions, Logprob, Message, ReplyEvent, Usage } from './types.js';

/** @internal */
export function generate(connection: Connection, prompt: Prompt, given: GenerateOptions): Run<Step> {
  const { signal, onProgress, ...options } = given;
  const { messages, images } = detachImages('history' in prompt ? prompt.history : []);
  const input = {
    prompt: toJson('history' in prompt ? { history: messages } : prompt),
    options: toJson(options),
    images,
  };
  return (onStep, stopped) => connection.call('generate', input, onStep, stopped, onProgress);
}

/** @internal */
export function extended(message: Message, event: ReplyEvent | null): Message {
  if (event?.type === 'text') return { ...message, content: message.content + event.text };
  if (event?.type === 'reasoning') return { ...message, reasoning: (message.reasoning ?? '') + event.text };
  if (event?.type === 'tool-call') return { ...message, toolCalls: [...(message.toolCalls ?? []), event.call] };
  return message;
}

/** An answer in pieces of whole characters. It starts when it is first read, and leaving the loop stops it. */
export class Reply implements AsyncIterable<string> {
  readonly #steps: Required<AsyncIterator<Step, void>>;
  readonly #onRead: () => void;
  readonly #logprobs: Logprob[] = [];
  #message: Message = { role: 'assistant', content: '' };
  #failure: { reason: unknown } | undefined;
  #last: Step | undefined;

  /** @internal */
  constructor(run: Run<Step>, signal: AbortSignal | undefined, onRead: () => void = () => {}) {
    this.#steps = steps(run, signal);
    this.#onRead = onRead;
  }

  /** The answer, the reasoning and the tool calls that have been read. */
  get message(): Message {
    return this.#message;
  }

  /** Of the tokens that have been read, without the end token, if the option `logprobs` asks. */
  get logprobs(): readonly Logprob[] {
    return this.#logprobs;
  }

  /** Set once the reply has been read to its end. */
  get finishReason(): FinishReason | undefined {
    return this.#last?.finishReason ?? undefined;
  }

  /** As of the last piece that was read. */
  get usage(): Usage | undefined {
    return this.#last?.usage;
  }

  /** How many of a chat's oldest messages were dropped to make room for this reply. It is known from the first piece. */
  get droppedMessages(): number {
    return this.#last?.dropped ?? 0;
  }

  [Symbol.asyncIterator](): AsyncIterator<string, void> {
    return this.#iterate((event) => (event.type === 'text' ? event.text : undefined));
  }

  /** Reasoning, tool calls and log-probabilities beside the answer. */
  events(): AsyncIterable<ReplyEvent> {
    return { [Symbol.asyncIterator]: () => this.#iterate((event) => event) };
  }

  /** Reads the rest, and gives the whole answer. */
  async text(): Promise<string> {
    while (await this.#read());
    if (this.#failure) throw this.#failure.reason;
    return this.#message.content;
  }

  #iterate<T>(pick: (event: ReplyEvent) => T | undefined): AsyncIterator<T, void> {
    return {
      next: async () => {
        for (let step = await this.#read(); step; step = await this.#read()) {
          const value = step.event ? pick(step.event) : undefined;
          if (value !== undefined) return { done: false, value };
        }
        return { done: true, value: undefined };
      },
      return: () => this.#steps.return().then(() => ({ done: true, value: undefined })),
    };
  }

  async #read(): Promise<Step | undefined> {
    const { done, value: step } = await this.#steps.next().catch((reason) => {
      this.#failure = { reason };
      throw reason;
    });
    if (done) return undefined;
    this.#last = step;
    this.#message = extended(this.#message, step.event);
    if (step.event?.type === 'logprob') this.#logprobs.push(step.event.logprob);
    this.#onRead();
    return step;
  }
}
