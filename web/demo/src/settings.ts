// Settings are stored as the text that the user typed, and are checked when they are used.

import type { GenerateOptions, LoadOptions } from 'tokmill';
import { newId, type Setting } from './storage/items.js';
import { all, write } from './storage/store.js';

const DEFAULTS = {
  system: '',
  temperature: '',
  topK: '',
  topP: '',
  minP: '',
  repetitionPenalty: '',
  maxTokens: '',
  seed: '',
  name: '',
  backend: 'auto',
  quantize: 'q8_0',
  context: '',
  threads: '',
  /** The name of the model that was loaded last, unless it came from files. */
  lastModel: '',
  /** The title of the model that was loaded last, if it came from files. */
  lastFiles: '',
};

export type SettingName = keyof typeof DEFAULTS;

interface Range {
  readonly label: string;
  readonly least: number;
  readonly most: number;
  readonly isWhole?: boolean;
}

const RANGES: Partial<Record<SettingName, Range>> = {
  temperature: { label: 'Temperature', least: 0, most: 10 },
  topK: { label: 'Top-k', least: 0, most: 1e6, isWhole: true },
  topP: { label: 'Top-p', least: 0, most: 1 },
  minP: { label: 'Min-p', least: 0, most: 1 },
  repetitionPenalty: { label: 'Repetition penalty', least: 0.1, most: 10 },
  maxTokens: { label: 'Longest reply', least: 1, most: 1e7, isWhole: true },
  seed: { label: 'Seed', least: 0, most: 2 ** 32 - 1, isWhole: true },
  context: { label: 'Context', least: 16, most: 1e7, isWhole: true },
  threads: { label: 'Threads', least: 1, most: 64, isWhole: true },
};

/** At a model's own limit, one picture can take a CPU minutes. */
const MAX_IMAGE_TOKENS = 320;

function stored(name: SettingName): Setting | undefined {
  return all('setting').findLast((setting) => setting.name === name);
}

export function setting(name: SettingName): string {
  return stored(name)?.value ?? DEFAULTS[name];
}

export function setSetting(name: SettingName, value: string): void {
  if (value === setting(name)) return;
  write([{ kind: 'setting', id: stored(name)?.id ?? newId(), at: Date.now(), name, value }]);
}

function parse(name: SettingName): number | undefined {
  const text = setting(name).trim();
  if (text === '') return undefined;
  // A phone's keypad may have only a decimal comma. In a whole number it would be a guess at what was meant.
  if (RANGES[name]?.isWhole) return /^\d+$/.test(text) ? Number(text) : Number.NaN;
  return Number(text.replace(',', '.'));
}

/** Why a setting cannot be used, if it cannot. */
export function problemWith(name: SettingName): string | undefined {
  const range = RANGES[name];
  if (!range) return undefined;
  const value = parse(name);
  if (value === undefined || (value >= range.least && value <= range.most)) return undefined;
  return `${range.label} must be a ${range.isWhole ? 'whole ' : ''}number from ${range.least} to ${range.most}, or empty`;
}

function numberOf(name: SettingName): number | undefined {
  const problem = problemWith(name);
  if (problem) throw new RangeError(problem);
  return parse(name);
}

/** It throws if a setting is out of its range. */
export function samplingOptions(): GenerateOptions {
  const names = ['temperature', 'topK', 'topP', 'minP', 'repetitionPenalty', 'maxTokens', 'seed'] as const;
  return Object.fromEntries(names.map((name) => [name, numberOf(name)]));
}

/** It throws if a setting is out of its range. */
export function loadOptions(): LoadOptions {
  return {
    backend: setting('backend') as LoadOptions['backend'],
    quantize: (setting('quantize') || undefined) as LoadOptions['quantize'],
    context: numberOf('context'),
    threads: numberOf('threads'),
    maxImageTokens: MAX_IMAGE_TOKENS,
  };
}

/** A text that changes whenever `loadOptions` does. */
export function loadOptionsKey(): string {
  return JSON.stringify((['backend', 'quantize', 'context', 'threads'] as const).map(setting));
}
