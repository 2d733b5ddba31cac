// Lets one worker at a time, of any Node.js process, download a file. Node.js has no locks that end with their holder,
// so a lock is a file that its holder keeps touching. One that is lost costs only a second download.

import { utimesSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { errnoOf, makeParent, modifiedAt, orNothing, removeFile } from './disk.js';

const TOUCH_MS = 500;
export const STALE_MS = 3000;
export const POLL_MS = 100;

export function isHeld(path: string): boolean {
  // The holder's clock may be ahead of ours.
  return Math.abs(Date.now() - (modifiedAt(path) ?? 0)) < STALE_MS;
}

function tryToTake(path: string): boolean {
  if (isHeld(path)) return false;
  if (modifiedAt(path) !== undefined) removeFile(path);
  try {
    writeFileSync(path, '', { flag: 'wx' });
    return true;
  } catch (thrown) {
    if (errnoOf(thrown) === 'EEXIST') return false;
    throw thrown;
  }
}

export async function withLock<T>(path: string, whileWaiting: () => void, work: () => Promise<T>): Promise<T> {
  makeParent(path);
  while (!tryToTake(path)) {
    whileWaiting();
    await sleep(POLL_MS);
  }
  const touch = setInterval(() => orNothing(() => utimesSync(path, new Date(), new Date())), TOUCH_MS);
  try {
    return await work();
  } finally {
    clearInterval(touch);
    removeFile(path);
  }
}
