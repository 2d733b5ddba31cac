// From what the user named to files, in Node.js. A path that exists wins over a hub name that is spelled the same.

import { statSync } from 'node:fs';
import { relative, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { messageOf, TokmillError } from '../errors.js';
import type { Access, NamedSource } from '../protocol.js';
import type { HubName } from '../worker/core/chat_cpu.js';
import type { TowerRequest } from '../worker/encoders/protocol.js';
import { type Files, findRemote, folderOf, type List, local } from '../worker/files.js';
import { findOnHub, hubNameOf } from '../worker/hub.js';
import type { Role } from '../worker/selection.js';
import type { DiskFile } from '../worker/system.js';
import { findAtUrl } from '../worker/urls.js';
import { wasm } from '../worker/wasm.js';
import { asIoError, errnoOf, orNothing } from './disk.js';
import { HubEntry } from './hub/entry.js';
import { RepoCache } from './hub/repo.js';
import { filesAt, projectorAt } from './paths.js';
import { hubCacheFolder, isOffline } from './settings.js';
import { UrlEntry } from './urls.js';

const FETCHED_SCHEMES = /^(https?|data):/;

function pathOf({ text, url }: NamedSource): string | undefined {
  if (!url.startsWith('file:')) return undefined;
  try {
    return fileURLToPath(url);
  } catch (thrown) {
    throw new TokmillError('invalid-input', `${text} names no path: ${messageOf(thrown)}`);
  }
}

function existingPath(source: NamedSource): string | undefined {
  const path = pathOf(source);
  return path && orNothing(() => statSync(path)) && path;
}

export async function find(source: NamedSource, access: Access, role: Role): Promise<Files> {
  const existing = existingPath(source);
  if (existing) return findOnDisk(existing, role);
  const name = hubNameOf(source.text, access);
  if (name) return findByName(source.text.trim(), name, access, role);
  const path = pathOf(source);
  if (path) throw absence(source.text, path);
  const { url } = source;
  if (!FETCHED_SCHEMES.test(url))
    throw new TokmillError('invalid-input', `${source.text} is no path, hub name or http URL`);
  const entry = access.cache && url.startsWith('http') ? new UrlEntry(url) : undefined;
  return findRemote(url, (attempts) => findAtUrl(new URL(url), attempts), entry);
}

function onDisk(name: string, files: DiskFile[]): Files {
  return local(folderOf(files, name));
}

function findOnDisk(path: string, role: Role): Files {
  try {
    const isFolderWithProjector = role === 'projector' && statSync(path).isDirectory();
    const files = isFolderWithProjector ? projectorAt(path) : filesAt(path);
    if (!files) throw new TokmillError('not-found', `${path} has no vision projector (mmproj)`);
    return onDisk(path, files);
  } catch (thrown) {
    throw asIoError(`cannot read ${path}`, thrown);
  }
}

function absence(text: string, path: string): unknown {
  try {
    statSync(path);
  } catch (thrown) {
    if (!['ENOENT', 'ENOTDIR'].includes(errnoOf(thrown) ?? '')) return asIoError(`cannot read ${path}`, thrown);
  }
  if (text.startsWith('~'))
    return new TokmillError('not-found', `${path} does not exist: only a shell takes ~ for the home folder`);
  const hint = text.startsWith('file:') ? undefined : wasm.HubName.explainAbsence(text);
  return hint ?? new TokmillError('not-found', `${path} does not exist`);
}

async function findByName(text: string, name: HubName, access: Access, role: Role): Promise<Files> {
  const entry = access.cache ? new HubEntry(name, role, access) : undefined;
  // A commit's files never change.
  const cached = (isOffline() || name.isPinned) && (await entry?.whole());
  if (cached) return onDisk(text, cached);
  if (isOffline()) {
    const why = entry ? `${hubCacheFolder()} does not have all of it` : 'the option cache is false';
    throw new TokmillError('not-found', `${text} cannot be loaded, since HF_HUB_OFFLINE is set and ${why}`);
  }
  return findRemote(text, (attempts) => entry?.list(attempts) ?? findOnHub(name, role, access, attempts), entry);
}

export function findProjector(source: NamedSource, request: TowerRequest): Promise<Files> | undefined {
  const path = existingPath(source);
  if (path) return projectorBeside(path);
  const name = hubNameOf(source.text, request.loading.access);
  return name && projectorOnHub(name, request);
}

async function projectorBeside(path: string): Promise<Files> {
  const files = orNothing(() => projectorAt(path));
  if (!files) throw new TokmillError('not-found', `no vision projector (mmproj) goes with ${path}`);
  return onDisk(path, files);
}

/** It comes from the model's own commit, and one that is in the cache comes before one that is not. */
function projectorOnHub(name: HubName, request: TowerRequest): Promise<Files> {
  const { access } = request.loading;
  const [model] = request.places;
  if (!model || !('path' in model)) {
    const list: List = (attempts) => findOnHub(name, 'projector', access, attempts, request.commit);
    return findRemote(request.name, list, undefined);
  }
  const [commit, ...inSnapshot] = relative(new RepoCache(name.repo).pathIn(''), model.path).split(sep);
  const pinned = `${name.repo}@${commit}:${inSnapshot.join('/')}`;
  return projectorBeside(model.path).catch(() =>
    findByName(pinned, hubNameOf(pinned, access) ?? name, access, 'projector'),
  );
}
