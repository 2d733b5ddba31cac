import type { Connection } from './connection.js';
import { requireText, toJson } from './json.js';
import type { Step } from './protocol.js';
import { extended, generate, Reply } from './reply.js';
import type { Run } from './steps.js';
import type { GenerateOptions, Message } from './types.js';

/** A conversation. It holds only text, so it needs no disposing. */
export class Chat {
  readonly #connection: Connection;
  readonly #system: Message[];
  #turns: Message[] = [];
  /** Settles when every reply that has been started is generated or stopped. */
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
    return structuredClone([...this.#system, ...this.#turns]);
  }

  /** Forgets all but the system message. */
  clear(): void {
    this.#turns = [];
  }

  /**
   * Answers a user's text, or a list of messages: the results of tool calls, or a history to start from.
   *
   * The turn joins the history as far as its reply is read, so one that fails or is stopped before its first piece
   * changes nothing. If the history leaves no room for a reply, its oldest turns are dropped, and the reply's
   * `droppedMessages` counts their messages.
   */
  stream(input: string | readonly Message[], options: GenerateOptions = {}): Reply {
    if (!Array.isArray(input)) requireText('a message', input);
    const added: Message[] = typeof input === 'string' ? [{ role: 'user', content: input }] : JSON.parse(toJson(input));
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
    const run: Run<Step> = (onStep, signal) => {
      const earlier = this.#idle;
      const done = Promise.race([earlier, aborted(signal)]).then(() => {
        signal.throwIfAborted();
        this.#joinUnread();
        this.#joinUnread = () => signal.aborted || unread.splice(0).forEach(join);
        turns = this.#turns;
        const start = generate(this.#connection, { history: [...this.#system, ...turns, ...added] }, options);
        return start((step) => {
          unread.push(step);
          onStep(step);
        }, signal);
      });
      this.#idle = Promise.allSettled([earlier, done]).then(() => {});
      return done;
    };
    return new Reply(run, options.signal, () => unread.splice(0, 1).forEach(join));
  }
}

function aborted(signal: AbortSignal): Promise<unknown> {
  return new Promise((resolve) => signal.addEventListener('abort', resolve));
}
