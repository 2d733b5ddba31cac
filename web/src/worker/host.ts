// What a language model's worker does for each call. It holds one model, and one session that replies take turns on.

import { TokmillError } from '../errors.js';
import type { ChatMethods, Description, Finding, Step } from '../protocol.js';
import type { Needs } from '../types.js';
import type * as core from './core/chat_cpu.js';
import { loadGrammar } from './grammar.js';
import { findAll, obtain, type Parts, settle } from './loading.js';
import { Placer } from './placer.js';
import { readSaved, writeSaved } from './saved.js';
import { type Caller, type Handlers, report, Turns } from './serve.js';
import { Vision } from './vision.js';

type Handler = Handlers<ChatMethods>;

/** Codes that say nothing of whether a model would run. */
const UNREACHABLE = ['download', 'io', 'not-found', 'invalid-input', undefined];

const turns = new Turns();
let model: core.Model;
let session: core.Session;
let vision: Vision;

async function examine(placer: Placer<'chat'>, { files, draft }: Parts): Promise<Finding> {
  const folder = await files.peek();
  const draftFolder = await draft?.peek();
  const downloadBytes = files.downloadBytes + (draft?.downloadBytes ?? 0);
  /** Set while the last back end has accepted the headers, whether or not it has room. */
  let needs: Needs | undefined;
  try {
    const { result, placed } = await placer.examine(async (wasm, options) => {
      needs = undefined;
      const { needs: measured, failure } = JSON.parse(await wasm.check(folder, draftFolder, options));
      needs = { downloadBytes, ...measured };
      if (failure) throw new TokmillError(failure.code, failure.message);
      return needs as Needs;
    });
    return { needs: result, placed };
  } catch (thrown) {
    if (!needs) throw thrown;
    const { code, message } = thrown as TokmillError;
    return { needs, failure: { code, message } };
  }
}

const check: Handler['check'] = async (loading) => {
  const placer = await Placer.open('chat', loading);
  const newest = await findAll(loading);
  try {
    return (await settle(newest, (parts) => examine(placer, parts))).finding;
  } catch (thrown) {
    const { code, message } = thrown as TokmillError;
    if (UNREACHABLE.includes(code)) throw thrown;
    return { failure: { code, message } };
  }
};

const load: Handler['load'] = async (loading) => {
  const placer = await Placer.open('chat', loading);
  const { folder, draft } = await obtain(await findAll(loading), (parts) => examine(placer, parts));
  const { result, placed, threads } = await placer.load((wasm, options) =>
    wasm.Model.load(folder, draft, options, report),
  );
  model = result;
  session = await model.session(loadGrammar);
  const description: Description = { ...JSON.parse(model.describe()), ...placed, threads };
  const places = folder.files.map(({ place }) => place);
  vision = new Vision(model, {
    loading,
    name: folder.name,
    places,
    commit: folder.commit,
    backend: description.backend,
  });
  return description;
};

const loadVision: Handler['loadVision'] = (_, caller) => vision.load(caller);

const tokenize: Handler['tokenize'] = async ({ text, addSpecial }) => Array.from(model.tokenize(text, addSpecial));

/** After each step of a reply, it reports any progress in the prompt, calls `onStep`, and lets the worker hear of an abort. */
function stepper(caller: Caller, onStep: (json: string) => void = () => {}): core.OnStep {
  let reported = -1;
  return (json, promptRead, promptTotal) => {
    // Each choice of a request reads the same prompt again.
    if (promptRead > reported) caller.reportPrompt(promptRead, promptTotal);
    reported = Math.max(reported, promptRead);
    onStep(json);
    return caller.pause();
  };
}

const generate: Handler['generate'] = async ({ prompt, options, images }, caller) => {
  const seen = await vision.see(images, caller);
  await turns.take(caller, () => {
    const start = performance.now();
    let firstToken: number | undefined;
    const onStep = stepper(caller, (json) => {
      const step: Step = JSON.parse(json);
      const now = performance.now();
      if (step.usage.generated > 0) firstToken ??= now;
      const usage = { ...step.usage, prefillMs: (firstToken ?? now) - start, decodeMs: now - (firstToken ?? now) };
      if (step.event || step.finishReason) caller.emit({ ...step, usage });
    });
    return vision.showing(seen, () => session.generate(prompt, seen, options, onStep));
  });
};

const complete: Handler['complete'] = async ({ request, images }, caller) => {
  const seen = await vision.see(images, caller);
  const onStep = stepper(caller, (json) => {
    for (const object of JSON.parse(json) as unknown[]) caller.emit(object);
  });
  await turns.take(caller, () => vision.showing(seen, () => session.complete(request, seen, onStep)));
};

const save: Handler['save'] = async ({ name, history, options, images }, caller) => {
  const seen = await vision.withFiles(await vision.see(images, caller));
  const write = (): Promise<void> =>
    writeSaved(name, caller.pause, (write) => session.save(history, seen, options, stepper(caller), write));
  await turns.take(caller, () => vision.showing(seen, write));
};

const restore: Handler['restore'] = async (name, caller) => {
  const files: Uint8Array<ArrayBuffer>[] = [];
  const json = await turns.take(caller, () => readSaved(name, (file) => session.restore(file, files)));
  return JSON.parse(json, (key, value) =>
    key === 'images' ? files.splice(0, value).map((file) => new Blob([file])) : value,
  );
};

export const handlers: Handler = { check, load, loadVision, tokenize, generate, complete, save, restore };
