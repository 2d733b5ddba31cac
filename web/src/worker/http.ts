// Requests that outlast a flaky network.

import { messageOf, TokmillError } from '../errors.js';
import { Health } from './outage.js';
import { platform } from './platform.js';
import { warn } from './serve.js';
import { wasm } from './wasm.js';

export interface RemoteFile {
  name: string;
  url: string;
  headers: Record<string, string>;
  /** Missing if the server does not say. */
  size: number | undefined;
  /** Changes with the content. Empty if the server has nothing that does. */
  version: string;
  /** Where it lies, if it is on a hub. Its URL then names one content for ever. */
  hub?: { url: string; repo: string; commit: string };
  /** Its server compresses it even for a range, which browsers refuse. */
  isPrecompressed?: boolean;
  sha256?: string;
  /** All of it, if it has been fetched already. */
  content?: Blob;
}

export const ATTEMPTS = 5;
/** Once a server has answered, an outage of half a minute is worth waiting out. */
const TRANSFER_ATTEMPTS = 8;
/** This outlasts the hub's rate limits, which count requests over five minutes. */
const LONGEST_PAUSE_MS = 310_000;
/** A silence or a pause of this length is announced. */
const NOTICEABLE_MS = 3000;
const FIRST_PAUSE_MS = 250;
const STALL_MS = 30_000;
const CORS_HINT = ' (the network is down, or the server does not allow this origin by CORS)';

/** Whether the hub has refused the token for something that it serves without one. A worker has one token at most. */
let isTokenRejected = false;

/** A failure that may pass. */
export class Transient extends TokmillError {
  /** `response` is missing if none came. */
  constructor(
    url: string,
    why: string,
    readonly response?: Response,
  ) {
    super('download', `cannot fetch ${shown(url)}: ${why}`);
  }
}

/** A query may hold a signature. */
export function shown(url: string): string {
  return url.split('?')[0] ?? url;
}

/** Waits before another attempt, or throws if there is to be none. */
async function backOff(thrown: unknown, failures: number, attempts: number, health?: Health): Promise<void> {
  if (!(thrown instanceof Transient)) {
    // A refusal is an answer, and a search expects some: the server is back.
    health?.recover();
    throw thrown;
  }
  const asked = 1000 * secondsToWait(thrown.response);
  if (failures >= attempts || asked > LONGEST_PAUSE_MS) {
    health?.end();
    throw thrown;
  }
  health?.interrupt(`${thrown.message}; trying again`, asked > NOTICEABLE_MS);
  await new Promise((resolve) => setTimeout(resolve, Math.max(asked, FIRST_PAUSE_MS * 2 ** (failures - 1))));
}

/** The wait that a response asks for, or 0. In a `RateLimit` of `"api";r=0;t=55`, no requests remain for 55 seconds. */
function secondsToWait(response: Response | undefined): number {
  const limits = (response?.status === 429 && response.headers.get('ratelimit')) || '';
  const spent = limits.split(',').filter((limit) => /;\s*r=0\b/.test(limit));
  // The count may have been rounded down.
  const resets = spent.map((limit) => Number(limit.match(/;\s*t=(\d+)/)?.[1]) + 1 || 0);
  return Math.max(Number(response?.headers.get('retry-after')) || 0, ...resets);
}

/** One request, which is given up when it stalls. */
export class Transfer {
  readonly #url: string;
  readonly #health: Health | undefined;
  readonly #stop = new AbortController();

  constructor(url: string, health: Health | undefined) {
    this.#url = url;
    this.#health = health;
  }

  async send(headers: Record<string, string>): Promise<Response> {
    const { authorization, ...anonymous } = headers;
    if (!authorization || isTokenRejected) return this.#fetch(anonymous);
    const response = await this.#fetch(headers);
    if (response.status !== 401 && response.status !== 403) return response;
    // The hub refuses an expired token even where it needs none.
    const second = await this.#fetch(anonymous);
    if (!second.ok) return response;
    isTokenRejected = true;
    const token = platform.system ? 'your token (hubToken, HF_TOKEN or the token file)' : 'hubToken';
    warn('token-rejected', `the hub rejected ${token}, so the load goes on without it`);
    return second;
  }

  async #fetch(headers: Record<string, string>): Promise<Response> {
    // The HTTP cache would keep a second copy of the weights.
    const sent = fetch(this.#url, { headers, cache: 'no-store', signal: this.#stop.signal });
    const response = await this.wait(sent, platform.system ? '' : CORS_HINT);
    if (![408, 429].includes(response.status) && response.status < 500) return response;
    const seconds = secondsToWait(response);
    throw new Transient(this.#url, `HTTP ${response.status}${seconds ? `, for the next ${seconds} s` : ''}`, response);
  }

  async wait<T>(part: Promise<T>, hint = ''): Promise<T> {
    const announce = (): void => this.#health?.interrupt(`${shown(this.#url)} has stalled; waiting to try again`);
    const announcement = setTimeout(announce, NOTICEABLE_MS);
    const deadline = setTimeout(() => this.close(), STALL_MS);
    try {
      return await part;
    } catch (thrown) {
      // Node.js says only "fetch failed", and keeps the reason apart.
      const why = messageOf((thrown as { cause?: unknown }).cause ?? '') || messageOf(thrown);
      throw new Transient(this.#url, this.#stop.signal.aborted ? 'the transfer stalled' : why + hint);
    } finally {
      clearTimeout(announcement);
      clearTimeout(deadline);
    }
  }

  /** A body that arrives slowly has not stalled, so each piece of it has a wait of its own. */
  async text(response: Response): Promise<string> {
    const reader = response.body?.getReader();
    const decoder = new TextDecoder();
    let text = '';
    while (reader) {
      const { value } = await this.wait(reader.read());
      if (!value) break;
      text += decoder.decode(value, { stream: true });
    }
    return text + decoder.decode();
  }

  close(): void {
    this.#stop.abort();
  }
}

/** Runs a short request until it succeeds. What is left of its body is dropped. */
export async function request<T>(url: string, attempts: number, use: (transfer: Transfer) => Promise<T>): Promise<T> {
  // A lone attempt is made where a cached copy can stand in, so nobody waits for it.
  const health = attempts > 1 ? new Health() : undefined;
  for (let failures = 1; ; failures++) {
    const transfer = new Transfer(url, health);
    try {
      const result = await use(transfer);
      health?.recover();
      return result;
    } catch (thrown) {
      await backOff(thrown, failures, attempts, health);
    } finally {
      transfer.close();
    }
  }
}

/** A server's answer that it will not send a file. */
export class Refusal extends TokmillError {
  constructor(
    url: string,
    readonly status: number,
  ) {
    super(
      status === 404 ? 'not-found' : 'download',
      status === 404 ? `${shown(url)} does not exist` : `the server refused ${shown(url)} (HTTP ${status})`,
    );
  }
}

/** Whether a file may not exist. A bucket that may not be listed says 403 of such a file, and the hub says 401. */
export function isAbsence(thrown: unknown): boolean {
  return (
    (thrown instanceof Refusal && [401, 403].includes(thrown.status)) || (thrown as TokmillError)?.code === 'not-found'
  );
}

function refusalOf({ url, hub, headers }: RemoteFile, response: Response): Error {
  const name = hub && wasm.HubName.parse(hub.repo, hub.url, 'authorization' in headers);
  if (!name) return new Refusal(url, response.status);
  const isFromHub = !response.redirected || new URL(response.url).origin === new URL(url).origin;
  return name.downloadRefusal(response.status, isFromHub);
}

export function versionOf({ headers }: Response): string {
  return headers.get('etag') ?? headers.get('last-modified') ?? '';
}

/** The bytes from `start` to `end` or the file's end. It resumes a cut transfer, also on a server that ignores Range. */
export async function* stream(
  file: RemoteFile,
  start: number,
  end = file.size,
): AsyncGenerator<Uint8Array<ArrayBuffer>> {
  if (file.content) return yield new Uint8Array(await file.content.slice(start, end).arrayBuffer());
  const health = new Health();
  let position = start;
  let failures = 0;
  while (position !== end) {
    const transfer = new Transfer(file.url, health);
    try {
      const range = `bytes=${position}-${end === undefined || end === file.size ? '' : end - 1}`;
      const response = await transfer.send(file.isPrecompressed ? file.headers : { ...file.headers, range });
      if (!response.ok || !response.body) throw refusalOf(file, response);
      if (!file.hub && file.version !== versionOf(response)) {
        throw new TokmillError('download', `${shown(file.url)} changed on the server while it was read; load it again`);
      }
      let arrived = response.status === 206 ? rangeStart(response, position, file.url) : 0;
      for (const reader = response.body.getReader(); position !== end; ) {
        const { value } = await transfer.wait(reader.read());
        if (!value && end === undefined) return health.recover();
        if (!value) throw new Transient(file.url, `the transfer ended at byte ${arrived} of ${file.size}`);
        const wanted = value.subarray(position - arrived, end === undefined ? undefined : end - arrived);
        arrived += value.length;
        health.recover();
        if (wanted.length === 0) continue;
        position += wanted.length;
        failures = 0;
        yield wanted;
      }
    } catch (thrown) {
      await backOff(thrown, ++failures, TRANSFER_ATTEMPTS, health);
    } finally {
      transfer.close();
    }
  }
}

/** Another origin may hide Content-Range. */
function rangeStart({ headers }: Response, asked: number, url: string): number {
  const start = Number(headers.get('content-range')?.match(/^bytes (\d+)-/)?.[1] ?? asked);
  if (start > asked) throw new TokmillError('download', `${shown(url)} was sent from byte ${start}, not ${asked}`);
  return start;
}

/** Past the end of a file of unknown size, the bytes are zeros. */
export async function readRange(file: RemoteFile, offset: number, length: number): Promise<Uint8Array<ArrayBuffer>> {
  const bytes = new Uint8Array(length);
  let filled = 0;
  for await (const chunk of stream(file, offset, file.size === undefined ? undefined : offset + length)) {
    bytes.set(chunk.subarray(0, length - filled), filled);
    filled += chunk.length;
    if (filled >= length) break;
  }
  return bytes;
}
