// The files of a model on the Hugging Face hub.

import { TokmillError } from '../errors.js';
import { nameIn } from '../names.js';
import { type Access, HUB } from '../protocol.js';
import { type RemoteFile, refusal, request } from './http.js';
import { select, type Wanted } from './selection.js';
import { wasm } from './wasm.js';

const MOST_PAGES = 200;
const COMMIT = /^[0-9a-f]{40}$/;

export interface TreeItem {
  type: string;
  path: string;
  oid: string;
  size: number;
  lfs?: { oid: string; size: number };
}

/** One commit of a repository. */
export interface Revision {
  commit: string;
  /** Every file, by its path. */
  items: Map<string, TreeItem>;
  remote(path: string): RemoteFile;
}

export function isHubName(text: string): boolean {
  return wasm.hubName(text).length > 0;
}

export async function findOnHub(wanted: Wanted, access: Access, attempts: number): Promise<RemoteFile[]> {
  const { items, remote } = await openRevision(wanted.name, access, attempts);
  return (await select([...items.keys()], remote, wanted)).map(remote);
}

export async function openRevision(name: string, access: Access, attempts: number): Promise<Revision> {
  const [repo, revision, folder] = wasm.hubName(name) as [string, string, string];
  const headers: Record<string, string> = access.hubToken ? { authorization: `Bearer ${access.hubToken}` } : {};
  const hub = access.hubUrl ?? HUB;
  const api = new Api(repo, revision, `${hub}/api/models/${repo}`, headers, attempts);
  // Mirrors may list `main` only, so a second look at the commit shows which revision the list belongs to.
  const [commit, items] = [await api.commit(), await api.tree()];
  if (commit !== (await api.commit())) throw new TokmillError('download', `${repo} is changing; load it again`);

  const remote = (path: string): RemoteFile => {
    const item = items.get(path);
    if (!item) throw new TokmillError('not-found', `${path} is part of ${repo}, but is missing`);
    // The hub shows asterisks for a gated file's hash to those who may not read it.
    if (item.lfs?.oid.startsWith('*')) {
      throw new TokmillError('download', `${repo} is gated: accept its terms on the hub, and pass hubToken`);
    }
    const url = `${hub}/${repo}/resolve/${commit}/${path.split('/').map(encodeURIComponent).join('/')}`;
    const { oid, size } = item.lfs ?? item;
    return {
      name: nameIn(folder, path),
      url,
      headers,
      size,
      version: oid,
      isPinned: true,
      sha256: item.lfs?.oid,
    };
  };
  return { commit, items, remote };
}

class Api {
  constructor(
    private readonly repo: string,
    private readonly revision: string,
    private readonly url: string,
    private readonly headers: Record<string, string>,
    private readonly attempts: number,
  ) {}

  async commit(): Promise<string> {
    if (COMMIT.test(this.revision)) return this.revision;
    const url = this.revision === 'main' ? this.url : `${this.url}/revision/${encodeURIComponent(this.revision)}`;
    const sha = ((await this.#page(url)).body as { sha?: unknown } | null)?.sha;
    if (typeof sha !== 'string' || !COMMIT.test(sha)) throw this.#nonsense();
    return sha;
  }

  async tree(): Promise<Map<string, TreeItem>> {
    const items = new Map<string, TreeItem>();
    const tree = `${this.url}/tree/${encodeURIComponent(this.revision)}`;
    let url = `${tree}?recursive=true`;
    for (let page = 0; page < MOST_PAGES; page++) {
      const { body, next } = await this.#page(url);
      if (!Array.isArray(body)) break;
      for (const item of body as TreeItem[]) if (item?.type === 'file') items.set(item.path, item);
      if (!next) return items;
      // A mirror may link to the hub itself, which must not get its token.
      url = tree + new URL(next, url).search;
    }
    throw this.#nonsense();
  }

  #page(url: string): Promise<{ body: unknown; next: string | undefined }> {
    return request(url, this.attempts, async (transfer) => {
      const response = await transfer.send(this.headers);
      if (response.headers.get('x-error-code') === 'RevisionNotFound') {
        throw new TokmillError('not-found', `${this.repo} has no branch, tag or commit ${this.revision}`);
      }
      // The hub does not tell a stranger which of these it is.
      if ([401, 403, 404].includes(response.status)) {
        const name = this.revision === 'main' ? this.repo : `${this.repo}@${this.revision}`;
        const need = this.headers.authorization ? 'a hubToken that may read it' : 'hubToken';
        throw new TokmillError('not-found', `${name} is not on the hub, or is private and needs ${need}`);
      }
      if (!response.ok) throw refusal(url, response);
      const text = await transfer.wait(response.text());
      try {
        return { body: JSON.parse(text), next: response.headers.get('link')?.match(/<([^>]+)>; *rel="next"/)?.[1] };
      } catch {
        throw this.#nonsense();
      }
    });
  }

  #nonsense(): TokmillError {
    return new TokmillError('download', `${this.url} does not answer as a hub does`);
  }
}
