// The cache of models from plain servers. docs/node.md describes the folder, whose version is in `FOLDER`.

import { createHash } from 'node:crypto';
import { existsSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Manifest, ManifestName } from '../store.js';
import type { CachedModel } from '../types.js';
import { blobName } from '../worker/entry.js';
import { type CacheEntry, sum } from '../worker/files.js';
import type { RemoteFile } from '../worker/http.js';
import type { DiskFile } from '../worker/system.js';
import { namesIn, orNothing, removeFile, sizeOf, writeAtomically } from './disk.js';
import { isHeld, Lock } from './lock.js';
import { asCacheError, downloadTo, PARTIAL } from './partial.js';
import { cacheFolder } from './settings.js';

const FOLDER = 'urls-v1';

function readManifest(folder: string, name: ManifestName): Manifest | undefined {
  const manifest = orNothing(() => JSON.parse(readFileSync(join(folder, name), 'utf8')));
  return typeof manifest?.name === 'string' && Array.isArray(manifest.files) ? manifest : undefined;
}

export class UrlEntry implements CacheEntry {
  readonly #folder: string;
  readonly #lock: string;

  constructor(private readonly url: string) {
    this.#folder = join(cacheFolder(), FOLDER, createHash('sha256').update(url).digest('hex'));
    this.#lock = `${this.#folder}.lock`;
  }

  static all(): UrlEntry[] {
    const store = join(cacheFolder(), FOLDER);
    return namesIn(store).flatMap((key) => {
      const folder = join(store, key);
      const manifest = readManifest(folder, 'whole.json') ?? readManifest(folder, 'partial.json');
      return manifest ? [new UrlEntry(manifest.name)] : [];
    });
  }

  async whole(): Promise<DiskFile[] | undefined> {
    const manifest = readManifest(this.#folder, 'whole.json');
    const files = manifest && this.#filesOf(manifest);
    return files?.every(({ path, size }) => sizeOf(path) === size) ? files : undefined;
  }

  async current(files: RemoteFile[]): Promise<DiskFile[] | undefined> {
    const whole = await this.whole();
    const wanted = await Promise.all(files.map(async (file) => join(this.#folder, await blobName(file))));
    return whole?.map(({ path }) => path).join() === wanted.join() ? whole : undefined;
  }

  async storedBytes(file: RemoteFile): Promise<number> {
    const path = join(this.#folder, await blobName(file));
    return sizeOf(path) ?? sizeOf(path + PARTIAL) ?? 0;
  }

  fill: CacheEntry['fill'] = (files, onSize, accept) => {
    const watch = async (): Promise<void> => {
      for (const file of files) onSize(file, await this.storedBytes(file));
    };
    const lock = new Lock(this.#lock);
    const work = async (): Promise<DiskFile[]> => {
      const manifest: Manifest = { name: this.url, files: [] };
      writeAtomically(join(this.#folder, 'partial.json'), JSON.stringify(manifest));
      for (const file of files) {
        const blob = await blobName(file);
        const path = join(this.#folder, blob);
        const isStored = existsSync(path) && (file.size === undefined || file.size === sizeOf(path));
        if (!isStored) await downloadTo(path, file, lock, (size) => onSize(file, size));
        manifest.files.push({ name: file.name, blob, size: sizeOf(path) ?? 0 });
      }
      await accept(this.#filesOf(manifest));
      lock.confirm();
      writeAtomically(join(this.#folder, 'whole.json'), JSON.stringify(manifest));
      this.#keepOnlyWhole();
      return this.#filesOf(manifest);
    };
    return lock.hold(watch, work).catch((thrown) => {
      throw asCacheError(thrown, 'TOKMILL_CACHE');
    });
  };

  async discardPartial(): Promise<void> {
    if (this.isDownloading()) return;
    if (await this.whole()) this.#keepOnlyWhole();
    else this.remove();
  }

  async describe(): Promise<CachedModel> {
    const blobs = namesIn(this.#folder).filter((name) => !name.endsWith('.json'));
    const bytes = sum(blobs.map((name) => sizeOf(join(this.#folder, name)) ?? 0));
    return { name: this.url, bytes, complete: (await this.whole()) !== undefined };
  }

  isDownloading(): boolean {
    return isHeld(this.#lock);
  }

  /** Says whether it was there. */
  remove(): boolean {
    if (!existsSync(this.#folder)) return false;
    rmSync(this.#folder, { recursive: true, force: true });
    removeFile(this.#lock);
    return true;
  }

  #filesOf(manifest: Manifest): DiskFile[] {
    return manifest.files.map(({ name, blob, size }) => ({ name, path: join(this.#folder, blob), size }));
  }

  #keepOnlyWhole(): void {
    const kept = readManifest(this.#folder, 'whole.json')?.files.map(({ blob }) => blob) ?? [];
    for (const name of namesIn(this.#folder)) {
      if (name !== 'whole.json' && !kept.includes(name)) removeFile(join(this.#folder, name));
    }
  }
}
