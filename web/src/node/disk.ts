// Small steps on the file system. Most are synchronous, since they run in a worker.

import { randomBytes } from 'node:crypto';
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { messageOf, TokmillError } from '../errors.js';
import type { ModelFile } from '../worker/core/chat_cpu.js';
import type { DiskFile } from '../worker/system.js';

export function errnoOf(thrown: unknown): string | undefined {
  return (thrown as NodeJS.ErrnoException | undefined)?.code;
}

export function isSystemError(thrown: unknown): boolean {
  return (thrown as NodeJS.ErrnoException | undefined)?.syscall !== undefined;
}

export function isDiskFull(thrown: unknown): boolean {
  return ['ENOSPC', 'EDQUOT'].includes(errnoOf(thrown) ?? '');
}

/** Gives an error of the system a code of ours, and leaves any other as it is. */
export function asIoError(failure: string, thrown: unknown): unknown {
  return isSystemError(thrown) ? new TokmillError('io', `${failure}: ${messageOf(thrown)}`) : thrown;
}

/** What cannot be read counts as absent. */
export function orNothing<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** The size of the file that `path` leads to. */
export function sizeOf(path: string): number | undefined {
  const stats = orNothing(() => fs.statSync(path));
  return stats?.isFile() ? stats.size : undefined;
}

export function modifiedAt(path: string): number | undefined {
  return orNothing(() => fs.statSync(path).mtimeMs);
}

export function namesIn(folder: string): string[] {
  return orNothing(() => fs.readdirSync(folder)) ?? [];
}

/** The `/`-separated path of each file, and of each link. */
export function pathsUnder(folder: string): string[] {
  const entries = orNothing(() => fs.readdirSync(folder, { withFileTypes: true })) ?? [];
  return entries.flatMap((entry) =>
    entry.isDirectory() ? pathsUnder(join(folder, entry.name)).map((path) => `${entry.name}/${path}`) : [entry.name],
  );
}

export function makeParent(path: string): void {
  fs.mkdirSync(dirname(path), { recursive: true });
}

/** Says whether it was there. A link is removed, and never what it leads to. */
export function removeFile(path: string): boolean {
  try {
    fs.unlinkSync(path);
    return true;
  } catch (thrown) {
    if (errnoOf(thrown) === 'ENOENT') return false;
    throw thrown;
  }
}

/** Process ids repeat across containers, so the name is random. */
export function temporaryIn(folder: string): string {
  return join(folder, `${randomBytes(8).toString('hex')}.tmp`);
}

export function writeAtomically(path: string, text: string, temporaryFolder = dirname(path)): void {
  const temporary = temporaryIn(temporaryFolder);
  makeParent(path);
  try {
    fs.writeFileSync(temporary, text);
    fs.renameSync(temporary, path);
  } finally {
    removeFile(temporary);
  }
}

/** It gives fewer bytes if the file ends. */
export function readAt(descriptor: number, offset: number, length: number): Uint8Array {
  const bytes = new Uint8Array(length);
  let filled = 0;
  while (filled < length) {
    const count = fs.readSync(descriptor, bytes, filled, length - filled, offset + filled);
    if (count === 0) break;
    filled += count;
  }
  return bytes.subarray(0, filled);
}

export function writeAt(descriptor: number, offset: number, bytes: Uint8Array): void {
  let written = 0;
  while (written < bytes.length) {
    written += fs.writeSync(descriptor, bytes, written, bytes.length - written, offset + written);
  }
}

/** The file stays open from its first read until the worker ends, so a model outlasts its removal or replacement. */
export function reader({ path, size }: DiskFile): ModelFile['read'] {
  let descriptor: number | undefined;
  let modified: number | undefined;
  return async (offset, length) => {
    try {
      descriptor ??= fs.openSync(path, 'r');
      modified ??= fs.fstatSync(descriptor).mtimeMs;
      const bytes = readAt(descriptor, offset, length);
      // Bytes from before and after a write must not be mixed.
      const now = fs.fstatSync(descriptor);
      if (now.size === size && now.mtimeMs === modified) return bytes;
      throw new TokmillError('io', `${path} has changed since it was opened; load it again`);
    } catch (thrown) {
      throw asIoError(`cannot read ${path}`, thrown);
    }
  };
}
