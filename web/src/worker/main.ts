// The worker's entry: it starts the wasm, and answers every call unless it reports a crash.

import { type ErrorCode, messageOf, TokmillError } from '../errors.js';
import type { FromWorker, Method, ToWorker } from '../protocol.js';
import init, { start } from './core/core.js';
import { type Caller, type Handler, handlers } from './host.js';

const wanted = new Set<number>();

function send(message: FromWorker): void {
  self.postMessage(message);
}

const ready = init().then(
  () => start((crash) => send({ crash })),
  (thrown) => {
    throw new TokmillError('unavailable', `cannot start the wasm, which needs SIMD: ${messageOf(thrown)}`);
  },
);
// The first call reports it.
ready.catch(() => {});

/** A timer would wait 4 ms, which is a good part of a token. */
function nextTask(): Promise<void> {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve) => {
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(null);
  });
}

async function answer(id: number, method: Method, input: unknown): Promise<void> {
  const caller: Caller<unknown> = {
    emit: (event) => send({ id, event }),
    pause: () => nextTask().then(() => wanted.has(id)),
  };
  wanted.add(id);
  try {
    await ready;
    const handler = handlers[method] as Handler<Method>;
    send({ id, output: await handler(input as never, caller) });
  } catch (thrown) {
    const code = (thrown as { code?: unknown } | undefined)?.code;
    if (typeof code === 'string') send({ id, failure: { code: code as ErrorCode, message: messageOf(thrown) } });
    else send({ crash: messageOf(thrown) });
  } finally {
    wanted.delete(id);
  }
}

self.onmessage = ({ data }: MessageEvent<ToWorker>) => {
  if ('cancel' in data) wanted.delete(data.id);
  else void answer(data.id, data.method, data.input);
};
// A trap in a callback of the wasm settles no promise. One that is thrown reaches the page as the worker's error.
self.onunhandledrejection = ({ reason }) => send({ crash: messageOf(reason) });
