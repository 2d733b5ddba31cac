// What the page has to tell the user. A topic has one notice at most, so a new outcome replaces a stale one.

import { changed } from './changes.js';

export type Topic =
  | 'chat'
  | 'obstacle'
  | 'files'
  | 'load'
  | 'network'
  | 'model-cache'
  | 'warning'
  | 'downloads'
  | 'reading'
  | 'saving'
  | 'unreadable'
  | 'threads'
  | 'update';

export interface Action {
  readonly label: string;
  run(): unknown;
}

export interface Notice {
  readonly tone: 'error' | 'info';
  readonly text: string;
  readonly action?: Action;
}

const byTopic = new Map<Topic, Notice>();

/** From the oldest to the newest. */
export const notices: ReadonlyMap<Topic, Notice> = byTopic;

function post(topic: Topic, notice: Notice): void {
  byTopic.delete(topic);
  byTopic.set(topic, notice);
  changed();
}

export function inform(topic: Topic, text: string, action?: Action): void {
  post(topic, { tone: 'info', text, action });
}

export function complain(topic: Topic, text: string, action?: Action): void {
  post(topic, { tone: 'error', text, action });
}

export function dismiss(...topics: Topic[]): void {
  for (const topic of topics) if (byTopic.delete(topic)) changed();
}
