import { messageOf, TokmillError } from './errors.js';
import { onceClosed, openStore, readManifest, readStored, readWhole, sha256, withLock } from './store.js';
import type { CachedModel } from './types.js';

/** Long enough for a load that has just been aborted to let go. */
const LOCK_WAIT_MS = 5000;

/** The models that this origin has downloaded, whole or in part. */
export async function listCached(): Promise<CachedModel[]> {
  const store = await openStore(false).catch(() => undefined);
  const models = [];
  for await (const folder of store?.values() ?? []) {
    // Another tab may be deleting it.
    const model = folder.kind === 'directory' && (await describe(folder).catch(() => undefined));
    if (model) models.push(model);
  }
  return models.sort((a, b) => a.name.localeCompare(b.name));
}

async function describe(folder: FileSystemDirectoryHandle): Promise<CachedModel | undefined> {
  const manifest = (await readManifest(folder, 'whole.json')) ?? (await readManifest(folder, 'partial.json'));
  let bytes = 0;
  for await (const name of folder.keys()) {
    if (!name.endsWith('.json')) bytes += (await readStored(folder, name))?.size ?? 0;
  }
  return manifest && { name: manifest.name, bytes, complete: (await readWhole(folder)) !== undefined };
}

/** Deletes a model by the name that `listCached` gives it, and says whether it was there. */
export async function deleteCached(name: string): Promise<boolean> {
  const store = await openStore(false).catch(() => undefined);
  if (!store) return false;
  const key = await sha256(name);
  const remove = (): Promise<void> => onceClosed(() => store.removeEntry(key, { recursive: true }));
  try {
    await withLock(key, remove, AbortSignal.timeout(LOCK_WAIT_MS));
    return true;
  } catch (thrown) {
    const kind = (thrown as Error).name;
    if (kind === 'NotFoundError') return false;
    const why = kind === 'TimeoutError' ? 'it is being downloaded' : messageOf(thrown);
    throw new TokmillError('io', `cannot delete ${name}: ${why}`);
  }
}
