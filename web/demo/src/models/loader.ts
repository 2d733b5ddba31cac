// The model that answers, and the one that is loading. The first stays in use until the second is ready.

import { load, type Model, type Progress, TokmillError, type Warning } from 'tokmill';
import { changed } from '../changes.js';
import { type Action, complain, dismiss, inform, notices } from '../notices.js';
import { keepUsedFiles, offerThreads, whenOfflineReady } from '../offline/client.js';
import { loadOptions, loadOptionsKey } from '../settings.js';
import { recall, remember } from '../storage/session.js';
import { unlessAborted } from '../waiting.js';
import { because } from '../words.js';
import { type Choice, titleOf } from './choice.js';
import { downloadsChanged } from './downloads.js';
import { noteLastModel } from './last.js';
import { showWarning } from './warnings.js';

export interface Loaded {
  readonly model: Model;
  readonly choice: Choice;
  readonly title: string;
  readonly optionsKey: string;
}

export interface Loading {
  readonly choice: Choice;
  readonly title: string;
  readonly stop: AbortController;
  progress?: Progress;
}

/** After these, a model answers no more. */
const FATAL = ['device', 'internal', 'disposed'];
/** A load that fails with one of these may only lack the memory that the old model holds. */
const CROWDED = ['out-of-memory', 'device'];

let loaded: Loaded | undefined;
let loading: Loading | undefined;
/** The model that crashed or lost its GPU. The next message loads it again. */
let lost: Choice | undefined;
/** What a model needs for pictures comes with the first one. */
let visionProgress: Progress | undefined;
let loadOver: Promise<unknown> = Promise.resolve();
let replyOver: Promise<unknown> = Promise.resolve();

export function models(): { loaded?: Loaded; loading?: Readonly<Loading>; visionProgress?: Progress } {
  return { loaded, loading, visionProgress };
}

export function canAnswer(): boolean {
  return Boolean(loaded ?? loading ?? lost);
}

/** Whether this tab crashed during a load, as it does when the browser runs out of memory. */
export function wasLoading(): boolean {
  return Boolean(recall('loading'));
}

function hasCode(thrown: unknown, codes: string[]): boolean {
  return thrown instanceof TokmillError && codes.includes(thrown.code);
}

export function loadAction(label: string, choice: Choice): Action {
  return { label, run: () => loadModel(choice) };
}

/** Says whether the model loaded. It replaces any load that is running. */
export function loadModel(choice: Choice): Promise<boolean> {
  loading?.stop.abort();
  const own: Loading = { choice, title: titleOf(choice), stop: new AbortController() };
  loading = own;
  remember('loading', own.title);
  dismiss('chat', 'load', 'network', 'model-cache', 'warning', 'downloads', 'files');
  changed();
  const outcome = bringUp(own)
    .then(adopt)
    .then(
      () => true,
      (thrown) => {
        if (loading === own) reportFailure(own, thrown);
        return false;
      },
    )
    .finally(() => finish(own));
  loadOver = outcome;
  return outcome;
}

async function bringUp(own: Loading): Promise<Loaded> {
  const { choice, title } = own;
  const { signal } = own.stop;
  const optionsKey = loadOptionsKey();
  const options = { ...loadOptions(), hubUrl: choice.hubUrl, signal };
  const onProgress = (progress: Progress): void => {
    const isOver = progress.stage !== 'download' && progress.done === progress.total;
    if (loading === own) own.progress = progress;
    else visionProgress = isOver ? undefined : progress;
    if (progress.stage !== 'download') dismiss('network');
    downloadsChanged();
    changed();
  };
  const onWarning = (warning: Warning): void => {
    // A reply's own warning is of dropped turns, which the log marks.
    if (loading === own || warning.code !== 'other') showWarning(title, warning);
  };
  await unlessAborted(signal, whenOfflineReady());
  const model = await load(choice.source, { ...options, onProgress, onWarning });
  return { model, choice, title, optionsKey };
}

function adopt(next: Loaded): void {
  const { model, choice, title } = next;
  const hadGpu = loaded?.model.backend === 'webgpu';
  void unload();
  loaded = next;
  noteLastModel(choice);
  keepUsedFiles();
  // A reload brings back only a model that is in the cache.
  if (model.backend === 'cpu' && typeof choice.source === 'string' && !notices.has('model-cache')) offerThreads();
  if (hadGpu && model.fallbackReason) {
    inform('load', `${title} is on the CPU. The GPU may have room for it now.`, loadAction('Load again', choice));
  }
}

function reportFailure({ choice, title, stop }: Loading, thrown: unknown): void {
  const old = loaded;
  const stays = old ? ` ${old.title} is still loaded.` : '';
  if (stop.signal.aborted) {
    inform('load', `Loading ${title} was cancelled.${stays}`, loadAction('Resume', choice));
  } else if (old && hasCode(thrown, CROWDED)) {
    const action = { label: `Unload ${old.title} and retry`, run: () => loadInPlaceOf(old, choice) };
    complain('load', because(`${title} does not fit beside ${old.title}`, thrown), action);
  } else {
    const action = hasCode(thrown, ['download', 'io']) ? loadAction('Try again', choice) : undefined;
    complain('load', because(`Could not load ${title}`, thrown) + stays, action);
  }
}

function finish(own: Loading): void {
  if (loading === own) {
    loading = undefined;
    remember('loading', '');
    dismiss('network');
  }
  downloadsChanged();
  changed();
}

/** If the new model fails even alone, the next message brings the old one back. */
async function loadInPlaceOf(old: Loaded, choice: Choice): Promise<void> {
  await unload();
  lost = old.choice;
  await loadModel(choice);
}

export function cancelLoad(): void {
  loading?.stop.abort();
}

/** A reply that is being written ends first. */
export async function unload(): Promise<void> {
  const old = loaded;
  loaded = undefined;
  lost = undefined;
  changed();
  await replyOver;
  old?.model.dispose();
}

/** Runs one reply. With no model, it waits for the one that is loading. */
export async function withModel(signal: AbortSignal, work: (loaded: Loaded) => Promise<void>): Promise<void> {
  if (!loaded && !loading && lost) void loadModel(lost);
  while (!loaded && loading) await unlessAborted(signal, loadOver);
  const used = loaded;
  if (!used) throw new Error('no model is loaded');
  const done = work(used);
  replyOver = done.catch(() => {});
  try {
    await done;
  } catch (thrown) {
    if (used === loaded && hasCode(thrown, FATAL)) giveUp(used);
    throw thrown;
  } finally {
    visionProgress = undefined;
    if (!loading) dismiss('network');
  }
}

function giveUp({ choice, title }: Loaded): void {
  void unload();
  lost = choice;
  complain('load', `${title} has stopped working. Your chat is safe.`, loadAction('Load again', choice));
}

// A page that is reloaded or closed has not crashed.
addEventListener('pagehide', () => remember('loading', ''));
