import { createHash } from 'node:crypto';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join, sep } from 'node:path';
import { bundle } from './bundle.js';

const SERVICE_WORKER = 'service-worker.js';
/** What a browser may ask for. */
const SERVED = /\.(html|css|js|wasm)$/;
/**
 * What the service worker does not fetch ahead: wasm modules, the package's entry points for other hosts, and the
 * modules that the worker's script has in it.
 */
const LAZY = /\.wasm$|\/(node|ai-sdk)\b|^tokmill\/worker\/(?!main\.js$)/;

function hashOf(content) {
  return createHash('sha256').update(content).digest('base64');
}

/** Marks the page in `folder` with the hash of its files, and writes the service worker that lists them. */
export function seal(folder) {
  const paths = readdirSync(folder, { recursive: true })
    .map((path) => path.replaceAll(sep, '/'))
    .filter((path) => SERVED.test(path) && path !== SERVICE_WORKER && statSync(join(folder, path)).isFile())
    .sort();
  const hashOfFile = (path) => hashOf(readFileSync(join(folder, path)));
  const build = hashOf(paths.map((path) => path + hashOfFile(path)).join());
  const page = join(folder, 'index.html');
  writeFileSync(page, readFileSync(page, 'utf8').replace(/(?<=name="build" content=")[^"]*/, build));
  const files = paths.map((path) => [path, { integrity: `sha256-${hashOfFile(path)}`, isEager: !LAZY.test(path) }]);
  const define = { BUILD: JSON.stringify(build), FILES: JSON.stringify(Object.fromEntries(files)) };
  bundle('src/offline/service-worker.ts', join(folder, SERVICE_WORKER), { define });
}
