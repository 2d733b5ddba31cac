// From a server's files, or a cache's, to files that the runtime can read.

import { messageOf, TokmillError } from '../errors.js';
import type { NamedBlob } from '../protocol.js';
import type { WholeFile } from '../store.js';
import type { ModelFile } from './core/chat_cpu.js';
import { downloadBlob } from './download.js';
import { ATTEMPTS, type RemoteFile, readRange, request, shown } from './http.js';
import { platform } from './platform.js';
import { warn } from './serve.js';
import type { DiskFile, System } from './system.js';
import { wasm } from './wasm.js';

type OnDownload = (done: number, total: number) => void;

/** Asks a server which files make up a model. */
export type List = (attempts: number) => Promise<RemoteFile[]>;

/** Where a file's bytes are, in a form that can be sent to another worker. */
export type Place = NamedBlob | RemoteFile | DiskFile;

export type CachedFile = WholeFile | DiskFile;

/** What a cache has of one model. */
export interface CacheEntry {
  /** The committed download, of whatever revision. */
  whole(): Promise<CachedFile[] | undefined>;
  /** The committed download, if it is of these files. */
  current(files: RemoteFile[]): Promise<CachedFile[] | undefined>;
  storedBytes(file: RemoteFile): Promise<number>;
  /** It throws if the cache is known to have no room for so many more bytes. */
  checkRoom?(bytes: number): Promise<void>;
  /**
   * Downloads what is missing, and commits it if `accept` does not throw. An earlier revision stays until then. After an
   * error that has no code of tokmill's, the load goes on without the cache.
   */
  fill(
    files: RemoteFile[],
    onSize: (file: RemoteFile, size: number) => void,
    accept: (files: CachedFile[]) => Promise<void>,
  ): Promise<CachedFile[]>;
  /** Gives back the room that an unfinished download takes. */
  discardPartial(): Promise<void>;
}

interface OpenFile extends ModelFile {
  readonly place: Place;
}

export interface ModelFolder {
  readonly name: string;
  readonly files: OpenFile[];
  /** The commit on the hub that they belong to, if that is known. */
  readonly commit?: string;
}

export interface Files {
  readonly downloadBytes: number;
  /** Whether their headers should show that they will run, before they are obtained. */
  readonly needsCheck: boolean;
  /** The cached copy that these files would replace, if there is one. `why` they cannot is told to the user. */
  fallBack(why: unknown): Files | undefined;
  /** The files as they can be read with no download, which serves for their headers. */
  peek(): Promise<ModelFolder>;
  obtain(onDownload: OnDownload): Promise<ModelFolder>;
}

/** With a copy to fall back on, a slow or absent server is not worth waiting for. */
const HASTE_MS = 3000;
/** With no cache, a larger file is read from its server a piece at a time, since a browser bounds its Blobs. */
const MOST_BLOB_BYTES = 2 ** 30;
/** Reading the header of a lone file of this size takes about as long as downloading it. */
const MOST_UNCHECKED_BYTES = 2 << 20;
/** Enough of a JSON file's end to hold its last bracket. */
const JSON_END_BYTES = 64;

/** The files that `list` finds on a server, or else those that the cache has. */
export async function findRemote(name: string, list: List, entry: CacheEntry | undefined): Promise<Files> {
  const whole = await entry?.whole();

  let files: RemoteFile[];
  try {
    files = await (whole ? inHaste(list) : list(ATTEMPTS));
  } catch (thrown) {
    if (!whole) throw thrown;
    return local(outdated(name, whole, thrown));
  }
  const current = await entry?.current(files);
  if (current) return local({ ...stored(name, current), commit: commitOf(files) });
  const sizes = new Map<RemoteFile, number>();
  for (const file of files) sizes.set(file, (await entry?.storedBytes(file)) ?? 0);
  return new Remote(name, sizes, entry, whole);
}

class Remote implements Files {
  readonly downloadBytes: number;
  readonly needsCheck: boolean;
  readonly #files: RemoteFile[];

  constructor(
    private readonly name: string,
    /** How much of each file is here. */
    private readonly sizes: Map<RemoteFile, number>,
    private readonly entry: CacheEntry | undefined,
    private readonly earlier: CachedFile[] | undefined,
  ) {
    this.#files = [...sizes.keys()];
    this.downloadBytes = sum([...sizes].map(([file, size]) => Math.max((file.size ?? 0) - size, 0)));
    const uncheckedBytes = this.#files.length > 1 ? 0 : MOST_UNCHECKED_BYTES;
    this.needsCheck = earlier !== undefined || this.downloadBytes > uncheckedBytes;
  }

  fallBack(why: unknown): Files | undefined {
    return this.earlier && local(outdated(this.name, this.earlier, why));
  }

  async peek(): Promise<ModelFolder> {
    const open = (file: RemoteFile): OpenFile | Promise<OpenFile> =>
      /\.(json|jinja|txt)$/.test(file.name) ? textFile(file) : rangedFile(file);
    return { name: shown(this.name), files: await Promise.all(this.#files.map(open)) };
  }

  async obtain(onDownload: OnDownload): Promise<ModelFolder> {
    const total = sum(this.#files.map((file) => file.size ?? Number.NaN)) || 0;
    const onSize = (file: RemoteFile, size: number): void => {
      this.sizes.set(file, size);
      onDownload(sum([...this.sizes.values()]), total);
    };
    onDownload(sum([...this.sizes.values()]), total);
    try {
      const folder = (await this.#cached(onSize)) ?? (await this.#uncached(onSize));
      return { ...folder, commit: commitOf(this.#files) };
    } catch (thrown) {
      if (!this.earlier) throw thrown;
      return outdated(this.name, this.earlier, thrown);
    }
  }

  async #cached(onSize: (file: RemoteFile, size: number) => void): Promise<ModelFolder | undefined> {
    if (!this.entry) return undefined;
    try {
      await this.entry.checkRoom?.(this.downloadBytes);
      return stored(this.name, await this.entry.fill(this.#files, onSize, (files) => this.#accept(files)));
    } catch (thrown) {
      const { name, code } = thrown as TokmillError | DOMException;
      if (name === 'QuotaExceededError' || code === 'invalid-model') await this.entry.discardPartial().catch(() => {});
      if (typeof code === 'string') throw thrown;
      warn('not-cached', `${shown(this.name)} will not be cached: ${messageOf(thrown)}`);
      for (const file of this.#files) this.sizes.set(file, 0);
      return undefined;
    }
  }

  /** A server may send an error page, or cut a file whose length it has not told. */
  async #accept(files: CachedFile[]): Promise<void> {
    const folder = stored(this.name, files);
    await wasm.checkWhole(folder);
    for (const { name, size, read } of folder.files.filter(({ name }) => files.length > 1 && name.endsWith('.json'))) {
      const length = Math.min(size, JSON_END_BYTES);
      const end = new TextDecoder().decode(await read(size - length, length));
      if (!/[}\]]\s*$/.test(end)) throw new TokmillError('invalid-model', `${name} is truncated`);
    }
  }

  async #uncached(onSize: (file: RemoteFile, size: number) => void): Promise<ModelFolder> {
    const [files, isLarge] = [[] as OpenFile[], sum(this.#files.map((file) => file.size ?? 0)) > MOST_BLOB_BYTES];
    for (const file of this.#files) {
      if (isLarge && (await hasRanges(file))) files.push(rangedFile(file));
      else files.push(blobFile(file.name, await downloadBlob(file, (size) => onSize(file, size))));
    }
    return { name: shown(this.name), files };
  }
}

async function hasRanges(file: RemoteFile): Promise<boolean> {
  const response = await request(file.url, ATTEMPTS, (transfer) =>
    transfer.send({ ...file.headers, range: 'bytes=0-0' }),
  );
  return response.status === 206 && file.size !== undefined;
}

/** One short attempt, for when there is a copy to fall back on. */
export function inHaste(list: List): Promise<RemoteFile[]> {
  const tooSlow = new Promise<never>((_, reject) => setTimeout(reject, HASTE_MS, new Error('the server is slow')));
  return Promise.race([list(1), tooSlow]);
}

function outdated(name: string, whole: CachedFile[], why: unknown): ModelFolder {
  warn('outdated', `using the cached ${shown(name)}, which could not be brought up to date: ${messageOf(why)}`);
  const [first] = whole;
  return { ...stored(name, whole), commit: first && 'commit' in first ? first.commit : undefined };
}

function commitOf(files: RemoteFile[]): string | undefined {
  return files[0]?.hub?.commit;
}

function stored(name: string, whole: CachedFile[]): ModelFolder {
  const places = whole.map((file) => ('path' in file ? file : { name: file.name, blob: file.content }));
  return folderOf(places, shown(name));
}

export function local(folder: ModelFolder): Files {
  const open = async (): Promise<ModelFolder> => folder;
  return { downloadBytes: 0, needsCheck: false, fallBack: () => undefined, peek: open, obtain: open };
}

export function folderOf(places: Place[], name = 'the list of files'): ModelFolder {
  return { name, files: places.map(openPlace) };
}

function openPlace(place: Place): OpenFile {
  if ('blob' in place) return blobFile(place.name, place.blob);
  if ('url' in place) return rangedFile(place);
  return { name: place.name, size: place.size, read: (platform.system as System).reader(place), place };
}

export function blobFile(name: string, blob: Blob): OpenFile {
  const read = async (offset: number, length: number): Promise<Uint8Array> =>
    new Uint8Array(await blob.slice(offset, offset + length).arrayBuffer());
  return { name, size: blob.size, read, place: { name, blob } };
}

/** Text is read whole, so its size has to be true. It is kept for the download, since a tokenizer is large. */
async function textFile(file: RemoteFile): Promise<OpenFile> {
  const content = async (): Promise<Blob> => {
    file.content ??= await downloadBlob(file, () => {});
    return file.content;
  };
  const read: ModelFile['read'] = async (offset, length) => blobFile(file.name, await content()).read(offset, length);
  return { name: file.name, size: file.size ?? (await content()).size, read, place: file };
}

function rangedFile(file: RemoteFile): OpenFile {
  const size = file.size ?? Number.MAX_SAFE_INTEGER;
  return { name: file.name, size, read: (offset, length) => readRange(file, offset, length), place: file };
}

export function sum(numbers: number[]): number {
  return numbers.reduce((total, number) => total + number, 0);
}
