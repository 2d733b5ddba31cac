// Downloads into a file, which gets its name only when it is whole.

import * as fs from 'node:fs';
import { promisify } from 'node:util';
import { messageOf, TokmillError } from '../errors.js';
import { download, type Resumable } from '../worker/download.js';
import type { RemoteFile } from '../worker/http.js';
import { isDiskFull, isSystemError, makeParent, readAt, removeFile, sizeOf, writeAt } from './disk.js';
import type { Lock } from './lock.js';

/** Other tools write `.incomplete` under a lock that Node.js cannot take, so its downloads keep out of their way. */
export const PARTIAL = '.node.incomplete';

/** It is never truncated, since a worker that held the lock before may be giving it its final name. */
class PartialFile implements Resumable {
  size: number;
  #descriptor: number;

  constructor(
    readonly path: string,
    private readonly lock: Lock,
  ) {
    this.#descriptor = this.#open();
    this.size = fs.fstatSync(this.#descriptor).size;
  }

  append(bytes: Uint8Array): void {
    this.lock.confirm();
    writeAt(this.#descriptor, this.size, bytes);
    this.size += bytes.length;
  }

  read(offset: number, length: number): Uint8Array {
    return readAt(this.#descriptor, offset, length);
  }

  clear(): void {
    this.lock.confirm();
    removeFile(this.path);
    const old = this.#descriptor;
    this.#descriptor = this.#open();
    this.size = 0;
    fs.closeSync(old);
  }

  /** Without this, a power cut could leave a file with its final name and without its content. */
  flush(): Promise<void> {
    // It can take many seconds, in which the lock must be touched.
    return promisify(fs.fsync)(this.#descriptor);
  }

  close(): void {
    fs.closeSync(this.#descriptor);
  }

  #open(): number {
    return fs.openSync(this.path, fs.constants.O_RDWR | fs.constants.O_CREAT);
  }
}

/** `isIntact` checks a file that has no SHA-256. */
export async function downloadTo(
  path: string,
  file: RemoteFile,
  lock: Lock,
  onSize: (size: number) => void,
  isIntact: (content: Resumable) => boolean = () => true,
): Promise<void> {
  makeParent(path);
  const partial = new PartialFile(path + PARTIAL, lock);
  const attempt = async (): Promise<void> => {
    await download(file, partial, onSize);
    if (isIntact(partial)) return;
    partial.clear();
    throw new TokmillError('download', `${file.name} arrived damaged: its hash is not the hub's`);
  };
  try {
    // A file of full size would pass for checked, so its last byte is fetched again.
    if (file.size && partial.size === file.size) partial.size -= 1;
    const isResumed = partial.size > 0;
    await attempt().catch((thrown) => {
      // What an earlier run left may have been at fault, and has now been discarded.
      if (isResumed && partial.size === 0) return attempt();
      throw thrown;
    });
    await partial.flush();
  } finally {
    partial.close();
  }
  lock.confirm();
  if (sizeOf(path) === partial.size) removeFile(partial.path);
  else if (sizeOf(partial.path) === partial.size) fs.renameSync(partial.path, path);
  else throw new TokmillError('io', `${partial.path} was changed while it was downloaded; load the model again`);
}

/** A full disk ends a load. After any other failure to write, which gets no code, it goes on without the cache. */
export function asCacheError(thrown: unknown, variable: string): unknown {
  if (!isSystemError(thrown)) return thrown;
  if (!isDiskFull(thrown)) return new Error(`${messageOf(thrown)}; set ${variable} to keep models elsewhere`);
  return new TokmillError('io', `the cache's disk is full: free some space and load again, or set ${variable}`);
}
