// What a worker does for `listCached` and `deleteCached`. They need the wasm, which knows what makes up a model.

import { setTimeout as sleep } from 'node:timers/promises';
import { TokmillError } from '../errors.js';
import type { CachedModel } from '../types.js';
import { startCpuModule } from '../worker/modules.js';
import type { Handlers } from '../worker/serve.js';
import { useWasm, wasm } from '../worker/wasm.js';
import { asIoError, orNothing } from './disk.js';
import { isDownloading } from './hub/download.js';
import { listHubModels, removeHubModel } from './hub/inventory.js';
import { RepoCache } from './hub/repo.js';
import { POLL_MS, STALE_MS } from './lock.js';
import { hubEndpoint } from './settings.js';
import { UrlEntry } from './urls.js';

export interface InventoryMethods {
  listCached: { input: undefined; event: never; output: CachedModel[] };
  deleteCached: { input: string; event: never; output: boolean };
}

/** It waits long enough for the lock of a load that has just been aborted to lapse. */
async function onceIdle(name: string, isBusy: () => boolean, remove: () => boolean): Promise<boolean> {
  for (let waited = 0; isBusy(); waited += POLL_MS) {
    if (waited > STALE_MS) throw new TokmillError('io', `cannot delete ${name}: it is being downloaded`);
    await sleep(POLL_MS);
  }
  try {
    return remove();
  } catch (thrown) {
    throw asIoError(`cannot delete ${name}`, thrown);
  }
}

export const inventoryHandlers: Handlers<InventoryMethods> = {
  async listCached() {
    useWasm(await startCpuModule('encoders'));
    const fromUrls = await Promise.all(UrlEntry.all().map((entry) => entry.describe()));
    return [...listHubModels(), ...fromUrls].sort((a, b) => a.name.localeCompare(b.name));
  },
  async deleteCached(text) {
    useWasm(await startCpuModule('encoders'));
    const name = orNothing(() => wasm.HubName.parse(text, hubEndpoint().replace(/\/+$/, ''), false));
    if (name) {
      const repo = new RepoCache(name.repo);
      const remove = (): boolean => removeHubModel(text, name);
      return onceIdle(text, () => isDownloading(repo), remove);
    }
    const entry = new UrlEntry(text);
    const remove = (): boolean => entry.remove();
    return onceIdle(text, () => entry.isDownloading(), remove);
  },
};
