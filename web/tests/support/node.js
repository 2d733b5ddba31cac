// The package as Node.js imports it, with caches of each test's own.

import { join } from 'node:path';
import { test } from 'node:test';
import { load, TokmillError } from 'tokmill';
import { MODELS, scratch } from './fixtures.js';
import { Server, STALL_NOTICE } from './server.js';

export const SMALL = { context: 256, threads: 1 };

/** `hub` is a mock hub that `HF_ENDPOINT` names, and `home` a folder that holds every cache. */
export function nodeTest(name, body) {
  test(name, { timeout: 600_000 }, async (t) => {
    const home = scratch(t);
    const hub = await Server.start({ '/models/': MODELS });
    t.after(() => hub.close());
    for (const variable of Object.keys(process.env))
      if (/^(HF|HUGGINGFACE)_/.test(variable)) delete process.env[variable];
    Object.assign(process.env, {
      HF_ENDPOINT: hub.url,
      HF_HOME: home,
      TOKMILL_CACHE: join(home, 'cache'),
      TOKMILL_STATE: join(home, 'state'),
    });
    await body({ t, home, hub });
  });
}

/** Loads a model, and gives the start of what it makes of the story's first words. */
export async function recite(source, options) {
  const model = await load(source, { ...SMALL, ...options });
  return model
    .complete('The keeper climbs', { maxTokens: 12 })
    .text()
    .finally(() => model.dispose());
}

/** An `onWarning` that adds to `warnings`. */
export function collectInto(warnings) {
  return ({ code, message }) => STALL_NOTICE.test(message) || warnings.push(`${code}: ${message}`);
}

/** What a promise rejects with, as text. */
export function failure(promise) {
  return promise.then(
    () => 'no failure',
    (error) => (error instanceof TokmillError ? `${error.code}: ${error.message}` : String(error)),
  );
}
