// What the worker does for each call. It holds one model, and one session that replies take turns on.

import { TokmillError } from '../errors.js';
import type { Description, Finding, Loading, Method, Methods, Step } from '../protocol.js';
import type { Progress } from '../types.js';
import * as core from './core/core.js';
import { type Files, find } from './files.js';
import { loadGrammar } from './grammar.js';
import { withKernelCache } from './kernels.js';
import { readSaved, writeSaved } from './saved.js';

export interface Caller<Event> {
  emit(event: Event): void;
  /** Lets the worker read its messages, and says whether the call is still wanted. */
  pause(): Promise<boolean>;
}

export type Handler<M extends Method> = (
  input: Methods[M]['input'],
  caller: Caller<Methods[M]['event']>,
) => Promise<Methods[M]['output']>;

const PROGRESS_MS = 50;
/** Codes that say nothing of whether a model would run. */
const UNREACHABLE = ['download', 'io', 'not-found', 'invalid-input', undefined];

let model: core.Model;
let session: core.Session;
let lastReply: Promise<unknown> = Promise.resolve();

/** The files of a load. */
interface Parts {
  files: Files;
  draft: Files | undefined;
}

async function findAll({ model, draftModel, access, options }: Loading): Promise<Parts> {
  core.validate(options);
  return { files: await find(model, access), draft: draftModel && (await find(draftModel, access, true)) };
}

function needsCheck({ files, draft }: Parts): boolean {
  return files.needsCheck || draft?.needsCheck === true;
}

/** The cached copies that stand in for new files which will not run, if there are any. */
function fallBack({ files, draft }: Parts, why: unknown): Parts | undefined {
  const earlierFiles = files.fallBack(why);
  const earlierDraft = draft?.fallBack(why);
  return (earlierFiles ?? earlierDraft) && { files: earlierFiles ?? files, draft: earlierDraft ?? draft };
}

async function examine({ files, draft }: Parts, options: string): Promise<Finding> {
  const finding = JSON.parse(await core.check(await files.peek(), await draft?.peek(), options));
  return { ...finding, needs: { downloadBytes: files.downloadBytes + (draft?.downloadBytes ?? 0), ...finding.needs } };
}

/** The parts that a load would take, which are the newest unless those will not run, and what their headers show. */
async function settle(newest: Parts, options: string): Promise<{ parts: Parts; finding: Finding }> {
  let earlier: Parts | undefined;
  try {
    const finding = await examine(newest, options);
    earlier = 'failure' in finding ? fallBack(newest, finding.failure.message) : undefined;
    if (!earlier) return { parts: newest, finding };
  } catch (thrown) {
    earlier = fallBack(newest, thrown);
    if (!earlier) throw thrown;
  }
  return { parts: earlier, finding: await examine(earlier, options) };
}

const check: Handler<'check'> = async (loading) => {
  const newest = await findAll(loading);
  try {
    return (await settle(newest, loading.options)).finding;
  } catch (thrown) {
    const { code, message } = thrown as TokmillError;
    if (UNREACHABLE.includes(code)) throw thrown;
    return { failure: { code, message } };
  }
};

/** Nothing is downloaded, and no cached copy is replaced, for a model that will not run. */
async function findRunnable(loading: Loading): Promise<Parts> {
  const newest = await findAll(loading);
  if (!needsCheck(newest)) return newest;
  const { parts, finding } = await settle(newest, loading.options);
  if ('failure' in finding) throw new TokmillError(finding.failure.code, finding.failure.message);
  return parts;
}

const load: Handler<'load'> = async (loading, caller) => {
  const { files, draft } = await findRunnable(loading);
  let last = { stage: '', time: 0 };
  const report = (stage: Progress['stage'], done: number, total: number): void => {
    if (stage === last.stage && done !== total && performance.now() < last.time + PROGRESS_MS) return;
    last = { stage, time: performance.now() };
    caller.emit({ stage, done, total });
  };
  const onDownload = (done: number, total: number): void => report('download', done, total);
  const folder = await files.obtain(onDownload);
  const draftFolder = await draft?.obtain(onDownload);
  const open = (): Promise<core.Model> => core.Model.load(folder, draftFolder, loading.options, report);
  model = await (loading.access.cache ? withKernelCache(open) : open());
  session = await model.session(loadGrammar);
  return JSON.parse(model.describe()) as Description;
};

const tokenize: Handler<'tokenize'> = async ({ text, addSpecial }) => Array.from(model.tokenize(text, addSpecial));

/** Runs a reply after those before it, unless it is no longer wanted by then. */
async function inTurn(caller: Caller<never>, run: () => Promise<void>): Promise<undefined> {
  const reply = lastReply.then(async () => (await caller.pause()) && run());
  lastReply = reply.catch(() => {});
  await reply;
}

const generate: Handler<'generate'> = ({ prompt, options }, caller) =>
  inTurn(caller, () => {
    const start = performance.now();
    let firstToken: number | undefined;
    return session.generate(prompt, options, (json) => {
      const [step, now] = [JSON.parse(json) as Step, performance.now()];
      if (step.usage.generated > 0) firstToken ??= now;
      const usage = { ...step.usage, prefillMs: (firstToken ?? now) - start, decodeMs: now - (firstToken ?? now) };
      if (step.event || step.finishReason) caller.emit({ ...step, usage });
      return caller.pause();
    });
  });

const complete: Handler<'complete'> = (request, caller) =>
  inTurn(caller, () =>
    session.complete(request, (json) => {
      for (const object of JSON.parse(json) as unknown[]) caller.emit(object);
      return caller.pause();
    }),
  );

const save: Handler<'save'> = ({ name, history, options }, caller) =>
  inTurn(caller, () => writeSaved(name, caller.pause, (write) => session.save(history, options, caller.pause, write)));

const restore: Handler<'restore'> = async (name, caller) => {
  let messages = 'null';
  await inTurn(caller, async () => {
    messages = await readSaved(name, (file) => session.restore(file));
  });
  return JSON.parse(messages);
};

export const handlers: { [M in Method]: Handler<M> } = { check, load, tokenize, generate, complete, save, restore };
