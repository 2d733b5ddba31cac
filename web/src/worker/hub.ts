// The requests that list a model's files on the Hugging Face hub. The runtime judges the names and the answers.

import { messageOf } from '../errors.js';
import { nameIn } from '../names.js';
import { type Access, HUB } from '../protocol.js';
import type { HubName } from './core/chat_cpu.js';
import { ATTEMPTS, type RemoteFile, request } from './http.js';
import { type Role, select } from './selection.js';
import { wasm } from './wasm.js';

const MOST_PAGES = 200;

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

/** Gives nothing for a path or a URL of other files, and throws for a page of the hub that is not a model's. */
export function hubNameOf(text: string, { hubUrl = HUB, hubToken }: Access): HubName | undefined {
  return wasm.HubName.parse(text, hubUrl, Boolean(hubToken));
}

/** A `commit` overrides the name's revision. */
export async function findOnHub(
  name: HubName,
  role: Role,
  access: Access,
  attempts: number,
  commit?: string,
): Promise<RemoteFile[]> {
  const { items, remote } = await openRevision(name, access, attempts, commit);
  const chosen = await select(remote, (read) => name.chooseFiles([...items.keys()], role, read));
  return chosen.map(remote);
}

export async function openRevision(
  name: HubName,
  access: Access,
  attempts: number,
  pinned?: string,
): Promise<Revision> {
  const api = new Api(name, access, attempts);
  let commit = await api.commit();
  // Mirrors may list `main` only, so a commit is asked for by its hash only if the revision has left it.
  for (let listings = 0; listings < ATTEMPTS; listings++) {
    if (pinned && pinned !== commit) return revisionOf(name, access, pinned, await api.tree(pinned));
    const items = await api.tree(name.revision);
    // A second look at the commit shows which revision the list belongs to.
    const latest = await api.commit();
    if (latest === commit) return revisionOf(name, access, commit, items);
    commit = latest;
  }
  throw name.keepsChanging();
}

export function revisionOf(name: HubName, access: Access, commit: string, items: Revision['items']): Revision {
  const { repo, folder } = name;
  const { hubUrl = HUB } = access;
  const remote = (path: string): RemoteFile => {
    const item = items.get(path);
    const content = item?.lfs ?? item;
    name.checkFile(path, content && String(content.oid), Boolean(item?.lfs));
    const { oid, size } = content as TreeItem;
    return {
      name: nameIn(folder, path),
      url: `${hubUrl}/${repo}/resolve/${commit}/${path.split('/').map(encodeURIComponent).join('/')}`,
      headers: headersOf(access),
      size,
      version: oid,
      hub: { url: hubUrl, repo, commit },
      sha256: item?.lfs?.oid,
    };
  };
  return { commit, items, remote };
}

function headersOf({ hubToken }: Access): Record<string, string> {
  return hubToken ? { authorization: `Bearer ${hubToken}` } : {};
}

class Api {
  readonly #url: string;

  constructor(
    private readonly name: HubName,
    private readonly access: Access,
    private readonly attempts: number,
  ) {
    this.#url = `${access.hubUrl ?? HUB}/api/models/${name.repo}`;
  }

  /** The commit that the name's revision points to. */
  async commit(): Promise<string> {
    const { revision, isPinned } = this.name;
    if (isPinned) return revision;
    const url = revision === 'main' ? this.#url : `${this.#url}/revision/${encodeURIComponent(revision)}`;
    const sha = ((await this.#page(url)).body as { sha?: unknown } | null)?.sha;
    if (typeof sha !== 'string') throw this.name.notAHub('it names no commit');
    this.name.checkCommit(sha);
    return sha;
  }

  async tree(revision: string): Promise<Revision['items']> {
    const items = new Map<string, TreeItem>();
    const tree = `${this.#url}/tree/${encodeURIComponent(revision)}`;
    let url = `${tree}?recursive=true`;
    for (let page = 0; page < MOST_PAGES; page++) {
      const { body, next } = await this.#page(url);
      if (!Array.isArray(body)) throw this.name.notAHub('it lists no files');
      for (const item of body as TreeItem[]) {
        if (item?.type !== 'file' || typeof item.path !== 'string') continue;
        if (item.lfs) this.name.checkAccess(String(item.lfs.oid));
        items.set(item.path, item);
      }
      if (!next) return items;
      // A mirror may link to the hub itself, which must not get its token.
      url = tree + new URL(next, url).search;
    }
    throw this.name.notAHub(`its list of files is longer than ${MOST_PAGES} pages`);
  }

  #page(url: string): Promise<{ body: unknown; next: string | undefined }> {
    return request(url, this.attempts, async (transfer) => {
      const response = await transfer.send(headersOf(this.access));
      this.name.checkAnswer(response.status, response.headers.get('x-error-code'));
      const text = await transfer.text(response);
      try {
        return { body: JSON.parse(text), next: response.headers.get('link')?.match(/<([^>]+)>; *rel="?next/)?.[1] };
      } catch (thrown) {
        throw this.name.notAHub(messageOf(thrown));
      }
    });
  }
}
