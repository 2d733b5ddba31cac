// The threads of a module for the CPU. Each is a worker that runs the same module on the same memory.
//
// They are children of the model's worker, so whatever ends that ends them.

import { messageOf } from '../errors.js';
import type { StartedWorker } from '../workers.js';
import { BINDINGS, type Kind, sharedMemory } from './modules.js';
import { platform } from './platform.js';
import { reportCrash, warn } from './serve.js';

/** What a worker needs to become a thread. */
interface Invitation {
  kind: Kind;
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
}

/** A browser counts logical and slow cores too, and a step of decoding is soon bound by the memory's speed. */
const MOST_DEFAULT_THREADS = 8;
/** Each thread costs a worker and its own copy of the scripts. */
const MOST_THREADS = 64;
/** As much as the first thread has. */
const STACK_BYTES = 1 << 20;
/** A browser that has too many workers may hold a new one back, and never say so. */
const PATIENCE_MS = 10_000;

export class Threads {
  private constructor(
    readonly memory: WebAssembly.Memory,
    private readonly wanted: number,
  ) {}

  /** Gives nothing if there is to be only one thread. */
  static reserve(asked: number | undefined): Threads | undefined {
    const wanted = Math.min(asked ?? Math.min(platform.cores() || 1, MOST_DEFAULT_THREADS), MOST_THREADS);
    if (wanted === 1 || !platform.canShareMemory()) return undefined;
    try {
      return new Threads(sharedMemory(), wanted);
    } catch (thrown) {
      warn('other', `the CPU has one thread, since no memory to share could be reserved: ${messageOf(thrown)}`);
      return undefined;
    }
  }

  /** Gives their number, with this one. It must come before a load, since no worker starts while its parent blocks. */
  async start(kind: Kind): Promise<number> {
    const invitation = { kind, module: BINDINGS[kind].cpu.compiledModule(), memory: this.memory };
    const outcomes = await Promise.allSettled(Array.from({ length: this.wanted - 1 }, () => startThread(invitation)));
    const failures = outcomes.filter((outcome) => outcome.status === 'rejected');
    const count = this.wanted - failures.length;
    if (failures[0]) warn('other', `the CPU has ${count} of ${this.wanted} threads: ${messageOf(failures[0].reason)}`);
    return count;
  }
}

async function startThread(invitation: Invitation): Promise<void> {
  let onMessage: () => void;
  let onFailure: (error: Error) => void;
  const worker: StartedWorker = platform.startWorker({
    onMessage: () => onMessage(),
    onFailure: (error) => onFailure(error),
  });
  let timer: ReturnType<typeof setTimeout> | undefined;
  const ask = (message: unknown): Promise<void> =>
    new Promise<void>((resolve, reject) => {
      onMessage = resolve;
      onFailure = reject;
      timer = setTimeout(reject, PATIENCE_MS, new Error('a worker did not start in time'));
      worker.post(message);
    }).finally(() => clearTimeout(timer));

  try {
    // A worker is slow to start only while its script loads. It gets the memory after that, so that one which is ended
    // for being late holds no lock there.
    await ask({ role: 'thread' });
    await ask(invitation);
  } catch (thrown) {
    worker.terminate();
    throw thrown;
  }
  onFailure = (error) => reportCrash(`a thread failed: ${error.message}`);
}

/** The life of a worker that is a thread. */
export function serveAsThread(): void {
  platform.listen((message) => {
    const { kind, module, memory } = message as Invitation;
    const wasm = BINDINGS[kind].cpu;
    wasm.initSync({ module, memory, thread_stack_size: STACK_BYTES });
    const thread = wasm.LentThread.enrol();
    platform.post('enrolled');
    try {
      thread.serve();
    } catch (thrown) {
      // The model's worker is waiting inside the wasm, where it reads no messages.
      wasm.reportThreadFailure(messageOf(thrown));
    }
  });
  platform.post('listening');
}
