// A worker as the side that started it sees it.

import { TokmillError } from './errors.js';

/** Every worker runs one script. Its first message tells it what it is for. */
export type Role = 'model' | 'encoders' | 'thread';

export interface WorkerEvents {
  onMessage(message: unknown): void;
  /** Its script did not load, or it has crashed. */
  onFailure(error: TokmillError): void;
}

export interface StartedWorker {
  post(message: unknown): void;
  terminate(): void;
  /** Whether anything waits for it, as is assumed at first. That keeps it alive, and in Node.js the process too. */
  setAwaited?(isAwaited: boolean): void;
}

export type StartWorker = (events: WorkerEvents) => StartedWorker;

export function crashed(why: string): TokmillError {
  return new TokmillError('internal', `tokmill crashed, so load the model again: ${why}`);
}

/** Firefox may collect a worker that nothing refers to while it still has work, whose result then never comes. */
const awaited = new Set<Worker>();

/** `advice` says what to do about a script that does not load, for which a browser gives no reason. */
export function watchWebWorker(worker: Worker, { onMessage, onFailure }: WorkerEvents, advice = ''): StartedWorker {
  worker.onmessage = ({ data }) => onMessage(data);
  worker.onerror = (event) => {
    event.preventDefault();
    // Only a script that has started has a message.
    if (event.message) return onFailure(crashed(event.message));
    onFailure(new TokmillError('unavailable', `the worker's script did not load. ${advice}`.trimEnd()));
  };
  awaited.add(worker);
  return {
    post: (message) => worker.postMessage(message),
    terminate() {
      awaited.delete(worker);
      worker.terminate();
    },
    setAwaited(isAwaited) {
      if (isAwaited) awaited.add(worker);
      else awaited.delete(worker);
    },
  };
}
