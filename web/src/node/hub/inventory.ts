// Lists the models in the hub cache, and removes them. Other tools share the cache, so this knows only the files that a
// load would take, and leaves all others alone.

import { rmSync } from 'node:fs';
import { TokmillError } from '../../errors.js';
import { HUB } from '../../protocol.js';
import type { CachedModel } from '../../types.js';
import type { HubName } from '../../worker/core/chat_cpu.js';
import { sum } from '../../worker/files.js';
import { wasm } from '../../worker/wasm.js';
import { namesIn, orNothing, pathsUnder, removeFile } from '../disk.js';
import { PARTIAL } from '../partial.js';
import { isSafePath, type Listing } from './listing.js';
import { INCOMPLETE, MAIN, RepoCache } from './repo.js';
import { cachedCopy, pathsOf } from './snapshots.js';

const GGUF_END = /(-\d{5}-of-\d{5})?\.gguf$/i;

function parse(text: string): HubName | undefined {
  return orNothing(() => wasm.HubName.parse(text, HUB, false));
}

function choose(text: string, listed: string[], role: 'model' | 'projector'): string[] | undefined {
  return orNothing(() => parse(text)?.chooseFiles(listed, role, () => undefined));
}

/** A tag for each GGUF model of which the commit has any part: its name's last word if that picks it, else its path. */
function tagsIn(repo: RepoCache, listing: Listing): string[] {
  const listed = [...listing.files.keys()];
  const begun = listed.filter((path) => GGUF_END.test(path) && repo.storedBytes(listing, path) > 0);
  return begun.flatMap((path) => {
    // A projector or a draft head is no model, even in a repository of its own.
    const [firstShard] = choose(repo.repo, [path], 'model') ?? [];
    if (!firstShard) return [];
    const word = path.replace(GGUF_END, '').split(/[-./]/).at(-1) as string;
    return choose(`${repo.repo}:${word}`, listed, 'model')?.includes(path) ? word : firstShard;
  });
}

/** The names that may lead to a model in the cache. A tag comes before the plain name, which may mean the same model. */
function candidateNames(repo: RepoCache): string[] {
  const revisions = new Set([MAIN, ...repo.refNames()]);
  return [...revisions].flatMap((revision) => {
    const plain = revision === MAIN ? repo.repo : `${repo.repo}@${revision}`;
    const tags = new Set(repo.commits(revision).flatMap((commit) => tagsIn(repo, repo.listing(commit))));
    return [...[...tags].map((tag) => `${plain}:${tag}`), plain];
  });
}

/** What the cache has of a model. Names that lead to the same files give the same `place`. */
function storedPart(repo: RepoCache, name: HubName): { place: string; bytes: number; complete: boolean } | undefined {
  const whole = cachedCopy(repo, name, 'model');
  if (whole) return { place: `${whole.at(-1)?.path}`, bytes: sum(whole.map(({ size }) => size)), complete: true };
  for (const commit of repo.commits(name.revision)) {
    const listing = repo.listing(commit);
    const paths = pathsOf(repo, listing, name, 'model') ?? [];
    const bytes = sum(paths.map((path) => repo.storedBytes(listing, path)));
    if (bytes > 0) return { place: repo.pathIn(commit, paths.at(-1)), bytes, complete: false };
  }
  return undefined;
}

/** A model that several names lead to is listed under the first, which is `main`'s. */
function modelsOf(repo: RepoCache): CachedModel[] {
  const models = new Map<string, CachedModel>();
  for (const text of candidateNames(repo)) {
    const name = parse(text);
    const part = name && storedPart(repo, name);
    if (part && !models.has(part.place))
      models.set(part.place, { name: text, bytes: part.bytes, complete: part.complete });
  }
  return [...models.values()];
}

export function listHubModels(): CachedModel[] {
  return RepoCache.all().flatMap(modelsOf);
}

/** Says whether any of the model was there. Its projector goes with the repository's last model. */
export function removeHubModel(text: string, name: HubName): boolean {
  const repo = new RepoCache(name.repo);
  const meant = text === name.repo ? onlyModelOf(repo) : name;
  if (!meant) return false;
  // The same files are listed under the other name, so they stay.
  if (meant.revision !== MAIN && isCommitShared(repo, meant.revision)) return repo.removeRef(meant.revision);

  let hasRemoved = false;
  for (const commit of repo.commits(meant.revision)) {
    const listing = repo.listing(commit);
    if (removeFiles(repo, listing, pathsOf(repo, listing, meant, 'model') ?? [])) hasRemoved = true;
  }
  if (hasRemoved && modelsOf(repo).length === 0) removeRemains(repo);
  return hasRemoved;
}

/** A plain name would load one of several models, but whoever gives it may well mean another, or all. */
function onlyModelOf(repo: RepoCache): HubName | undefined {
  const names = modelsOf(repo).map(({ name }) => name);
  if (names.includes(repo.repo)) return parse(repo.repo);
  if (names.length <= 1) return names[0] ? parse(names[0]) : undefined;
  const choices = names.join(', ');
  throw new TokmillError('invalid-input', `the cache has several models of ${repo.repo}: name one of ${choices}`);
}

function isCommitShared(repo: RepoCache, revision: string): boolean {
  const commit = repo.commitOf(revision);
  return commit !== undefined && repo.refNames().some((other) => other !== revision && repo.commitOf(other) === commit);
}

/** Takes files out of a snapshot, with the blobs that nothing else uses. */
function removeFiles(repo: RepoCache, listing: Listing, paths: string[]): boolean {
  const blobs = new Set(paths.flatMap((path) => repo.blobOf(listing, path) ?? []));
  // The links go first, since `huggingface_hub` takes a repository with a dangling one for damaged.
  const outcomes = paths.map((path) => removeFile(repo.pathIn(listing.commit, path)));
  for (const commit of repo.allCommits()) {
    const other = repo.listing(commit);
    for (const path of pathsUnder(repo.pathIn(commit))) blobs.delete(repo.blobOf(other, path) ?? '');
  }
  for (const blob of blobs) outcomes.push(...[blob, blob + PARTIAL, blob + INCOMPLETE].map(removeFile));
  return outcomes.includes(true);
}

/** Removes the projectors, and then the repository's folder if it holds no other file. */
function removeRemains(repo: RepoCache): void {
  const isProjector = (path: string): boolean => choose(repo.repo, [path], 'projector') !== undefined;
  for (const commit of repo.allCommits()) {
    const listing = repo.listing(commit);
    const ggufs = [...listing.files.keys()].filter((path) => GGUF_END.test(path) && isSafePath(path));
    removeFiles(repo, listing, ggufs.filter(isProjector));
  }
  const hasFiles = repo.allCommits().some((commit) => pathsUnder(repo.pathIn(commit)).length > 0);
  if (!hasFiles && namesIn(repo.blobs).length === 0) rmSync(repo.folder, { recursive: true, force: true });
}
