// A Blob may stand for a file, as one from `fs.openAsBlob` does. Reading such a Blob on another thread aborts the
// process, and nothing tells it from others. So a worker gets copies that are in memory.

import { messageOf } from '../errors.js';
import type { FromWorker } from '../protocol.js';
import type { StartedWorker, WorkerEvents } from '../workers.js';

const PIECE_BYTES = 64 << 20;

/** A chat sends its images again at every turn. */
const copies = new WeakMap<Blob, Blob>();

async function inMemory(blob: Blob): Promise<Blob> {
  const known = copies.get(blob);
  if (known) return known;
  const pieces = [];
  for (let start = 0; start < blob.size; start += PIECE_BYTES) {
    pieces.push(new Blob([await blob.slice(start, start + PIECE_BYTES).arrayBuffer()]));
  }
  const copy = new Blob(pieces);
  copies.set(blob, copy);
  return copy;
}

/** A message is a tree of lists and plain objects. */
async function withCopies(value: unknown): Promise<unknown> {
  if (value instanceof Blob) return inMemory(value);
  if (typeof value !== 'object' || value === null) return value;
  const copy = (Array.isArray(value) ? [...value] : { ...value }) as Record<string, unknown>;
  for (const [key, item] of Object.entries(value)) {
    if (typeof item === 'object') copy[key] = await withCopies(item);
  }
  return copy;
}

/** Messages keep their order. A call whose Blob cannot be read fails. */
export function copyingBlobs(worker: StartedWorker, { onMessage }: WorkerEvents): StartedWorker {
  let last = Promise.resolve();
  const send = async (message: unknown): Promise<void> => {
    try {
      worker.post(await withCopies(message));
    } catch (thrown) {
      const { id } = message as { id: number };
      const failure = { code: 'io', message: `cannot read a Blob: ${messageOf(thrown)}` } as const;
      onMessage({ id, failure } satisfies FromWorker);
    }
  };
  const post = (message: unknown): void => {
    last = last.then(() => send(message));
  };
  return { ...worker, post };
}
