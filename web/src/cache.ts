import { messageOf, TokmillError } from './errors.js';
import { keyOf, onceClosed, openStore, readManifest, readStored, readWhole, withLock } from './store.js';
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
  return (
    manifest && {
      name: manifest.name,
      ...(manifest.hubUrl && { hubUrl: manifest.hubUrl }),
      bytes,
      complete: (await readWhole(folder)) !== undefined,
    }
  );
}

/**
 * Deletes a model and its projector by the name that `listCached` gives it, from whichever hub, and says whether it was
 * there.
 */
export async function deleteCached(name: string): Promise<boolean> {
  const models = (await listCached()).filter((model) => [name, `${name}#projector`].includes(model.name));
  for (const key of await Promise.all(models.map(keyOf))) {
    const remove = async (): Promise<void> => (await openStore(false)).removeEntry(key, { recursive: true });
    await withLock(key, () => onceClosed(remove), AbortSignal.timeout(LOCK_WAIT_MS)).catch((thrown: Error) => {
      if (thrown.name === 'NotFoundError') return;
      const why = thrown.name === 'TimeoutError' ? 'it is being downloaded' : messageOf(thrown);
      throw new TokmillError('io', `cannot delete ${name}: ${why}`);
    });
  }
  return models.length > 0;
}
