// A file server and a mock hub on loopback, with the faults that real ones have.

import { createHash } from 'node:crypto';
import { createReadStream, readdirSync, readFileSync, statSync } from 'node:fs';
import { createServer } from 'node:http';
import { extname, join } from 'node:path';
import { gzipSync } from 'node:zlib';

const TYPES = {
  '.html': 'text/html',
  '.js': 'text/javascript',
  '.mjs': 'text/javascript',
  '.css': 'text/css',
  '.wasm': 'application/wasm',
};

/** A busy machine may hold a server up for long enough to cause these warnings, so lists of warnings leave them out. */
export const STALL_NOTICE = /has stalled; waiting|the download has resumed/;

/** The commit of a key of `repos`. */
export const commitOf = (name) => createHash('sha1').update(name).digest('hex');

export class Server {
  /** URL prefixes and the folders that they serve. */
  folders;
  /** Hub repositories and their folders. A key of `owner/repo@branch` gives a branch other than `main`. */
  repos = {};
  /** `{ path, range, authorization, sent }` for each request of a file. */
  log = [];
  /**
   * Gives the faults of one request: `status` with any `headers`, `noRange`, `noLength`, `noVersion`, `prelude` (text that goes first),
   * `damaged`, `gzip`, and `cutAt` or `stallAt` (an offset in the file).
   */
  faults = () => ({});
  /** The `Authorization` header that is refused wherever it is sent. */
  rejected;
  /** Gated repositories, and the `Authorization` header that opens each. Their hashes are hidden from any other. */
  gates = {};
  /** Whether an unknown path gets the page, as it does from the server of a single-page app. */
  answersAnyPath = false;
  headers = {
    'access-control-allow-origin': '*',
    'access-control-allow-headers': '*, authorization',
    'access-control-expose-headers': '*',
  };
  /** The keys of `repos` that have taken another's commit. */
  #commits = {};
  #server = createServer((request, response) => this.#answer(request, response));

  static async start(folders = {}) {
    const server = Object.assign(new Server(), { folders });
    await new Promise((resolve) => server.#server.listen(0, '127.0.0.1', resolve));
    server.url = `http://127.0.0.1:${server.#server.address().port}`;
    return server;
  }

  close() {
    this.#server.close();
    this.#server.closeAllConnections();
  }

  /** Gives a repository's `main` a second commit, of the files in `folder`. The first stays under its hash. */
  moveOn(repo, folder) {
    this.repos[`${repo}@first`] = this.repos[repo];
    this.#commits[`${repo}@first`] = commitOf(repo);
    this.repos[repo] = folder;
    this.#commits[repo] = commitOf(`${repo}@second`);
  }

  #commitOf(name) {
    return this.#commits[name] ?? commitOf(name);
  }

  #answer(request, response) {
    const url = new URL(request.url, this.url);
    const path = decodeURIComponent(url.pathname);
    for (const [name, value] of Object.entries(this.headers)) response.setHeader(name, value);
    if (request.method === 'OPTIONS') return response.end();
    const sendPage = () =>
      response.setHeader('content-type', 'text/html').end('<!doctype html><input type="file" multiple>');
    if (path === '/') return sendPage();
    if (this.rejected && request.headers.authorization === this.rejected) return response.writeHead(401).end();
    const [, repo, route, revision = 'main'] =
      url.pathname.match(/^\/api\/models\/([^/]+\/[^/]+)(?:\/(tree|revision)\/([^/]+))?$/) ?? [];
    if (repo && !this.answersAnyPath) return this.#describe(repo, decodeURIComponent(revision), route, url, response);
    const resolving = Object.entries(this.repos).map(([name, folder]) => [
      `/${name.split('@')[0]}/resolve/${this.#commitOf(name)}/`,
      folder,
    ]);
    const [prefix, folder] =
      [...Object.entries(this.folders), ...resolving].find(([start]) => path.startsWith(start)) ?? [];
    const file = folder && !path.includes('..') && join(folder, path.slice(prefix.length));
    if (!file || !statSync(file, { throwIfNoEntry: false })?.isFile())
      return this.answersAnyPath ? sendPage() : response.writeHead(404).end();
    this.#send(
      file,
      { path, range: request.headers.range, authorization: request.headers.authorization, sent: 0 },
      response,
    );
  }

  /** The listing comes in pages of three. */
  #describe(repo, revision, route, url, response) {
    if (!this.repos[repo]) return response.writeHead(401).end();
    const named = revision === 'main' ? repo : `${repo}@${revision}`;
    const name = Object.keys(this.repos).find((name) => name === named || this.#commitOf(name) === revision);
    if (!name) return response.writeHead(404, { 'x-error-code': 'RevisionNotFound' }).end();
    if (route !== 'tree') return response.end(JSON.stringify({ sha: this.#commitOf(name) }));
    const folder = this.repos[name];
    const names = readdirSync(folder, { recursive: true }).filter((path) => statSync(join(folder, path)).isFile());
    const isShut = repo in this.gates && this.gates[repo] !== response.req.headers.authorization;
    const first = Number(url.searchParams.get('cursor'));
    const items = names.slice(first, first + 3).map((path) => {
      const bytes = readFileSync(join(folder, path));
      const oid = createHash('sha1').update(`blob ${bytes.length}\0`).update(bytes).digest('hex');
      const sha256 = createHash('sha256').update(bytes).digest('hex');
      const lfs = /\.(gguf|safetensors)$/.test(path)
        ? { oid: isShut ? '*'.repeat(64) : sha256, size: bytes.length }
        : undefined;
      return { type: 'file', path, oid, size: bytes.length, lfs };
    });
    if (first + 3 < names.length)
      response.setHeader('link', `<${url.origin}${url.pathname}?cursor=${first + 3}>; rel="next"`);
    response.end(JSON.stringify(items));
  }

  #send(file, entry, response) {
    this.log.push(entry);
    const { status, headers, noRange, noLength, noVersion, prelude, damaged, gzip, cutAt, stallAt } =
      this.faults(entry) ?? {};
    if (status) return response.writeHead(status, headers).end();
    response.setHeader('content-type', TYPES[extname(file)] ?? 'application/octet-stream');
    if (gzip) return response.setHeader('content-encoding', 'gzip').end(gzipSync(readFileSync(file)));
    if (prelude) return response.end(`${prelude}\n${readFileSync(file)}`);
    const { size, mtimeMs } = statSync(file);
    const range = !noRange && entry.range?.match(/^bytes=(\d+)-(\d*)$/);
    const [start, end] = range ? [Number(range[1]), range[2] ? Math.min(size, Number(range[2]) + 1) : size] : [0, size];
    if (start >= end) return response.writeHead(range ? 416 : 200).end();
    if (range) response.setHeader('content-range', `bytes ${start}-${end - 1}/${size}`);
    if (!noLength) response.setHeader('content-length', end - start);
    if (!noVersion) response.setHeader('etag', `"${size}-${mtimeMs}"`);
    response.writeHead(range ? 206 : 200).flushHeaders();
    const stop = Math.min(end, cutAt ?? stallAt ?? end);
    // The pause lets the browser hand over what it has, before it learns of the cut.
    const finish = () =>
      stop === end ? response.end() : cutAt !== undefined && setTimeout(() => response.destroy(), 100);
    if (stop <= start) return finish();
    const content = createReadStream(file, { start, end: stop - 1, highWaterMark: 1 << 18 });
    content.on('data', (chunk) => {
      if (damaged) chunk[chunk.length - 1] ^= 1;
      entry.sent += chunk.length;
    });
    content.on('end', finish).pipe(response, { end: false });
    response.on('close', () => content.destroy());
  }
}
