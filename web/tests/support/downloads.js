// What a page has downloaded of the package.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { WEB } from './fixtures.js';

/** The most that a page which only chats may download, gzipped. */
export const MOST_BYTES = 1_000_000;

export function gzippedSize(path) {
  return gzipSync(readFileSync(join(WEB, path))).length;
}

/**
 * Checks that the server `app` has sent no more than that, and no wasm but `module`. Gives the bytes of the scripts.
 * It answers no request from a cache, so a script counts again for each worker that fetches it.
 */
export function assertSmallDownload(t, app, module) {
  const paths = app.log.map(({ path }) => path).filter((path) => path.startsWith('/dist/'));
  const modules = paths.filter((path) => path.endsWith('.wasm'));
  assert.deepEqual(
    modules.map((path) => basename(path)),
    [module],
  );
  const scripts = paths.filter((path) => !modules.includes(path));
  const scriptBytes = scripts.reduce((sum, path) => sum + gzippedSize(path), 0);
  const bytes = gzippedSize(modules[0]) + scriptBytes;
  t.diagnostic(`${bytes} bytes with ${module}, of which ${scriptBytes} in ${scripts.length} scripts`);
  assert.ok(bytes <= MOST_BYTES, `${bytes} bytes`);
  return scriptBytes;
}
