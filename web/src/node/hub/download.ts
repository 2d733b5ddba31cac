// Brings one of the hub's files into a snapshot.

import { createHash } from 'node:crypto';
import { constants } from 'node:fs';
import { copyFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Resumable } from '../../worker/download.js';
import type { RemoteFile } from '../../worker/http.js';
import { modifiedAt, namesIn, orNothing, removeFile, sizeOf } from '../disk.js';
import { isHeld, Lock } from '../lock.js';
import { downloadTo, PARTIAL } from '../partial.js';
import type { Listing } from './listing.js';
import { INCOMPLETE, type RepoCache } from './repo.js';

const LOCK = '.node.lock';
/** The command line gives a transfer up after a shorter silence than this. */
const IDLE_MS = 30_000;
const PIECE_BYTES = 8 << 20;

/** The hub's checks have made `path` and the file's `version`, which is its hash, safe to use in paths. */
export function fetchInto(
  repo: RepoCache,
  listing: Listing,
  path: string,
  file: RemoteFile,
  onSize: (size: number) => void,
): Promise<void> {
  const blob = join(repo.blobs, file.version);
  // While another worker downloads the file, its progress is ours.
  const watch = (): void => onSize(repo.storedBytes(listing, path));
  const isIntact = (content: Resumable): boolean => Boolean(file.sha256) || gitHashOf(content) === file.version;
  const lock = new Lock(join(repo.locks, file.version + LOCK));
  return lock.hold(watch, async () => {
    if (repo.holds(listing, path)) return;
    if (sizeOf(blob) !== file.size) {
      await copyOthersStart(blob);
      await downloadTo(blob, file, lock, onSize, isIntact);
      if (!isGrowing(blob + INCOMPLETE)) orNothing(() => removeFile(blob + INCOMPLETE));
    }
    repo.link(listing.commit, path, blob);
  });
}

/** What another tool has begun is copied, since it may still be writing. */
async function copyOthersStart(blob: string): Promise<void> {
  if ((sizeOf(blob + INCOMPLETE) ?? 0) <= (sizeOf(blob + PARTIAL) ?? 0)) return;
  // A copy onto the file would truncate it.
  removeFile(blob + PARTIAL);
  await copyFile(blob + INCOMPLETE, blob + PARTIAL, constants.COPYFILE_FICLONE).catch(() => removeFile(blob + PARTIAL));
}

/** Git names a file by the SHA-1 of a short header and the content. */
function gitHashOf(content: Resumable): string {
  const hash = createHash('sha1').update(`blob ${content.size}\0`);
  for (let offset = 0; offset < content.size; offset += PIECE_BYTES) {
    hash.update(content.read(offset, Math.min(PIECE_BYTES, content.size - offset)));
  }
  return hash.digest('hex');
}

function isGrowing(path: string): boolean {
  return Date.now() - (modifiedAt(path) ?? 0) < IDLE_MS;
}

/** Node.js cannot see the locks of other tools, so it goes by when their files were last written. */
export function isDownloading(repo: RepoCache): boolean {
  const locks = namesIn(repo.locks).filter((name) => name.endsWith(LOCK));
  const others = namesIn(repo.blobs).filter((name) => name.endsWith(INCOMPLETE) && !name.endsWith(PARTIAL));
  return (
    locks.some((name) => isHeld(join(repo.locks, name))) || others.some((name) => isGrowing(join(repo.blobs, name)))
  );
}
