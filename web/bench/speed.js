// node web/bench/speed.js MODEL.gguf [--rounds 5] [--threads 1,2] [--prompt 128] [--decode 32] [--native BINARY]
//                         [--peers NODE_MODULES [--onnx FOLDER]]
//
// The CPU back end in Chromium, in turns with the native binary on AVX2 and with its peers in the same page.
// `--peers` has @wllama/wllama and @huggingface/transformers. docs/performance.md says how to make the ONNX folder.

import { execFileSync } from 'node:child_process';
import { basename, dirname, join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { chromium } from 'playwright-core';
import { launchOptions } from '../tests/support/browser.js';
import { WEB } from '../tests/support/fixtures.js';
import { Server } from '../tests/support/server.js';

const { values: options, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    rounds: { type: 'string', default: '5' },
    threads: { type: 'string', default: '1,2' },
    prompt: { type: 'string', default: '128' },
    decode: { type: 'string', default: '32' },
    native: { type: 'string', default: join(WEB, '../target/release/tokmill') },
    peers: { type: 'string' },
    onnx: { type: 'string' },
  },
});
const path = resolve(positionals[0]);
const threadCounts = options.threads.split(',').map(Number);
const inPage = ['tokmill', options.peers && 'wllama', options.onnx && 'transformers'].filter(Boolean);

/** ONNX Runtime fixes its threads once for a page, so each count has a page. */
async function openPage(browser, server, threads) {
  const page = await browser.newPage();
  await page.goto(server.url);
  const prepare = async ({ names, ...settings }) => {
    const makers = await import('/bench/engines.js');
    globalThis.engines = {};
    for (const name of names) engines[name] = await makers[name](settings);
  };
  await page.evaluate(prepare, { names: inPage, url: `${server.url}/model/${basename(path)}`, threads });
  return page;
}

/** Each round starts with another letter, so that no engine reuses a prefix. Counting never ends by itself. */
async function promptOf({ round, tokens }) {
  let text = `${String.fromCharCode(65 + round)}:`;
  for (let number = 1; (await engines.tokmill.tokenize(text)).length < tokens; number++) text += ` ${number},`;
  return text;
}

function timeNative(threads) {
  const bench = (work) => {
    const words = `--backend cpu --threads ${threads} --runs 2 --json ${work}`.split(' ');
    const env = { ...process.env, ...(process.arch === 'x64' && { TOKMILL_SIMD: 'avx2' }) };
    return JSON.parse(execFileSync(options.native, ['bench', path, ...words], { env }));
  };
  return {
    prefill: bench(`--prefill ${options.prompt} --decode 1`).prefill_tokens_per_second,
    // In the browser, decoding follows the prompt.
    decode: bench(`--depth ${options.prompt} --prefill 1 --decode ${options.decode}`).decode_tokens_per_second,
  };
}

async function timeAll(page, threads, round) {
  const text = await page.evaluate(promptOf, { round, tokens: Number(options.prompt) });
  const rates = {};
  for (const name of inPage) {
    const time = ({ name, text, tokens }) => engines[name](text, tokens);
    rates[name] = await page.evaluate(time, { name, text, tokens: Number(options.decode) });
  }
  return { ...rates, native: timeNative(threads) };
}

function table(rounds, threads) {
  const column = (phase) => {
    const summary = (measure, digits) => {
      const sorted = rounds.map(measure).toSorted((a, b) => a - b);
      const shown = (value) => value.toFixed(digits);
      return `${shown(sorted[sorted.length >> 1])} (${shown(sorted[0])} to ${shown(sorted.at(-1))})`;
    };
    const rows = {};
    for (const name of [...inPage, 'native']) {
      const rate = (round, count = threads) => round[count][name][phase];
      rows[`${name}, tok/s`] = summary((round) => rate(round), 1);
      if (name !== 'tokmill') {
        rows[`tokmill over ${name}`] = summary((round) => round[threads].tokmill[phase] / rate(round), 2);
      }
      if (threads !== threadCounts[0]) {
        rows[`${name} over its ${threadCounts[0]}`] = summary((round) => rate(round) / rate(round, threadCounts[0]), 2);
      }
    }
    return rows;
  };
  return { prefill: column('prefill'), decode: column('decode') };
}

const server = await Server.start({
  '/dist/': join(WEB, 'dist'),
  '/bench/': join(WEB, 'bench'),
  '/model/': dirname(path),
  '/peers/': options.peers,
  '/onnx/': options.onnx,
});
Object.assign(server.headers, {
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-embedder-policy': 'require-corp',
});
const browser = await chromium.launch(launchOptions());
const pages = new Map();
for (const threads of threadCounts) pages.set(threads, await openPage(browser, server, threads));

const rounds = [];
for (let round = 0; round <= Number(options.rounds); round++) {
  const byThreads = {};
  for (const [threads, page] of pages) byThreads[threads] = await timeAll(page, threads, round);
  // The first round lets the browser optimise the engines' wasm.
  if (round > 0) rounds.push(byThreads);
}
console.log(`Chromium ${browser.version()}, median (least to most) of ${rounds.length} rounds`);
for (const threads of threadCounts) console.log(`Threads: ${threads}`, table(rounds, threads));
await browser.close();
server.close();
