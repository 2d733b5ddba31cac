// The models that the page suggests, and whether each will run here.

import { check, TokmillError } from 'tokmill';
import { changed, onChange } from '../changes.js';
import { replying } from '../chat/replying.js';
import { whenOfflineReady } from '../offline/client.js';
import { loadOptions, problemWith, setting } from '../settings.js';
import { recall, remember } from '../storage/session.js';
import { because, size } from '../words.js';
import { HUB_URL } from './choice.js';
import { findDownload } from './downloads.js';
import { models } from './loader.js';

export interface Suggestion {
  readonly name: string;
  readonly title: string;
  readonly about: string;
  /** The download. */
  readonly bytes: number;
}

export const FIRST_CHOICE: Suggestion = {
  name: 'HuggingFaceTB/SmolLM2-360M-Instruct',
  title: 'SmolLM2 360M',
  about: 'A good start',
  bytes: 726e6,
};

export const CATALOG: readonly Suggestion[] = [
  { name: 'HuggingFaceTB/SmolLM2-135M-Instruct', title: 'SmolLM2 135M', about: 'The fastest', bytes: 271e6 },
  FIRST_CHOICE,
  { name: 'ibm-granite/granite-4.0-350m', title: 'Granite 4.0 350M', about: 'Many languages', bytes: 712e6 },
  { name: 'HuggingFaceTB/SmolVLM-256M-Instruct', title: 'SmolVLM 256M', about: 'Sees pictures', bytes: 517e6 },
  { name: 'HuggingFaceTB/SmolLM2-1.7B-Instruct', title: 'SmolLM2 1.7B', about: 'The largest', bytes: 3425e6 },
];

export interface Finding {
  /** It is missing if that is not known. */
  readonly runs?: boolean;
  readonly text: string;
}

const findings = new Map<string, Finding>();
let isWanted = false;
let running: { key: string; stop: AbortController } | undefined;

function keyOf({ name }: Suggestion): string {
  return `check ${name} ${HUB_URL} ${setting('backend')} ${setting('quantize')} ${setting('context')}`;
}

function known(suggestion: Suggestion): Finding | undefined {
  const key = keyOf(suggestion);
  const remembered = recall(key);
  return findings.get(key) ?? (remembered ? JSON.parse(remembered) : undefined);
}

export function findingFor(suggestion: Suggestion): Finding {
  if (!navigator.onLine) {
    const isHere = findDownload(suggestion.name)?.isComplete;
    return { text: isHere ? 'Downloaded, so it loads offline' : 'Needs a connection' };
  }
  return known(suggestion) ?? { text: running?.key === keyOf(suggestion) ? 'Checking…' : 'Not checked yet' };
}

export function hasUnchecked(): boolean {
  return navigator.onLine && !running && CATALOG.some((suggestion) => known(suggestion)?.runs === undefined);
}

/** A check fetches a model's tokenizer and headers, which are a few megabytes. So none runs until the user shows interest. */
export function wantChecks(isWantedNow: boolean): void {
  isWanted = isWantedNow;
  changed();
}

/** Also asks again about the models that could not be reached. */
export function checkAgain(): void {
  for (const [key, { runs }] of findings) if (runs === undefined) findings.delete(key);
  wantChecks(true);
}

async function examine({ name }: Suggestion, signal: AbortSignal): Promise<Finding> {
  await whenOfflineReady();
  const verdict = await check(name, { ...loadOptions(), hubUrl: HUB_URL, signal, onWarning: () => {} });
  if (!verdict.runs) return { runs: false, text: because('Will not run here', verdict.error) };
  const where = verdict.backend === 'cpu' ? 'the CPU' : 'WebGPU';
  return { runs: true, text: `Runs here on ${where}, in ${size(verdict.needs.weightBytes)}` };
}

async function checkOne(suggestion: Suggestion): Promise<void> {
  const key = keyOf(suggestion);
  const stop = new AbortController();
  running = { key, stop };
  changed();
  try {
    const finding = await examine(suggestion, stop.signal);
    findings.set(key, finding);
    // A refusal may be for memory that is free a moment later, so it does not outlast a reload.
    if (finding.runs) remember(key, JSON.stringify(finding));
  } catch (thrown) {
    if (!stop.signal.aborted) noteFailure(suggestion, thrown);
  }
  running = undefined;
  changed();
}

function noteFailure(suggestion: Suggestion, thrown: unknown): void {
  const code = thrown instanceof TokmillError ? thrown.code : undefined;
  if (code === 'download') {
    // The other models would fail in the same way.
    for (const other of CATALOG) if (!known(other)) findings.set(keyOf(other), { text: 'The hub cannot be reached' });
  } else {
    findings.set(keyOf(suggestion), {
      text: code === 'not-found' ? 'Not on this hub' : because('Not checked', thrown),
    });
  }
}

// One check runs at a time, and gives way to a load or a reply.
onChange(() => {
  const hasBadOption = problemWith('context') ?? problemWith('threads');
  const mayRun = isWanted && navigator.onLine && !models().loading && !replying() && !hasBadOption;
  const isStale = running && !CATALOG.some((suggestion) => keyOf(suggestion) === running?.key);
  if (!mayRun || isStale) return running?.stop.abort();
  const next = running ? undefined : CATALOG.find((suggestion) => !known(suggestion));
  if (next) void checkOne(next);
});
addEventListener('online', () => (isWanted ? checkAgain() : changed()));
addEventListener('offline', changed);
