// node web/bench/speed.js MODEL.gguf [PAIRS]
//
// One thread of the CPU: the package against wllama in one browser, and against the native binary, in turns.
// It needs `npm install --no-save @wllama/wllama` in web/, and `cargo build --release`.

import { execFileSync } from 'node:child_process';
import { basename, dirname, join, resolve } from 'node:path';
import { chromium } from 'playwright-core';
import { launchOptions } from '../tests/support/browser.js';
import { WEB } from '../tests/support/fixtures.js';
import { Server } from '../tests/support/server.js';

const [path, pairs] = [resolve(process.argv[2]), Number(process.argv[3] ?? 5)];
const [PROMPT, DECODE] = [128, 32];

async function prepare([url, promptTokens, decodeTokens]) {
  const [{ load }, { Wllama }] = [await import('/dist/index.js'), await import('/wllama/index.js')];
  const ours = await load(url, { backend: 'cpu', context: 512, cache: false });
  const theirs = new Wllama({ default: '/wllama/wasm/wllama.wasm' }, { suppressNativeLog: true });
  theirs.setCompat(null);
  await theirs.loadModel([await (await fetch(url)).blob()], { n_threads: 1, n_gpu_layers: 0, n_ctx: 512 });
  // Each round starts with another word, so that neither engine reuses a prefix. Counting never ends by itself.
  const promptOf = async (round) => {
    let text = `${String.fromCharCode(65 + round)}:`;
    for (let number = 1; (await ours.tokenize(text)).length < promptTokens; number++) text += ` ${number},`;
    return text;
  };
  globalThis.engines = {
    async tokmill(round) {
      const reply = ours.complete(await promptOf(round), { temperature: 0, maxTokens: decodeTokens + 1 });
      await reply.text();
      const { prompt, cached, generated, prefillMs, decodeMs } = reply.usage;
      return [(1000 * (prompt - cached)) / prefillMs, (1000 * (generated - 1)) / decodeMs];
    },
    async wllama(round) {
      const { timings } = await theirs.createCompletion({
        prompt: await promptOf(round),
        temperature: 0,
        max_tokens: decodeTokens + 1,
      });
      return [timings.prompt_per_second, timings.predicted_per_second];
    },
  };
}

function native() {
  const bench = (options) => {
    const words = `--backend cpu --threads 1 --runs 2 --json ${options}`.split(' ');
    return JSON.parse(execFileSync(join(WEB, '../target/release/tokmill'), ['bench', path, ...words]));
  };
  // In the browser, decoding follows the prompt.
  return [
    bench(`--prefill ${PROMPT} --decode 1`).prefill_tokens_per_second,
    bench(`--depth ${PROMPT} --prefill 1 --decode ${DECODE}`).decode_tokens_per_second,
  ];
}

function summary(values, digits) {
  const sorted = values.toSorted((a, b) => a - b).map((value) => value.toFixed(digits));
  return `${sorted[sorted.length >> 1]} (${sorted[0]} to ${sorted.at(-1)})`;
}

const server = await Server.start({
  '/dist/': join(WEB, 'dist'),
  '/wllama/': join(WEB, 'node_modules/@wllama/wllama/esm'),
  '/model/': dirname(path),
});
const browser = await chromium.launch(launchOptions());
const page = await browser.newPage();
await page.goto(server.url);
await page.evaluate(prepare, [`${server.url}/model/${basename(path)}`, PROMPT, DECODE]);

const rounds = [];
// The first round lets the browser optimise both engines' wasm.
for (let round = 0; round <= pairs; round++) {
  const time = (engine) => page.evaluate(([engine, round]) => engines[engine](round), [engine, round]);
  rounds.push({ wllama: await time('wllama'), tokmill: await time('tokmill'), native: native() });
}
const warm = rounds.slice(1);
const column = (phase) => {
  const of = (measure, digits) => summary(warm.map(measure), digits);
  const rates = ['tokmill', 'wllama', 'native'].map((engine) => [
    `${engine}, tok/s`,
    of((round) => round[engine][phase], 1),
  ]);
  const ratios = ['wllama', 'native'].map((other) => [
    `over ${other}`,
    of((round) => round.tokmill[phase] / round[other][phase], 2),
  ]);
  return Object.fromEntries([...rates, ...ratios]);
};
console.log(`Chromium ${browser.version()}, median (least to most) of ${pairs} rounds`);
console.table({ prefill: column(0), decode: column(1) });
await browser.close();
server.close();
