// The stored format, which docs/chat-page.md describes. Every later release must read what this one writes.

export const VERSION = 1;

interface Base {
  readonly id: string;
  /** In milliseconds since 1970. It gives the order of a chat. */
  readonly at: number;
}

interface InChat extends Base {
  readonly chat: string;
}

/** What the user writes: a text, and the ids of its pictures. */
export interface Content {
  readonly text: string;
  readonly pictures: readonly string[];
}

export interface Question extends InChat, Content {
  readonly kind: 'question';
}

/** Each tab has drafts of its own, so that none overwrites another's. */
export interface Draft extends InChat, Content {
  readonly kind: 'draft';
  readonly tab: string;
}

/** It is apart from its message, so that typing does not write the file again. */
export interface Picture extends InChat {
  readonly kind: 'picture';
  readonly name: string;
  readonly file: Blob;
}

const STATES = ['writing', 'done', 'stopped', 'cut-off', 'failed'] as const;

export interface Answer extends InChat {
  readonly kind: 'answer';
  readonly question: string;
  /** The only tab that changes it. */
  readonly tab: string;
  readonly state: (typeof STATES)[number];
  readonly text: string;
  readonly reasoning: string;
  readonly model: string;
  readonly context: number;
  /** The oldest question that the model read, if earlier ones did not fit. */
  readonly readFrom?: string;
  /** What else the model was not given, in words. */
  readonly caveat?: string;
  readonly error?: string;
  /** In tokens a second. */
  readonly promptRate?: number;
  readonly replyRate?: number;
}

export interface Setting extends Base {
  readonly kind: 'setting';
  readonly name: string;
  readonly value: string;
}

export type Item = Question | Draft | Picture | Answer | Setting;
export type Kind = Item['kind'];
export type ItemOf<K extends Kind> = Extract<Item, { kind: K }>;

type Test = (value: unknown) => boolean;

const isText: Test = (value) => typeof value === 'string';
const isTexts: Test = (value) => Array.isArray(value) && value.every(isText);
const isNumber: Test = Number.isFinite;

function optional(test: Test): Test {
  return (value) => value === undefined || test(value);
}

const BASE = { id: isText, at: isNumber };

const FIELDS: { [K in Kind]: Record<Exclude<keyof ItemOf<K>, 'kind'>, Test> } = {
  question: { ...BASE, chat: isText, text: isText, pictures: isTexts },
  draft: { ...BASE, chat: isText, text: isText, pictures: isTexts, tab: isText },
  picture: { ...BASE, chat: isText, name: isText, file: (value) => value instanceof Blob },
  answer: {
    ...BASE,
    chat: isText,
    question: isText,
    tab: isText,
    state: (value) => STATES.some((state) => state === value),
    text: isText,
    reasoning: isText,
    model: isText,
    context: isNumber,
    readFrom: optional(isText),
    caveat: optional(isText),
    error: optional(isText),
    promptRate: optional(isNumber),
    replyRate: optional(isNumber),
  },
  setting: { ...BASE, name: isText, value: isText },
};

export function toRecord(item: Item): object {
  return { ...item, version: VERSION };
}

/** A record that is damaged, or of a later version, is no item. */
export function isItem(record: unknown): record is Item {
  const fields = (record ?? {}) as Record<string, unknown>;
  if (fields.version !== VERSION || !Object.hasOwn(FIELDS, String(fields.kind))) return false;
  return Object.entries(FIELDS[fields.kind as Kind]).every(([name, test]) => test(fields[name]));
}

/** `randomUUID` would need https. */
export function newId(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, '0')).join('');
}
