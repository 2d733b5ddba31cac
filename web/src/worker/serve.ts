// What every worker does: it answers every call unless it reports a crash.

import { messageOf, type TokmillError } from '../errors.js';
import type { FromWorker, Signatures, ToWorker } from '../protocol.js';
import type { Progress, Warning } from '../types.js';
import { nextTask } from './next-task.js';
import { platform } from './platform.js';

export interface Caller<Event = never> {
  /** It is aborted when the worker hears that the call is no longer wanted. */
  readonly signal: AbortSignal;
  emit(event: Event): void;
  /** Says how many of a prompt's tokens have been read. */
  reportPrompt(done: number, total: number): void;
  /** Lets the worker read its messages, unless it has just done so, and says whether the call is still wanted. */
  pause(): Promise<boolean>;
}

export type Handlers<Methods extends Signatures<Methods>> = {
  [M in keyof Methods]: (
    input: Methods[M]['input'],
    caller: Caller<Methods[M]['event']>,
  ) => Promise<Methods[M]['output']>;
};

type Handler = (input: unknown, caller: Caller<unknown>) => Promise<unknown>;

const PROGRESS_MS = 50;
/** A turn of the event loop after every step would cost a small model several percent of its speed. */
const PAUSE_INTERVAL_MS = 25;

let lastProgress = { stage: '', time: 0 };
let heldBack: ReturnType<typeof setTimeout> | undefined;

function send(message: FromWorker): void {
  platform.post(message);
}

/** A report that comes too soon is held back, and sent late if no other follows, as when a download stalls. */
export function report(stage: Progress['stage'], done: number, total: number): void {
  clearTimeout(heldBack);
  const wait = lastProgress.time + PROGRESS_MS - performance.now();
  if (stage === lastProgress.stage && done !== total && wait > 0) {
    heldBack = setTimeout(report, wait, stage, done, total);
    return;
  }
  lastProgress = { stage, time: performance.now() };
  send({ progress: { stage, done, total } });
}

export function warn(code: Warning['code'], message: string): void {
  send({ warning: { code, message } });
}

export function reportCrash(why: string): void {
  send({ crash: why });
}

/** Work that runs one at a time, in the order of its calls. */
export class Turns {
  #last: Promise<unknown> = Promise.resolve();

  /** Runs `work` after all that came before, unless its call is no longer wanted by then. */
  take<T>(caller: Caller, work: () => Promise<T>): Promise<T> {
    const done = this.#last.then(async () => {
      if (!(await caller.pause())) throw caller.signal.reason;
      return work();
    });
    this.#last = done.catch(() => {});
    return done;
  }
}

export function serve(handlers: object): void {
  const running = new Map<number, AbortController>();
  const answer = async (id: number, handler: Handler, input: unknown): Promise<void> => {
    const stop = new AbortController();
    const { signal } = stop;
    let lastPause = Number.NEGATIVE_INFINITY;
    const pause = async (): Promise<boolean> => {
      if (performance.now() - lastPause >= PAUSE_INTERVAL_MS) {
        await nextTask();
        lastPause = performance.now();
      }
      return !signal.aborted;
    };
    const emit = (event: unknown): void => send({ id, event });
    const reportPrompt = (done: number, total: number): void => send({ id, prompt: { stage: 'prompt', done, total } });
    running.set(id, stop);
    try {
      send({ id, output: await handler(input, { signal, emit, reportPrompt, pause }) });
    } catch (thrown) {
      const { code, overflow } = (thrown ?? {}) as Partial<TokmillError>;
      if (typeof code === 'string') send({ id, failure: { code, message: messageOf(thrown), overflow } });
      else if (!signal.aborted || thrown !== signal.reason) reportCrash(messageOf(thrown));
    } finally {
      running.delete(id);
    }
  };
  platform.listen((message) => {
    const data = message as ToWorker;
    if ('cancel' in data) running.get(data.id)?.abort();
    else void answer(data.id, (handlers as Record<string, Handler>)[data.method] as Handler, data.input);
  });
  // A trap in a callback of the wasm settles no promise. One that is thrown reaches the page as the worker's error.
  platform.onUnhandledRejection((reason) => reportCrash(messageOf(reason)));
}
