// The files of one commit, and the checks that make a server's names safe to use as paths.

import type { TreeItem } from '../../worker/hub.js';

export const SHA1 = /^[0-9a-f]{40}$/;
const SHA256 = /^[0-9a-f]{64}$/;
/** Windows drops dots and spaces from the end of a name, so `.. ` climbs just as `..` does. */
const UNSAFE_NAME = /^$|[. ]$|[\\:\p{Cc}]/u;

/** One file, with the field names of `huggingface_hub`'s saved listings. */
export interface FileEntry {
  size: number;
  /** Git's SHA-1. For an LFS file it covers only the pointer. It is missing if the listing was guessed. */
  blob_id?: string;
  lfs_sha256?: string;
  lfs_size?: number;
}

export interface Listing {
  commit: string;
  files: Map<string, FileEntry>;
}

export function listingOf(commit: string, items: Map<string, TreeItem>): Listing {
  const files = new Map<string, FileEntry>();
  for (const [path, { oid, size, lfs }] of items) {
    files.set(path, { size: lfs?.size ?? size, blob_id: oid, lfs_sha256: lfs?.oid, lfs_size: lfs?.size });
  }
  return { commit, files };
}

export function itemsOf({ files }: Listing): Map<string, TreeItem> {
  const items = new Map<string, TreeItem>();
  for (const [path, { size, blob_id: oid = '', lfs_sha256: sha256 }] of files) {
    items.set(path, { type: 'file', path, oid, size, lfs: sha256 ? { oid: sha256, size } : undefined });
  }
  return items;
}

/** A listing that another tool has saved may have paths that lead out of a snapshot. */
export function isSafePath(path: string): boolean {
  return !path.split('/').some((name) => UNSAFE_NAME.test(name));
}

/** The hash of the content, which also names its blob. A malformed one counts as none. */
export function hashOf({ lfs_sha256: sha256, blob_id: sha1 }: FileEntry): string | undefined {
  if (sha256) return SHA256.test(sha256) ? sha256 : undefined;
  return sha1 && SHA1.test(sha1) ? sha1 : undefined;
}
