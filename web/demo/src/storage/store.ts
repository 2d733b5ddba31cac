// All items in memory. A change shows at once, is written through to the database, and then reaches the other tabs.

import { changed } from '../changes.js';
import { complain, dismiss, inform } from '../notices.js';
import { within } from '../waiting.js';
import { because, count } from '../words.js';
import { type Change, commit, readRecords } from './database.js';
import { type Item, type ItemOf, isItem, type Kind, toRecord } from './items.js';
import { joinTabs, THIS_TAB, watchTab } from './tabs.js';

const OPENING_MS = 5000;
const RETRY_MS = 3000;

const items = new Map<string, Item>();
/** Views ask for these at every keystroke. */
const sorted = new Map<Kind, Item[]>();
/** The ids whose last write failed. */
const unsaved = new Set<string>();
const channel = new BroadcastChannel('tokmill-chat/items');
let isRetryDue = false;
let hasReadFailed = false;
let hasAskedToPersist = false;

/** The items of a kind, from the oldest to the newest. */
export function all<K extends Kind>(kind: K): readonly ItemOf<K>[] {
  let list = sorted.get(kind);
  if (!list) {
    list = [...items.values()].filter((item) => item.kind === kind);
    list.sort((a, b) => a.at - b.at || a.id.localeCompare(b.id));
    sorted.set(kind, list);
  }
  return list as ItemOf<K>[];
}

function set(item: Item): void {
  items.set(item.id, item);
  sorted.delete(item.kind);
}

function remove(id: string): void {
  const item = items.get(id);
  if (item) sorted.delete(item.kind);
  items.delete(id);
}

export function find<K extends Kind>(kind: K, id: string): ItemOf<K> | undefined {
  const item = items.get(id);
  return item?.kind === kind ? (item as ItemOf<K>) : undefined;
}

/** Stores some items and removes others, in one transaction. */
export function write(stored: readonly Item[], removed: readonly Item[] = []): void {
  for (const { id } of removed) remove(id);
  for (const item of stored) set(item);
  changed();
  void save([...stored, ...removed].map(({ id }) => id));
}

/** Makes the database agree with the memory on these ids. */
async function save(ids: string[]): Promise<void> {
  const change: Change = {
    records: ids.flatMap((id) => items.get(id) ?? []).map(toRecord),
    removed: ids.filter((id) => !items.has(id)),
  };
  try {
    await commit(change);
  } catch (thrown) {
    // A notice that was dismissed comes back with the next message, and not with every key.
    const hasNewMessage = ids.some((id) => !unsaved.has(id) && find('question', id));
    if (unsaved.size === 0 || hasNewMessage) reportFailure(thrown);
    for (const id of ids) unsaved.add(id);
    if (!isRetryDue) setTimeout(saveAgain, RETRY_MS);
    isRetryDue = true;
    return;
  }
  for (const id of ids) unsaved.delete(id);
  if (unsaved.size === 0) dismiss('saving');
  channel.postMessage(change);
}

function saveAgain(): void {
  isRetryDue = false;
  // A picture that has no room must not hold back the texts.
  const texts = [...unsaved].filter((id) => !find('picture', id));
  if (texts.length > 0) void save(texts);
  for (const id of unsaved) if (find('picture', id)) void save([id]);
}

function reportFailure(thrown: unknown): void {
  const isFull = (thrown as Error | null)?.name === 'QuotaExceededError';
  const cause = isFull
    ? 'The browser’s storage is full, so your latest changes are not saved. Delete a download or a chat to make room.'
    : because('The browser does not let this page save your chats', thrown);
  complain('saving', `${cause} Keep this tab open, or export your chat under Chats.`);
}

function receive({ records, removed }: Change): void {
  // Without locks, another tab takes this one for closed, and takes over its draft.
  const ownDrafts = removed.filter((id) => find('draft', id)?.tab === THIS_TAB);
  if (ownDrafts.length > 0) void save(ownDrafts);
  for (const id of removed) if (!ownDrafts.includes(id)) remove(id);
  for (const item of records.filter(isItem)) {
    if ('tab' in item) watchTab(item.tab);
    if (!unsaved.has(item.id)) set(item);
  }
  changed();
}

async function readAll(): Promise<void> {
  const records = await readRecords();
  const readable = records.filter(isItem);
  for (const item of readable) if (!items.has(item.id)) set(item);
  const unreadable = records.length - readable.length;
  if (unreadable > 0) {
    const what = count(unreadable, 'saved item');
    inform('unreadable', `This page cannot read ${what}, from a newer version or damaged. Nothing has been erased.`);
  }
  changed();
}

/** Asks the browser not to evict the chats and models when its disk fills. Some ask the user, so it asks only once. */
export function askToPersist(): void {
  if (!hasAskedToPersist) navigator.storage?.persist?.().catch(() => {});
  hasAskedToPersist = true;
}

async function readUntilDone(onFailure: () => void): Promise<void> {
  for (;;) {
    try {
      return await readAll();
    } catch (thrown) {
      if (!hasReadFailed) complain('reading', because('Your saved chats and settings cannot be read for now', thrown));
      hasReadFailed = true;
      onFailure();
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

/** If the database fails or hangs, the page says so and works from memory. `onLateRead` runs if it answers after all. */
export async function openStore(onLateRead: () => void): Promise<void> {
  let giveUp = (): void => {};
  const failed = new Promise<void>((resolve) => (giveUp = resolve));
  const read = readUntilDone(giveUp);
  // What another tab writes meanwhile must not be overwritten by the older state that is being read.
  channel.onmessage = ({ data }: MessageEvent<Change>) => read.then(() => receive(data));
  addEventListener('beforeunload', (event) => {
    if (unsaved.size > 0) event.preventDefault();
  });
  const [isInTime] = await Promise.all([within(OPENING_MS, Promise.race([read, failed])), joinTabs()]);
  if (!isInTime) complain('reading', 'The browser’s storage does not answer, so chats are not read or saved for now.');
  if (!isInTime || hasReadFailed) void read.then(() => dismiss('reading')).then(onLateRead);
}
