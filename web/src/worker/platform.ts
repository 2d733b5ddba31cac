// What a worker needs of the place where it runs. That is a browser, unless the worker's entry for Node.js says otherwise.

import { type StartWorker, watchWebWorker } from '../workers.js';
import type { System } from './system.js';

export interface WorkerPlatform {
  /** Sends a message to the side that started this worker. */
  post(message: unknown): void;
  /** Gives that side's messages to `listener`, in place of any earlier one. */
  listen(listener: (message: unknown) => void): void;
  onUnhandledRejection(listener: (reason: unknown) => void): void;
  /** Starts a further worker with this one's script. */
  startWorker: StartWorker;
  /** Bundlers find a file by the form `new URL('./x.wasm', import.meta.url)`, so callers spell that out. */
  fetchWasm(url: URL): Promise<Response>;
  cores(): number;
  canShareMemory(): boolean;
  /** Only Node.js has one. */
  system?: System;
}

/**
 * A bundler may have made a classic script of ours. A module is refused `importScripts` with a `TypeError`, while a
 * classic script gets as far as finding that this is no URL. Firefox refuses neither if the call has no argument.
 */
function ownType(): WorkerType {
  try {
    importScripts('http://');
  } catch (thrown) {
    if (thrown instanceof TypeError) return 'module';
  }
  return 'classic';
}

export let platform: WorkerPlatform = {
  post: (message) => self.postMessage(message),
  listen(listener) {
    self.onmessage = ({ data }) => listener(data);
  },
  onUnhandledRejection(listener) {
    self.onunhandledrejection = ({ reason }) => listener(reason);
  },
  startWorker: (events) => watchWebWorker(new Worker(location.href, { type: ownType(), name: 'tokmill' }), events),
  fetchWasm: (url) => fetch(url),
  cores: () => navigator.hardwareConcurrency,
  canShareMemory: () => globalThis.crossOriginIsolated === true,
};

export function usePlatform(other: WorkerPlatform): void {
  platform = other;
}
