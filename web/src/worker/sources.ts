// What a model's name or URL stands for, and the entry of a browser's cache that goes with it.

import { TokmillError } from '../errors.js';
import type { Access, NamedSource, Source } from '../protocol.js';
import type { Identity } from '../store.js';
import type { HubName } from './core/chat_cpu.js';
import { Entry } from './entry.js';
import { type Files, findRemote, folderOf, inHaste, type List, local } from './files.js';
import { isAbsence } from './http.js';
import { findOnHub, hubNameOf } from './hub.js';
import { platform } from './platform.js';
import type { Role } from './selection.js';
import { findAtUrl } from './urls.js';
import { wasm } from './wasm.js';

/** A text such as `qwen3:4b` parses as a URL, but as one that names no server. */
const UNFETCHABLE_URL = /^(?!blob:|data:)[^:]+:(?!\/)/;

export async function find(source: Source, access: Access, role: Role = 'model'): Promise<Files> {
  if ('blobs' in source) return local(folderOf(source.blobs));
  if (platform.system) return platform.system.find(source, access, role);
  const name = hubNameOf(source.text, access);
  if (name && !name.isDownloadUrl) return findByName(source.text.trim(), name, access, role);
  return findByUrl(source, name, access);
}

/** The cache knows the model as `text`. A `commit` overrides the name's revision. */
export async function findByName(
  text: string,
  name: HubName,
  access: Access,
  role: Role,
  commit?: string,
): Promise<Files> {
  const list: List = (attempts) => findOnHub(name, role, access, attempts, commit);
  const identity = { name: text, hubUrl: access.hubUrl };
  const entry = access.cache ? await openEntry(identity, role, list).catch(() => undefined) : undefined;
  return findRemote(text, list, entry);
}

/**
 * A file's own URL on the hub, which is also a `name`, is fetched and cached as any other server's. If it is refused, the
 * hub is asked with the token, and either gives the file or says why not.
 */
async function findByUrl({ text, url }: NamedSource, name: HubName | undefined, access: Access): Promise<Files> {
  if (UNFETCHABLE_URL.test(url)) {
    throw wasm.HubName.explainAbsence(text) ?? new TokmillError('invalid-input', `${text} is no hub name or http URL`);
  }
  const list: List = (attempts) =>
    findAtUrl(new URL(url), attempts).catch((thrown) => {
      if (!isAbsence(thrown)) throw thrown;
      if (name) return findOnHub(name, 'model', access, attempts);
      throw wasm.HubName.explainAbsence(text) ?? thrown;
    });
  const isCached = access.cache && url.startsWith('http');
  return findRemote(url, list, isCached ? await Entry.open({ name: url }).catch(() => undefined) : undefined);
}

/**
 * What one hub name means in different roles must not replace one another, so `#draft` or `#projector` is added. A head
 * that is already stored under the plain name stays there.
 */
async function openEntry(identity: Identity, role: Role, list: List): Promise<Entry> {
  const plain = await Entry.open(identity);
  if (role === 'model') return plain;
  const own = await Entry.open({ ...identity, name: `${identity.name}#${role}` });
  const stored = await plain.whole();
  if (role !== 'draft' || !stored || (await own.whole())) return own;
  const listed = await inHaste(list).catch(() => stored);
  return listed.every(({ name }) => stored.some((file) => file.name === name)) ? plain : own;
}
