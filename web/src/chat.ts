import type { Connection } from './connection.js';
import type { Step } from './protocol.js';
import { generate, Reply, type Run, requireText } from './reply.js';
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
    return [...this.#system, ...this.#turns].map((message) => ({ ...message }));
  }

  /** Forgets all but the system message. */
  clear(): void {
    this.#turns = [];
  }

  /**
   * Answers a user's message. The turn joins the history as far as its reply is read, so one that fails or is stopped
   * before its first piece changes nothing. If the context is nearly full, the oldest turns are dropped.
   */
  stream(text: string, options: GenerateOptions = {}): Reply {
    requireText('a message', text);
    const question: Message = { role: 'user', content: text };
    let answer: { role: 'assistant'; content: string } | undefined;
    // A turn that `clear` overtakes joins the forgotten history.
    let turns = this.#turns;
    const unread: Step[] = [];
    const join = ({ text, dropped }: Step): void => {
      if (!answer) {
        answer = { role: 'assistant', content: '' };
        turns.splice(0, dropped);
        turns.push(question, answer);
      }
      answer.content += text;
    };
    const run: Run = (onStep, signal) => {
      const earlier = this.#idle;
      const done = Promise.race([earlier, aborted(signal)]).then(() => {
        signal.throwIfAborted();
        this.#joinUnread();
        this.#joinUnread = () => signal.aborted || unread.splice(0).forEach(join);
        turns = this.#turns;
        const start = generate(this.#connection, { history: [...this.#system, ...turns, question] }, options);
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
