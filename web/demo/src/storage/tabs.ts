// Which tabs of the page are open. Each holds a lock, which the browser frees however the tab ends.

import { changed } from '../changes.js';
import { within } from '../waiting.js';
import { newId } from './items.js';
import { recall, remember } from './session.js';

const LOCK = 'tokmill-chat/tab/';
/** After a reload, the page before may hold its lock a moment longer. In a duplicated tab it holds it for good. */
const HANDOVER_MS = 1000;

/** It is new after a reload. */
export const THIS_TAB = newId();
const PREDECESSOR = recall('tab');

const others = new Map<string, Promise<void>>();

/** Settles when the page that this tab had before a reload has ended, which can be after `joinTabs` has. */
export function whenPredecessorCloses(): Promise<void> {
  return others.get(PREDECESSOR ?? '') ?? Promise.resolve();
}

export function isOpen(tab: string): boolean {
  return tab === THIS_TAB || others.has(tab);
}

/** Counts a tab as open until its lock is free. Where there are no locks, as without https, it counts as closed. */
export function watchTab(tab: string): void {
  if (isOpen(tab) || !navigator.locks) return;
  const forget = (): void => {
    others.delete(tab);
    changed();
  };
  others.set(tab, navigator.locks.request(LOCK + tab, { mode: 'shared' }, () => {}).then(forget, forget));
}

export async function joinTabs(): Promise<void> {
  remember('tab', THIS_TAB);
  if (!navigator.locks) return;
  navigator.locks.request(LOCK + THIS_TAB, () => new Promise(() => {})).catch(() => {});
  const { held = [] } = await navigator.locks.query().catch((): LockManagerSnapshot => ({}));
  for (const { name } of held) if (name?.startsWith(LOCK)) watchTab(name.slice(LOCK.length));
  await within(HANDOVER_MS, whenPredecessorCloses());
}
