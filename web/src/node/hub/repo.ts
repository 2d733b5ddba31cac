// One repository's folder in the hub cache. docs/hub.md describes the layout, which is that of `huggingface_hub`.

import * as fs from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import {
  makeParent,
  modifiedAt,
  namesIn,
  orNothing,
  pathsUnder,
  removeFile,
  sizeOf,
  writeAtomically,
} from '../disk.js';
import { PARTIAL } from '../partial.js';
import { allowsSymlinks, hubCacheFolder } from '../settings.js';
import { type FileEntry, hashOf, isSafePath, type Listing, SHA1 } from './listing.js';

export const MAIN = 'main';
/** The end of the name of a blob that the command line or `huggingface_hub` has begun. */
export const INCOMPLETE = '.incomplete';
/** The version of `huggingface_hub`'s format for a saved listing. */
const LISTING_FORMAT = 1;
const FOLDER_PREFIX = 'models--';
/** A snapshot that has no listing must have these to count as a whole safetensors model. */
const TOKENIZER_FILES = ['tokenizer.json', 'tokenizer_config.json'];

export class RepoCache {
  readonly folder: string;
  readonly blobs: string;
  readonly locks: string;

  constructor(readonly repo: string) {
    const name = FOLDER_PREFIX + repo.replaceAll('/', '--');
    this.folder = join(hubCacheFolder(), name);
    this.blobs = join(this.folder, 'blobs');
    this.locks = join(hubCacheFolder(), '.locks', name);
  }

  static all(): RepoCache[] {
    const folders = namesIn(hubCacheFolder()).filter((name) => name.startsWith(FOLDER_PREFIX));
    return folders.map((name) => new RepoCache(name.slice(FOLDER_PREFIX.length).replaceAll('--', '/')));
  }

  /** Where a snapshot has a file, or with no `path` the snapshot itself. */
  pathIn(commit: string, path = ''): string {
    return join(this.folder, 'snapshots', commit, path);
  }

  /** Whether the snapshot has the file, at its full size. */
  holds({ commit, files }: Listing, path: string): boolean {
    return isSafePath(path) && files.has(path) && sizeOf(this.pathIn(commit, path)) === files.get(path)?.size;
  }

  /** How much of a file is here, from this commit or another, and from whichever tool. */
  storedBytes(listing: Listing, path: string): number {
    const entry = listing.files.get(path);
    if (!entry) return 0;
    if (this.holds(listing, path)) return entry.size;
    const hash = hashOf(entry);
    if (!hash) return 0;
    const blob = join(this.blobs, hash);
    if (sizeOf(blob) === entry.size) return entry.size;
    return Math.min(Math.max(sizeOf(blob + PARTIAL) ?? 0, sizeOf(blob + INCOMPLETE) ?? 0), entry.size);
  }

  /** The blob that a snapshot's file stands for, whether it exists or not. */
  blobOf({ commit, files }: Listing, path: string): string | undefined {
    const target = orNothing(() => fs.readlinkSync(this.pathIn(commit, path)));
    const entry = files.get(path);
    const hash = target ? basename(target) : entry && hashOf(entry);
    return hash && join(this.blobs, hash);
  }

  /** Makes a finished blob appear in the snapshot. */
  link(commit: string, path: string, blob: string): void {
    const link = this.pathIn(commit, path);
    makeParent(link);
    // A dangling link or a cut copy may be in the way.
    removeFile(link);
    // The path is relative, so that the cache can be moved. Windows allows such links only in developer mode.
    if (allowsSymlinks()) orNothing(() => fs.symlinkSync(relative(dirname(link), blob), link, 'file'));
    if (!fs.existsSync(link)) orNothing(() => fs.linkSync(blob, link));
    // Where no kind of link works, nothing else can refer to the blob, so it is free to move.
    if (!fs.existsSync(link)) fs.renameSync(blob, link);
  }

  /** The commits that have a snapshot, or a download that was cut before its first file was whole. */
  allCommits(): string[] {
    const listed = namesIn(join(this.folder, 'trees')).map((name) => basename(name, '.json'));
    const commits = new Set([...namesIn(join(this.folder, 'snapshots')), ...listed]);
    return [...commits].filter((commit) => SHA1.test(commit));
  }

  /**
   * The commits that can stand for `revision`, in the order in which to try them. Its own comes first. For `main`, there
   * follow from new to old those that belong to no branch or tag.
   */
  commits(revision: string): string[] {
    const own = this.commitOf(revision);
    const commits = own ? [own] : [];
    if (revision !== MAIN) return commits;
    const named = this.refNames().map((name) => this.commitOf(name));
    const unnamed = this.allCommits().filter((commit) => !named.includes(commit));
    const timeOf = (commit: string): number => modifiedAt(this.pathIn(commit)) ?? 0;
    return commits.concat(unnamed.sort((a, b) => timeOf(b) - timeOf(a)));
  }

  refNames(): string[] {
    return pathsUnder(join(this.folder, 'refs'));
  }

  /** The commit at which `revision` was last fetched. */
  commitOf(revision: string): string | undefined {
    if (SHA1.test(revision)) return revision;
    const commit = orNothing(() => fs.readFileSync(this.#refPath(revision), 'utf8').trim());
    return commit && SHA1.test(commit) ? commit : undefined;
  }

  setRef(revision: string, commit: string): void {
    this.#write(this.#refPath(revision), commit);
  }

  removeRef(revision: string): boolean {
    return removeFile(this.#refPath(revision));
  }

  savedListing(commit: string): Listing | undefined {
    return orNothing(() => {
      const saved = JSON.parse(fs.readFileSync(this.#listingPath(commit), 'utf8'));
      const files = new Map<string, FileEntry>(Object.entries(saved.files));
      const isUsable = saved.format_version === LISTING_FORMAT && [...files.values()].every(hashOf);
      return isUsable ? { commit, files } : undefined;
    });
  }

  saveListing({ commit, files }: Listing): void {
    if (this.savedListing(commit)) return;
    const saved = { format_version: LISTING_FORMAT, files: Object.fromEntries(files) };
    this.#write(this.#listingPath(commit), JSON.stringify(saved));
  }

  /** Where a snapshot's maker saved no listing, it is guessed from the files that are there. */
  listing(commit: string): Listing {
    const saved = this.savedListing(commit);
    if (saved) return saved;
    const files = new Map<string, FileEntry>(TOKENIZER_FILES.map((path) => [path, { size: 0 }]));
    for (const path of pathsUnder(this.pathIn(commit))) {
      const size = sizeOf(this.pathIn(commit, path));
      if (size !== undefined) files.set(path, { size });
    }
    return { commit, files };
  }

  #refPath(revision: string): string {
    return join(this.folder, 'refs', revision);
  }

  #listingPath(commit: string): string {
    return join(this.folder, 'trees', `${commit}.json`);
  }

  /** Python would take a temporary file beside a ref for a branch. */
  #write(path: string, text: string): void {
    writeAtomically(path, text, this.folder);
  }
}
