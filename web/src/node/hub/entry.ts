// What the hub cache has of one model, and how that is brought up to date.

import { existsSync, readFileSync } from 'node:fs';
import type { Access } from '../../protocol.js';
import type { HubName } from '../../worker/core/chat_cpu.js';
import type { CacheEntry } from '../../worker/files.js';
import type { RemoteFile } from '../../worker/http.js';
import { openRevision, type Revision, revisionOf } from '../../worker/hub.js';
import { type Role, select } from '../../worker/selection.js';
import type { DiskFile } from '../../worker/system.js';
import { asCacheError } from '../partial.js';
import { fetchInto } from './download.js';
import { itemsOf, type Listing, listingOf } from './listing.js';
import { RepoCache } from './repo.js';
import { cachedCopy, diskFiles } from './snapshots.js';

/** The methods that take files take those that `list` has given. */
export class HubEntry implements CacheEntry {
  readonly #repo: RepoCache;
  #listing: Listing = { commit: '', files: new Map() };
  /** The path in the repository of each of the model's files. */
  readonly #paths = new Map<RemoteFile, string>();

  constructor(
    private readonly name: HubName,
    private readonly role: Role,
    private readonly access: Access,
  ) {
    this.#repo = new RepoCache(name.repo);
  }

  /** Asks the hub which files make up the model. Other tools need the index that names its shards too. */
  async list(attempts: number): Promise<RemoteFile[]> {
    const { commit, items, remote } = await this.#revision(attempts);
    this.#listing = listingOf(commit, items);
    const indexes: string[] = [];
    const openIndex = (path: string): RemoteFile => {
      indexes.push(path);
      const file = remote(path);
      if (!this.#repo.holds(this.#listing, path)) return file;
      return { ...file, content: new Blob([readFileSync(this.#repo.pathIn(commit, path))]) };
    };
    const chosen = await select(openIndex, (read) => this.name.chooseFiles([...items.keys()], this.role, read));
    for (const path of new Set([...indexes, ...chosen])) this.#paths.set(remote(path), path);
    return [...this.#paths.keys()];
  }

  async whole(): Promise<DiskFile[] | undefined> {
    return cachedCopy(this.#repo, this.name, this.role);
  }

  async current(): Promise<DiskFile[] | undefined> {
    const isHeld = [...this.#paths.values()].every((path) => this.#repo.holds(this.#listing, path));
    return isHeld && this.#isCommitted() ? this.#files() : undefined;
  }

  async storedBytes(file: RemoteFile): Promise<number> {
    return this.#repo.storedBytes(this.#listing, this.#paths.get(file) as string);
  }

  fill: CacheEntry['fill'] = async (_, onSize, accept) => {
    const repo = this.#repo;
    const { commit } = this.#listing;
    try {
      // With a ref of its own, a commit that was asked for by its hash never stands in for `main`.
      if (this.name.isPinned && !existsSync(repo.pathIn(commit))) repo.setRef(commit, commit);
      // The listing is saved first, because it is how a later load can tell that the snapshot is incomplete.
      repo.saveListing(this.#listing);
      for (const [file, path] of this.#paths) {
        if (repo.holds(this.#listing, path)) continue;
        await fetchInto(repo, this.#listing, path, file, (size) => onSize(file, size));
        onSize(file, file.size ?? 0);
      }
      await accept(this.#files());
      if (!this.#isCommitted()) repo.setRef(this.name.revision, commit);
      return this.#files();
    } catch (thrown) {
      throw asCacheError(thrown, 'HF_HUB_CACHE');
    }
  };

  /** The files are what the hub has, even if tokmill refuses them, and other tools may be using them. */
  async discardPartial(): Promise<void> {}

  /** A commit's files never change, and a mirror may list no commit but that of `main`. */
  async #revision(attempts: number): Promise<Revision> {
    const saved = this.name.isPinned ? this.#repo.savedListing(this.name.revision) : undefined;
    if (saved) return revisionOf(this.name, this.access, saved.commit, itemsOf(saved));
    return openRevision(this.name, this.access, attempts);
  }

  #isCommitted(): boolean {
    return this.#repo.commitOf(this.name.revision) === this.#listing.commit;
  }

  #files(): DiskFile[] {
    return diskFiles(this.#repo, this.#listing, this.name, [...this.#paths.values()]);
  }
}
