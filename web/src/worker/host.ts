// What the worker does for each call. It holds one model, and one session that replies take turns on.

import { TokmillError } from '../errors.js';
import type { Description, Finding, Loading, Method, Methods, Step } from '../protocol.js';
import type { Progress } from '../types.js';
import * as core from './core/core.js';
import { type Files, find } from './files.js';
import { loadGrammar } from './grammar.js';
import { withKernelCache } from './kernels.js';

export interface Caller<Event> {
  emit(event: Event): void;
  /** Lets the worker read its messages, and says whether the call is still wanted. */
  pause(): Promise<boolean>;
}

export type Handler<M extends Method> = (
  input: Methods[M]['input'],
  caller: Caller<Methods[M]['event']>,
) => Promise<Methods[M]['output']>;

/** A larger download waits until the header has shown that the model will run. */
const UNCHECKED_BYTES = 64 << 20;
const PROGRESS_MS = 50;
/** Codes that say nothing of whether a model would run. */
const UNREACHABLE = ['download', 'io', 'not-found', 'invalid-input', undefined];

let model: core.Model;
let session: core.Session;
let lastReply: Promise<unknown> = Promise.resolve();

async function findAll({ model, draftModel, access, options }: Loading): Promise<[Files, Files | undefined]> {
  core.validate(options);
  return [await find(model, access), draftModel && (await find(draftModel, access))];
}

async function examine(files: Files, draft: Files | undefined, options: string): Promise<Finding> {
  const finding = JSON.parse(await core.check(await files.peek(), await draft?.peek(), options));
  return { ...finding, needs: { downloadBytes: files.downloadBytes + (draft?.downloadBytes ?? 0), ...finding.needs } };
}

const check: Handler<'check'> = async (loading) => {
  const [files, draft] = await findAll(loading);
  return examine(files, draft, loading.options).catch((thrown: TokmillError) => {
    if (UNREACHABLE.includes(thrown.code)) throw thrown;
    return { failure: { code: thrown.code, message: thrown.message } };
  });
};

const load: Handler<'load'> = async (loading, caller) => {
  const [files, draft] = await findAll(loading);
  if (files.downloadBytes > UNCHECKED_BYTES) {
    const finding = await examine(files, draft, loading.options);
    if ('failure' in finding) throw new TokmillError(finding.failure.code, finding.failure.message);
  }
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

export const handlers: { [M in Method]: Handler<M> } = { check, load, tokenize, generate, complete };
