// How a page finds the script of its workers, and what it is told when that fails.

import { messageOf, TokmillError } from './errors.js';
import { type StartedWorker, type WorkerEvents, watchWebWorker } from './workers.js';

const SERVE_IT = "serve the package's folder dist/worker, and set the option workerUrl to its main.js";

/** By script. A worker starts further ones from its own address, so these are never revoked. */
const importers = new Map<string, string>();

/** Starts the script that is beside this one, or wherever a bundler has put it. */
export function startOwnWorker(events: WorkerEvents): StartedWorker {
  let worker: Worker;
  try {
    // Bundlers find the script by this exact form.
    worker = new Worker(new URL('./worker/main.js', import.meta.url), { type: 'module', name: 'tokmill' });
  } catch (thrown) {
    // This file is on another origin, or in a bundle that has no `import.meta`.
    throw new TokmillError('unavailable', `cannot start a worker (${messageOf(thrown)}), so ${SERVE_IT}`);
  }
  const advice = `Unless the page is offline, ${SERVE_IT}. Before Vite 8, list tokmill in optimizeDeps.exclude instead`;
  return watchWebWorker(worker, events, advice + isolationAdvice());
}

/** Starts the script at an absolute URL. */
export function startWorkerAt(url: string, events: WorkerEvents): StartedWorker {
  const isForeign = new URL(url).origin !== location.origin;
  const worker = new Worker(isForeign ? importerOf(url) : url, { type: 'module', name: 'tokmill' });
  const advice = `Unless the page is offline, check that ${url} is main.js in a copy of the package's dist/worker`;
  const foreignAdvice = '. Its server must allow CORS, and any content security policy must allow workers from blob:';
  return watchWebWorker(worker, events, advice + (isForeign ? foreignAdvice : isolationAdvice()));
}

/** A worker's script must be of the page's origin, but it may import one of another. */
function importerOf(url: string): string {
  const source = new Blob([`import ${JSON.stringify(url)};`], { type: 'text/javascript' });
  const importer = importers.get(url) ?? URL.createObjectURL(source);
  importers.set(url, importer);
  return importer;
}

function isolationAdvice(): string {
  if (!globalThis.crossOriginIsolated) return '';
  return ". The page is cross-origin isolated, so the script's response needs a Cross-Origin-Embedder-Policy header too";
}
