// What the caller's side needs of the place where it runs. That is a browser, unless the entry for Node.js says otherwise.

import { TokmillError } from './errors.js';
import { type Access, HUB, type Source } from './protocol.js';
import type { EncoderOptions } from './types.js';
import { startOwnWorker, startWorkerAt } from './worker-script.js';
import type { StartedWorker, WorkerEvents } from './workers.js';

export interface Platform {
  startWorker(events: WorkerEvents, options: EncoderOptions): StartedWorker;
  /** What a model's name or address stands for. */
  locate(source: string | URL): Source;
  /** Where models come from, and whether they are kept. */
  access(options: EncoderOptions): Access;
}

function absolute(url: string | URL): string {
  if (!globalThis.location) {
    const advice = "in Node.js, import 'tokmill' by that name, and without the condition browser";
    throw new TokmillError('unavailable', `this is tokmill's entry for browsers, and there is no page here: ${advice}`);
  }
  try {
    return new URL(url, globalThis.document?.baseURI ?? location.href).href;
  } catch {
    throw new TokmillError('invalid-input', `${url} is not a URL`);
  }
}

export let platform: Platform = {
  startWorker: (events, { workerUrl }) =>
    workerUrl === undefined || workerUrl === null ? startOwnWorker(events) : startWorkerAt(absolute(workerUrl), events),
  locate: (source) => ({ text: String(source), url: absolute(source) }),
  access({ cache = true, hubUrl, hubToken }) {
    const hub = absolute(hubUrl ?? HUB).replace(/\/+$/, '');
    return { cache, hubUrl: hub === HUB ? undefined : hub, hubToken };
  },
};

export function usePlatform(other: Platform): void {
  platform = other;
}
