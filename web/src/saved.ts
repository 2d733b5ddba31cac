// Saved chats in the origin private file system. docs/context.md describes the store, whose version is in `PATH`.

import { messageOf, TokmillError } from './errors.js';
import { requireText } from './json.js';
import { onceClosed, readStored } from './store.js';
import type { SavedChat } from './types.js';

const PATH = ['tokmill', 'saved-v1'];
/** In hexadecimal, this still fits the file names of every system. */
const MAX_NAME_BYTES = 100;

/** @internal */
export function checkName(name: string): void {
  requireText('a name', name);
  const bytes = new TextEncoder().encode(name).length;
  if (bytes === 0 || bytes > MAX_NAME_BYTES || /\p{Cs}/u.test(name))
    throw new TokmillError('invalid-input', `a name must be from 1 to ${MAX_NAME_BYTES} bytes of UTF-8`);
}

/**
 * Some systems forbid characters in a file's name, or ignore their case.
 * @internal
 */
export function fileOf(name: string): string {
  return Array.from(new TextEncoder().encode(name), (byte) => byte.toString(16).padStart(2, '0')).join('');
}

/**
 * Temporary files give no name.
 * @internal
 */
export function nameOf(file: string): string | undefined {
  return /^([0-9a-f]{2})+$/.test(file) ? decodeURIComponent(file.replace(/../g, '%$&')) : undefined;
}

async function openFolder(create: boolean): Promise<FileSystemDirectoryHandle> {
  const unavailable = (): never => {
    throw new TokmillError('unavailable', 'this page has no origin private file system to save chats in');
  };
  let folder = (await navigator.storage?.getDirectory?.().catch(unavailable)) ?? unavailable();
  for (const name of PATH) folder = await folder.getDirectoryHandle(name, { create });
  return folder;
}

/**
 * Runs `work` while no other tab or worker uses the file of `name`, and names the chat in what the storage throws.
 * @internal
 */
export async function withSaved<T>(
  verb: 'save' | 'restore' | 'delete',
  name: string,
  work: (folder: FileSystemDirectoryHandle, file: string) => Promise<T>,
): Promise<T> {
  const file = fileOf(name);
  try {
    const folder = await openFolder(verb === 'save');
    return await navigator.locks.request([...PATH, file].join('/'), () => work(folder, file));
  } catch (thrown) {
    if (!(thrown instanceof DOMException)) throw thrown;
    const failure = `cannot ${verb} ${name}`;
    if (thrown.name === 'NotFoundError') throw new TokmillError('not-found', `${failure}: it is not in the storage`);
    if (thrown.name !== 'QuotaExceededError') throw new TokmillError('io', `${failure}: ${messageOf(thrown)}`);
    throw new TokmillError(
      'storage-full',
      `${failure}: the origin's storage quota is used up; delete a chat or a model`,
    );
  }
}

/** The chats that this origin has saved, by name. */
export async function listSaved(): Promise<SavedChat[]> {
  const folder = await openFolder(false).catch(() => undefined);
  if (!folder) return [];
  const chats = [];
  for await (const file of folder.keys()) {
    const name = nameOf(file);
    const content = await readStored(folder, file);
    // A first save that has not finished has an empty file.
    if (name && content?.size) chats.push({ name, bytes: content.size, savedAt: content.lastModified });
  }
  return chats.sort((a, b) => a.name.localeCompare(b.name));
}

/** Deletes a saved chat, and says whether it was there. */
export async function deleteSaved(name: string): Promise<boolean> {
  checkName(name);
  try {
    await withSaved('delete', name, (folder, file) => onceClosed(() => folder.removeEntry(file)));
    return true;
  } catch (thrown) {
    if (['not-found', 'unavailable'].includes((thrown as TokmillError).code)) return false;
    throw thrown;
  }
}
