// Finds a model among a repository's snapshots, with no request.

import { readFileSync } from 'node:fs';
import { nameIn } from '../../names.js';
import type { HubName } from '../../worker/core/chat_cpu.js';
import type { Role } from '../../worker/selection.js';
import type { DiskFile } from '../../worker/system.js';
import { orNothing } from '../disk.js';
import { isSafePath, type Listing } from './listing.js';
import type { RepoCache } from './repo.js';

/** A model takes text without these, so a snapshot that lacks them is still of use. */
const ONLY_FOR_IMAGES = /processor_config\.json$/;

/** The model's files in one commit, with the index that named its shards, whether the cache has them or not. */
export function pathsOf(repo: RepoCache, listing: Listing, name: HubName, role: Role): string[] | undefined {
  const indexes: string[] = [];
  const read = (path: string): Uint8Array | undefined => {
    indexes.push(path);
    return repo.holds(listing, path) ? readFileSync(repo.pathIn(listing.commit, path)) : undefined;
  };
  const chosen = orNothing(() => name.chooseFiles([...listing.files.keys()], role, read));
  return chosen?.every(isSafePath) ? [...new Set([...indexes, ...chosen])] : undefined;
}

export function diskFiles(repo: RepoCache, listing: Listing, name: HubName, paths: string[]): DiskFile[] {
  return paths.map((path) => ({
    name: nameIn(name.folder, path),
    path: repo.pathIn(listing.commit, path),
    size: listing.files.get(path)?.size ?? 0,
  }));
}

/** The model in the most recent snapshot that holds all of it. */
export function cachedCopy(repo: RepoCache, name: HubName, role: Role): DiskFile[] | undefined {
  for (const commit of repo.commits(name.revision)) {
    const listing = repo.listing(commit);
    const paths = pathsOf(repo, listing, name, role);
    const held = paths?.filter((path) => repo.holds(listing, path)) ?? [];
    if (paths?.every((path) => held.includes(path) || ONLY_FOR_IMAGES.test(path)))
      return diskFiles(repo, listing, name, held);
  }
  return undefined;
}
