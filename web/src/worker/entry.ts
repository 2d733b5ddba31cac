// One model's folder in the cache.

import {
  type Identity,
  keyOf,
  type Manifest,
  type ManifestName,
  onceClosed,
  openStore,
  readFiles,
  readStored,
  readWhole,
  sha256,
  type WholeFile,
  withLock,
} from '../store.js';
import { download, type Resumable } from './download.js';
import type { CacheEntry } from './files.js';
import type { RemoteFile } from './http.js';

const WATCH_MS = 500;

class StoredFile implements Resumable {
  size: number;

  private constructor(private readonly handle: FileSystemSyncAccessHandle) {
    this.size = handle.getSize();
  }

  static async use(
    folder: FileSystemDirectoryHandle,
    name: string,
    work: (file: StoredFile) => unknown,
  ): Promise<number> {
    const entry = await folder.getFileHandle(name, { create: true });
    const handle = await onceClosed(() => entry.createSyncAccessHandle());
    try {
      const file = new StoredFile(handle);
      await work(file);
      handle.flush();
      return file.size;
    } finally {
      handle.close();
    }
  }

  append(bytes: Uint8Array): void {
    // Some browsers report a full disk by writing less.
    if (this.handle.write(bytes, { at: this.size }) !== bytes.length)
      throw new DOMException('the storage is full', 'QuotaExceededError');
    this.size += bytes.length;
  }

  read(offset: number, length: number): Uint8Array {
    const bytes = new Uint8Array(length);
    this.handle.read(bytes, { at: offset });
    return bytes;
  }

  clear(): void {
    this.handle.truncate(0);
    this.size = 0;
  }
}

export function blobName({ name, size, version }: RemoteFile): Promise<string> {
  return sha256(JSON.stringify([name, size ?? null, version]));
}

export class Entry implements CacheEntry {
  private constructor(
    private readonly store: FileSystemDirectoryHandle,
    private readonly identity: Identity,
    private readonly key: string,
  ) {}

  /** It rejects where there is no OPFS. */
  static async open(identity: Identity): Promise<Entry> {
    return new Entry(await openStore(true), identity, await keyOf(identity));
  }

  async whole(): Promise<WholeFile[] | undefined> {
    const folder = await this.#existing();
    return folder && readWhole(folder);
  }

  async current(files: RemoteFile[]): Promise<WholeFile[] | undefined> {
    const [whole, wanted] = [await this.whole(), await Promise.all(files.map(blobName))];
    return whole?.map(({ blob }) => blob).join() === wanted.join() ? whole : undefined;
  }

  async storedBytes(file: RemoteFile): Promise<number> {
    const folder = await this.#existing();
    return (folder && (await readStored(folder, await blobName(file)))?.size) ?? 0;
  }

  async checkRoom(bytes: number): Promise<void> {
    const { quota = Number.POSITIVE_INFINITY, usage = 0 } = await navigator.storage.estimate();
    if (bytes > quota - usage) throw new Error("it is larger than what is left of the origin's quota");
  }

  async fill(
    files: RemoteFile[],
    onSize: (file: RemoteFile, size: number) => void,
    accept: (files: WholeFile[]) => Promise<void>,
  ): Promise<WholeFile[]> {
    // While another tab has the lock, its progress is ours.
    const watch = setInterval(async () => {
      for (const file of files) onSize(file, await this.storedBytes(file));
    }, WATCH_MS);
    return withLock(this.key, async () => {
      clearInterval(watch);
      // Another tab may have done it meanwhile.
      const current = await this.current(files);
      if (current) return current;
      const folder = await this.store.getDirectoryHandle(this.key, { create: true });
      const blobs = await Promise.all(files.map(async (file) => ({ file, blob: await blobName(file) })));
      const earlier = (await this.whole())?.map(({ blob }) => blob) ?? [];
      await keepOnly(folder, ['whole.json', ...earlier, ...blobs.map(({ blob }) => blob)]);
      const manifest: Manifest = { ...this.identity, files: [], commit: files[0]?.hub?.commit };
      await writeManifest(folder, 'partial.json', manifest);
      for (const { file, blob } of blobs) {
        const fetch = (stored: StoredFile): unknown =>
          earlier.includes(blob) || download(file, stored, (size) => onSize(file, size));
        manifest.files.push({ name: file.name, blob, size: await StoredFile.use(folder, blob, fetch) });
      }
      const whole = await readFiles(folder, manifest);
      if (!whole) throw new Error('the stored files have gone');
      await accept(whole);
      await writeManifest(folder, 'whole.json', manifest);
      await keepOnly(folder, ['whole.json', ...blobs.map(({ blob }) => blob)]);
      return whole;
    }).finally(() => clearInterval(watch));
  }

  discardPartial(): Promise<void> {
    return withLock(this.key, async () => {
      const [folder, whole] = [await this.#existing(), await this.whole()];
      if (folder && whole) await keepOnly(folder, ['whole.json', ...whole.map(({ blob }) => blob)]);
      else await this.store.removeEntry(this.key, { recursive: true });
    });
  }

  #existing(): Promise<FileSystemDirectoryHandle | undefined> {
    return this.store.getDirectoryHandle(this.key).catch(() => undefined);
  }
}

async function writeManifest(folder: FileSystemDirectoryHandle, name: ManifestName, manifest: Manifest): Promise<void> {
  await StoredFile.use(folder, name, (file) => {
    file.clear();
    file.append(new TextEncoder().encode(JSON.stringify(manifest)));
  });
}

async function keepOnly(folder: FileSystemDirectoryHandle, kept: string[]): Promise<void> {
  const names = [];
  for await (const name of folder.keys()) if (!kept.includes(name)) names.push(name);
  for (const name of names) await onceClosed(() => folder.removeEntry(name));
}
