// Saved chats as files. docs/node.md describes the folder, whose version is in `FOLDER`.

import * as fs from 'node:fs';
import { readdir, stat, unlink } from 'node:fs/promises';
import { join } from 'node:path';
import { TokmillError } from '../errors.js';
import { checkName, fileOf, nameOf } from '../saved.js';
import type { SavedChat } from '../types.js';
import type { ModelFile } from '../worker/core/chat_cpu.js';
import type { Produce } from '../worker/saved.js';
import {
  asIoError,
  errnoOf,
  isDiskFull,
  modifiedAt,
  namesIn,
  readAt,
  removeFile,
  temporaryIn,
  writeAt,
} from './disk.js';
import { stateFolder } from './settings.js';

const FOLDER = 'saved-v1';
/** Conversations are for their user's eyes only. */
const PRIVATE_FOLDER = 0o700;
const PRIVATE_FILE = 0o600;
/** A temporary file of this age was left by a save whose process or worker ended. */
const ABANDONED_MS = 24 * 60 * 60 * 1000;

function folder(): string {
  return join(stateFolder(), FOLDER);
}

function pathOf(name: string): string {
  return join(folder(), fileOf(name));
}

export async function listSaved(): Promise<SavedChat[]> {
  const files = await readdir(folder()).catch((thrown) => {
    if (errnoOf(thrown) === 'ENOENT') return [];
    throw asIoError('cannot list the saved chats', thrown);
  });
  const chats = [];
  for (const file of files) {
    const name = nameOf(file);
    // Another process may be deleting it.
    const stats = await stat(join(folder(), file)).catch(() => undefined);
    if (name && stats) chats.push({ name, bytes: stats.size, savedAt: Math.floor(stats.mtimeMs) });
  }
  return chats.sort((a, b) => a.name.localeCompare(b.name));
}

export async function deleteSaved(name: string): Promise<boolean> {
  checkName(name);
  try {
    await unlink(pathOf(name));
    return true;
  } catch (thrown) {
    if (errnoOf(thrown) === 'ENOENT') return false;
    throw asIoError(`cannot delete ${name}`, thrown);
  }
}

/** The new file replaces the old one only when it is whole. */
export async function writeSaved(name: string, isWanted: () => Promise<boolean>, produce: Produce): Promise<void> {
  const temporary = temporaryIn(folder());
  try {
    fs.mkdirSync(folder(), { recursive: true, mode: PRIVATE_FOLDER });
    removeAbandoned();
    await writeNew(temporary, isWanted, produce);
    fs.renameSync(temporary, pathOf(name));
  } catch (thrown) {
    await unlink(temporary).catch(() => {});
    if (isDiskFull(thrown))
      throw new TokmillError('storage-full', `cannot save ${name}: the disk is full at ${folder()}`);
    throw asIoError(`cannot save ${name}`, thrown);
  }
}

async function writeNew(path: string, isWanted: () => Promise<boolean>, produce: Produce): Promise<void> {
  const descriptor = fs.openSync(path, 'wx', PRIVATE_FILE);
  let size = 0;
  // The wasm knows only that a write failed, and not why.
  let failure: unknown;
  const write = async (bytes: Uint8Array): Promise<boolean> => {
    try {
      writeAt(descriptor, size, bytes);
      size += bytes.length;
      return await isWanted();
    } catch (thrown) {
      failure = thrown;
      return false;
    }
  };
  try {
    await produce(write);
    fs.fsyncSync(descriptor);
  } catch (thrown) {
    throw failure ?? thrown;
  } finally {
    fs.closeSync(descriptor);
  }
}

function removeAbandoned(): void {
  for (const file of namesIn(folder()).filter((file) => file.endsWith('.tmp'))) {
    const path = join(folder(), file);
    if (Date.now() - (modifiedAt(path) ?? Date.now()) > ABANDONED_MS) removeFile(path);
  }
}

export async function readSaved<T>(name: string, consume: (file: ModelFile) => Promise<T>): Promise<T> {
  const failure = `cannot restore ${name}`;
  let descriptor: number;
  try {
    descriptor = fs.openSync(pathOf(name), 'r');
  } catch (thrown) {
    if (errnoOf(thrown) === 'ENOENT') throw new TokmillError('not-found', `${failure}: it is not in ${folder()}`);
    throw asIoError(failure, thrown);
  }
  try {
    const read: ModelFile['read'] = async (offset, length) => readAt(descriptor, offset, length);
    return await consume({ name, size: fs.fstatSync(descriptor).size, read });
  } finally {
    fs.closeSync(descriptor);
  }
}
