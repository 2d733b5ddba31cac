// The entry of every worker in Node.js.

import { readFile } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import process from 'node:process';
import { type MessagePort, parentPort } from 'node:worker_threads';
import { usePlatform } from '../worker/platform.js';
import { awaitRole } from '../worker/roles.js';
import { reader } from './disk.js';
import { find, findProjector } from './find.js';
import { decodeImage } from './images.js';
import { inventoryHandlers } from './inventory.js';
import { readSaved, writeSaved } from './saved.js';
import { startThread } from './threads.js';

const parent = parentPort as MessagePort;
let listener: (message: unknown) => void;

usePlatform({
  post: (message) => parent.postMessage(message),
  listen(next) {
    listener = next;
  },
  onUnhandledRejection: (onRejection) => process.on('unhandledRejection', onRejection),
  startWorker: startThread,
  fetchWasm: async (url) => new Response(await readFile(url), { headers: { 'content-type': 'application/wasm' } }),
  cores: availableParallelism,
  canShareMemory: () => true,
  system: { find, findProjector, reader, writeSaved, readSaved, decodeImage, handlers: inventoryHandlers },
});
awaitRole();
parent.on('message', (message) => listener(message));
