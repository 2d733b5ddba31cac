// Lets one worker at a time, of any Node.js process, download a file. Node.js has no locks that end with their holder,
// so a lock is a file that its holder keeps touching. It holds a random token, by which a holder that was held up for
// too long learns that another has taken over. The command line reads these locks too, in runtime/src/hub/cache/node.rs.

import { randomUUID } from 'node:crypto';
import { readFileSync, utimesSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { errnoOf, makeParent, modifiedAt, orNothing, removeFile } from './disk.js';

const TOUCH_MS = 500;
export const STALE_MS = 3000;
export const POLL_MS = 100;

class LockLost extends Error {}

function isFresh(touchedAt: number): boolean {
  // The holder's clock may be ahead of ours.
  return Math.abs(Date.now() - touchedAt) < STALE_MS;
}

export function isHeld(path: string): boolean {
  return isFresh(modifiedAt(path) ?? 0);
}

export class Lock {
  readonly #token = randomUUID();

  constructor(private readonly path: string) {}

  /** Does `work` under the lock. If the lock is lost on the way, it waits for its turn and begins again. */
  async hold<T>(whileWaiting: () => void, work: () => Promise<T>): Promise<T> {
    for (;;) {
      while (!this.#tryToTake()) {
        whileWaiting();
        await sleep(POLL_MS);
      }
      const touch = (): void => utimesSync(this.path, new Date(), new Date());
      const timer = setInterval(() => this.#ifOurs(touch), TOUCH_MS);
      try {
        return await work();
      } catch (thrown) {
        if (!(thrown instanceof LockLost)) throw thrown;
      } finally {
        clearInterval(timer);
        this.#ifOurs(() => removeFile(this.path));
      }
    }
  }

  /** The work calls this before each change to what the lock guards. It throws if the lock has been lost. */
  confirm(): void {
    try {
      if (readFileSync(this.path, 'utf8') === this.#token) return;
    } catch (thrown) {
      if (errnoOf(thrown) !== 'ENOENT') throw thrown;
    }
    throw new LockLost();
  }

  #ifOurs(change: () => void): void {
    orNothing(() => {
      this.confirm();
      change();
    });
  }

  #tryToTake(): boolean {
    const touchedAt = modifiedAt(this.path);
    if (touchedAt !== undefined) {
      if (isFresh(touchedAt)) return false;
      removeFile(this.path);
    }
    makeParent(this.path);
    try {
      writeFileSync(this.path, this.#token, { flag: 'wx' });
      return true;
    } catch (thrown) {
      if (errnoOf(thrown) === 'EEXIST') return false;
      throw thrown;
    }
  }
}
