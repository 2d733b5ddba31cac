// Brings one file into a sink, and checks it.

import { TokmillError } from '../errors.js';
import { type RemoteFile, readRange, shown, stream } from './http.js';
import { nextTask } from './next-task.js';
import { wasm } from './wasm.js';

export interface Sink {
  /** What it holds of an earlier attempt, and since. */
  readonly size: number;
  append(bytes: Uint8Array<ArrayBuffer>): void;
}

export interface Resumable extends Sink {
  read(offset: number, length: number): Uint8Array;
  clear(): void;
}

const PIECE_BYTES = 8 << 20;
const OVERLAP_BYTES = 1 << 16;

/** A sink reaches its file's size only if the hash is right, so a file of full size is whole. */
export async function download(
  file: RemoteFile,
  sink: Sink | Resumable,
  onSize: (size: number) => void,
): Promise<void> {
  if (sink.size === file.size) return;
  const hash = file.sha256 ? new wasm.Sha256() : undefined;
  if ('clear' in sink) {
    if (!(await isStartOf(file, sink))) sink.clear();
    for (let offset = 0; hash && offset < sink.size; offset += PIECE_BYTES) {
      hash.update(sink.read(offset, Math.min(PIECE_BYTES, sink.size - offset)));
      // Gigabytes take many seconds, in which Node.js must keep its lock alive.
      await nextTask();
    }
  }
  for await (const chunk of stream(file, sink.size)) {
    hash?.update(chunk);
    if (hash && sink.size + chunk.length === file.size && hash.hex() !== file.sha256) {
      if ('clear' in sink) sink.clear();
      throw new TokmillError('download', `${shown(file.url)} arrived damaged: its hash is not the hub's`);
    }
    sink.append(chunk);
    onSize(sink.size);
  }
}

/** With no version to go by, the last bytes that are stored must still be the server's. */
async function isStartOf(file: RemoteFile, sink: Resumable): Promise<boolean> {
  if (file.size === undefined || sink.size > file.size) return false;
  if (file.version || sink.size === 0) return true;
  const length = Math.min(sink.size, OVERLAP_BYTES);
  const [ours, theirs] = [sink.read(sink.size - length, length), await readRange(file, sink.size - length, length)];
  return ours.every((byte, index) => byte === theirs[index]);
}

/** Downloads into Blobs, which a browser keeps outside the worker's memory, and on disk if it can. */
export async function downloadBlob(file: RemoteFile, onSize: (size: number) => void): Promise<Blob> {
  const parts: Blob[] = [];
  let [chunks, sealed] = [[] as Uint8Array<ArrayBuffer>[], 0];
  const sink = {
    size: 0,
    append(bytes: Uint8Array<ArrayBuffer>): void {
      chunks.push(bytes);
      sink.size += bytes.length;
      if (sink.size - sealed < PIECE_BYTES) return;
      parts.push(new Blob(chunks));
      [chunks, sealed] = [[], sink.size];
    },
  };
  await download(file, sink, onSize);
  return new Blob([...parts, ...chunks]);
}
