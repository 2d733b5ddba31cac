// Serves one build of the page, offline too. It answers only for that build's files, so models never pass through it.

import type { Request } from './messages.js';

interface BuildFile {
  /** Its hash. A file of another deployment fails this test, so two builds never mix. */
  readonly integrity: string;
  /** Whether it is fetched ahead. The rest, such as the wasm modules, are kept once a page has used them. */
  readonly isEager: boolean;
}

declare const self: ServiceWorkerGlobalScope;
/** The build script defines these two. */
declare const BUILD: string;
declare const FILES: Record<string, BuildFile>;

const { scope } = self.registration;
const CACHE_PREFIX = `tokmill-page ${scope} `;
const CACHE = CACHE_PREFIX + BUILD;
const PAGE = 'index.html';
/** An empty entry, which says that a model has loaded in an isolated page. */
const RAN_ISOLATED = `${scope}ran-isolated`;
const PROBE_MS = 5000;
const ISOLATION = { 'cross-origin-opener-policy': 'same-origin', 'cross-origin-embedder-policy': 'require-corp' };

const files = new Map(Object.entries(FILES));

function cached(path: string): Promise<Response | undefined> {
  return caches.match(scope + path, { cacheName: CACHE, ignoreVary: true }).catch(() => undefined);
}

async function download(path: string, cache: RequestCache): Promise<Response> {
  const response = await fetch(scope + path, { cache, mode: 'same-origin', integrity: files.get(path)?.integrity });
  if (!response.ok) throw new Error(`${path} is not served`);
  return response;
}

async function keep(path: string, response: Response): Promise<void> {
  await (await caches.open(CACHE)).put(scope + path, response);
}

async function earlierCaches(): Promise<string[]> {
  return (await caches.keys()).filter((name) => name.startsWith(CACHE_PREFIX) && name !== CACHE);
}

/** It also fetches the new form of every file that an earlier build has used, so that a model still loads offline. */
async function install(): Promise<void> {
  const used = new Set<string>();
  for (const name of await earlierCaches()) {
    for (const { url } of await (await caches.open(name)).keys()) used.add(url);
  }
  const wanted = [...files].filter(([path, { isEager }]) => isEager || used.has(scope + path));
  await Promise.all(wanted.map(async ([path]) => keep(path, await download(path, 'no-cache'))));
  if (used.has(RAN_ISOLATED)) await markIsolated();
}

async function markIsolated(): Promise<void> {
  await (await caches.open(CACHE)).put(RAN_ISOLATED, new Response());
}

/** Takes from the HTTP cache what a page fetched before this worker controlled it. That downloads nothing. */
async function keepFetched(): Promise<void> {
  const keepOne = async (path: string): Promise<void> => {
    if (!(await cached(path))) await keep(path, await download(path, 'only-if-cached'));
  };
  await Promise.allSettled([...files.keys()].map(keepOne));
}

/** An isolated page takes other wasm modules. Until those are kept, it is isolated only if it can fetch them. */
async function canIsolate(): Promise<boolean> {
  if (await caches.match(RAN_ISOLATED, { cacheName: CACHE }).catch(() => undefined)) return true;
  const probe = fetch(scope + PAGE, { method: 'HEAD', cache: 'no-store', signal: AbortSignal.timeout(PROBE_MS) });
  return probe.then(({ ok }) => ok).catch(() => false);
}

async function fetchAndKeep(path: string, event: FetchEvent): Promise<Response> {
  try {
    const response = await download(path, 'no-cache');
    // A full cache must not fail the page.
    await keep(path, response.clone()).catch(() => {});
    return response;
  } catch (thrown) {
    // The server may have a new build, which the page then offers.
    event.waitUntil(self.registration.update().catch(() => {}));
    throw thrown;
  }
}

async function serve(path: string, event: FetchEvent): Promise<Response> {
  const response = (await cached(path)) ?? (await fetchAndKeep(path, event));
  const headers = new Headers(response.headers);
  if (path !== PAGE || (await canIsolate())) {
    for (const [name, value] of Object.entries(ISOLATION)) headers.set(name, value);
  }
  return new Response(response.body, { headers });
}

async function grant(request: Request): Promise<boolean> {
  switch (request.type) {
    case 'claim':
      if (request.build !== BUILD) return false;
      await self.clients.claim();
      return true;
    case 'keep':
      await keepFetched();
      if (request.isIsolated) await markIsolated();
      return true;
    case 'activate': {
      const windows = await self.clients.matchAll({ type: 'window', includeUncontrolled: true });
      if (windows.filter(({ url }) => pathOf(url) === PAGE).length > 1) return false;
      await self.skipWaiting();
      return true;
    }
  }
}

function pathOf(url: string): string | undefined {
  const { origin, pathname } = new URL(url);
  const bare = origin + pathname;
  return bare.startsWith(scope) ? bare.slice(scope.length) || PAGE : undefined;
}

self.addEventListener('install', (event) => event.waitUntil(install()));

self.addEventListener('activate', (event) => {
  event.waitUntil(earlierCaches().then((names) => Promise.all(names.map((name) => caches.delete(name)))));
});

self.addEventListener('fetch', (event) => {
  const path = pathOf(event.request.url);
  if (event.request.method === 'GET' && path && files.has(path)) event.respondWith(serve(path, event));
});

self.addEventListener('message', (event) => {
  const granted = grant(event.data).catch(() => false);
  event.waitUntil(granted.then((isDone) => event.ports[0]?.postMessage(isDone)));
});
