// The models in the package's cache, as this tab or any other changes them.

import { type CachedModel, deleteCached, listCached } from 'tokmill';
import { changed } from '../changes.js';
import { complain, dismiss } from '../notices.js';
import { because } from '../words.js';
import { type Choice, HUB_URL } from './choice.js';

const REFRESH_MS = 500;
const PROJECTOR = /#projector$/;
const PART_OF_A_MODEL = /#(projector|draft)$/;

/** All that `deleteCached` removes for one name: the copies from every hub, and their projectors. */
export interface Download {
  readonly name: string;
  readonly bytes: number;
  readonly isComplete: boolean;
  /** It is missing if only a part of a model is stored. */
  readonly choice?: Choice;
}

const channel = new BroadcastChannel('tokmill-chat/downloads');
let list: readonly Download[] = [];
let refreshed: Promise<void> = Promise.resolve();
let isRefreshDue = false;

export function downloads(): readonly Download[] {
  return list;
}

function absolute(url: string): string | undefined {
  return URL.canParse(url, document.baseURI) ? new URL(url, document.baseURI).href : undefined;
}

/** The cache knows a URL by its absolute form. */
export function findDownload(name: string): Download | undefined {
  return list.find((download) => download.name === name || download.name === absolute(name));
}

function summarize(name: string, entries: CachedModel[]): Download {
  const copies = entries.filter((entry) => !PART_OF_A_MODEL.test(entry.name));
  const ownHub = HUB_URL && absolute(HUB_URL)?.replace(/\/+$/, '');
  const copy = copies.find(({ hubUrl }) => hubUrl === ownHub) ?? copies[0];
  return {
    name,
    bytes: entries.reduce((sum, { bytes }) => sum + bytes, 0),
    isComplete: (copy ?? entries[0])?.complete ?? false,
    choice: copy && { source: name, hubUrl: copy.hubUrl },
  };
}

async function read(): Promise<void> {
  const byName = new Map<string, CachedModel[]>();
  for (const entry of await listCached()) {
    const name = entry.name.replace(PROJECTOR, '');
    byName.set(name, [...(byName.get(name) ?? []), entry]);
  }
  list = [...byName].map(([name, entries]) => summarize(name, entries));
  changed();
}

/** Reads take turns, so that an older list never replaces a newer one. */
export function refreshDownloads(): Promise<void> {
  refreshed = refreshed
    .then(read)
    .catch((thrown) => complain('downloads', because('Cannot list the downloads', thrown)));
  return refreshed;
}

/** Every tab reads the list again soon. It is cheap to call often. */
export function downloadsChanged(): void {
  if (isRefreshDue) return;
  isRefreshDue = true;
  setTimeout(() => {
    isRefreshDue = false;
    channel.postMessage(null);
    void refreshDownloads();
  }, REFRESH_MS);
}

export async function deleteDownload(name: string): Promise<void> {
  dismiss('downloads');
  await deleteCached(name).catch((thrown) => complain('downloads', because('Nothing was deleted', thrown)));
  channel.postMessage(null);
  await refreshDownloads();
}

channel.onmessage = refreshDownloads;
// Other pages of this origin, and the browser itself, change the cache without a word.
addEventListener('focus', refreshDownloads);
document.addEventListener('visibilitychange', refreshDownloads);
