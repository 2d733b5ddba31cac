import type { Connection } from './connection.js';
import { TokmillError } from './errors.js';
import { copyOf, detachImages } from './images.js';
import { requireText, toJson } from './json.js';
import type { Step } from './protocol.js';
import { extended, generate, Reply } from './reply.js';
import { checkName } from './saved.js';
import type { Run } from './steps.js';
import type { GenerateOptions, Message, TurnOptions } from './types.js';

/** A conversation. It holds only its messages, so it needs no disposing. */
export class Chat {
  readonly #connection: Connection;
  #system: Message[];
  #turns: Message[] = [];
  /** Settles when every reply, save and restore that has been started is done or stopped. */
  #idle: Promise<unknown> = Promise.resolve();

  /** The next turn builds on all of a reply that is still being read. */
  #joinUnread = (): unknown => undefined;

  /** @internal */
  constructor(connection: Connection, system: string | undefined) {
    if (system !== undefined) requireText('system', system);
    this.#connection = connection;
    this.#system = system === undefined ? [] : [{ role: 'system', content: system }];
  }

  /** The history that the next turn builds on. */
  get messages(): Message[] {
    return [...this.#system, ...this.#turns].map(copyOf);
  }

  /** Forgets all but the system message. */
  clear(): void {
    this.#turns = [];
  }

  /**
   * Answers a user's text with any `images`, or a list of messages: the results of tool calls, or a history to start from.
   *
   * The turn joins the history as far as its reply is read, so one that fails or is stopped before its first piece
   * changes nothing. If the history leaves no room for a reply, its oldest turns are dropped, and the reply's
   * `droppedMessages` counts their messages.
   */
  stream(input: string | readonly Message[], { images, ...options }: TurnOptions = {}): Reply {
    if (!Array.isArray(input)) requireText('a message', input);
    else if (images) throw new TokmillError('invalid-input', 'in a list of messages, each has its own images');
    const added: Message[] =
      typeof input === 'string' ? [copyOf({ role: 'user', content: input, images })] : input.map(copyOf);
    let answer: Message | undefined;
    // A turn that `clear` overtakes joins the forgotten history.
    let turns = this.#turns;
    const unread: Step[] = [];
    const join = ({ event, dropped }: Step): void => {
      if (!answer) {
        turns.push(...added);
        const continued = options.continueFinalMessage ? turns.pop() : undefined;
        answer = { role: 'assistant', ...continued, content: continued?.content ?? '' };
        turns.push(answer);
        const first = turns.findIndex(({ role }) => role !== 'system');
        turns.splice(first, dropped);
      }
      Object.assign(answer, extended(answer, event));
    };
    const run: Run<Step> = (onStep, signal) =>
      this.#inTurn(signal, () => {
        this.#joinUnread = () => signal.aborted || unread.splice(0).forEach(join);
        turns = this.#turns;
        const start = generate(this.#connection, { history: [...this.#system, ...turns, ...added] }, options);
        return start((step) => {
          unread.push(step);
          onStep(step);
        }, signal);
      });
    return new Reply(run, options.signal, () => unread.splice(0, 1).forEach(join));
  }

  /**
   * Stores the messages and their computed state under `name`, and atomically replaces what had that name.
   *
   * It first computes what is not cached, such as the system message of a new chat. Give the `options` that the next
   * reply will have, since tools and reasoning change the prompt.
   */
  async save(name: string, { signal, onProgress, ...options }: GenerateOptions = {}): Promise<void> {
    checkName(name);
    const json = toJson(options);
    await this.#inTurn(signal, async () => {
      const { messages, images } = detachImages(this.messages);
      const input = { name, history: toJson(messages), options: json, images };
      await this.#connection.call('save', input, undefined, signal, onProgress);
    });
  }

  /** Brings back what was saved under `name`, whose messages replace the history. If it rejects, they do not. */
  async restore(name: string, { signal }: { signal?: AbortSignal } = {}): Promise<void> {
    checkName(name);
    await this.#inTurn(signal, async () => {
      const messages = await this.#connection.call('restore', name, undefined, signal);
      if (!messages) return;
      this.#system = messages[0]?.role === 'system' ? messages.splice(0, 1) : [];
      this.#turns = messages;
    });
  }

  /** Runs `work` after all that has been started on this chat, with the whole of the last reply in the history. */
  #inTurn(signal: AbortSignal | undefined, work: () => Promise<void>): Promise<void> {
    const earlier = this.#idle;
    const done = Promise.race([earlier, aborted(signal)]).then(() => {
      signal?.throwIfAborted();
      this.#joinUnread();
      return work();
    });
    this.#idle = Promise.allSettled([earlier, done]).then(() => {});
    return done;
  }
}

function aborted(signal: AbortSignal | undefined): Promise<unknown> {
  return new Promise((resolve) => (signal?.aborted ? resolve(undefined) : signal?.addEventListener('abort', resolve)));
}
