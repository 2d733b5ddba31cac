// The tarball in a new app, built by each bundler as docs/bundlers.md says.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { promisify } from 'node:util';
import * as esbuild from 'esbuild';
import * as vite from 'vite';
import webpack from 'webpack';
import { browserTest, ISOLATION } from './support/browser.js';
import { WEB } from './support/fixtures.js';
import { installPackage } from './support/package.js';
import { visionCase } from './support/vision.js';

const OPTIONS = { backend: 'cpu', threads: 2, context: 256 };
const REGEX = '[a-z ]{12}';

const root = mkdtempSync(join(tmpdir(), 'tokmill-'));
after(() => rmSync(root, { recursive: true, force: true }));
installPackage(root);
cpSync(join(WEB, 'tests/app'), root, { recursive: true });
for (const name of ['ai', '@ai-sdk']) symlinkSync(join(WEB, 'node_modules', name), join(root, 'node_modules', name));
const installed = join(root, 'node_modules/tokmill/dist');

const pageWith = (script) => `<!doctype html><script type="module" src="${script}"></script>`;
const chatter = (host) => `${host.url}/models/qwen3/model.gguf`;
const embedder = (host) => `${host.url}/fixtures/encoders/bert/hf/`;

let unbundled;

/** What the package gives with no bundler. The first call must come before the page has left for an app. */
async function expected({ run, host }) {
  const compute = async ([chatter, embedder, regex]) => ({
    text: await (await load(chatter)).chat().stream('Hi', { regex }).text(),
    vector: [...(await (await loadEmbedder(embedder)).embed('Hi')).vector],
  });
  unbundled ??= await run(compute, [chatter(host), embedder(host), REGEX]);
  return unbundled;
}

/** Threads are workers that a worker starts. The grammar and the encoders come on demand. */
async function assertAppWorks(setting, url) {
  const { run, page, context, host } = setting;
  const { text, vector } = await expected(setting);
  const origins = new Set();
  await page.goto('about:blank');
  context.on('request', (request) => origins.add(new URL(request.url()).origin));
  await page.goto(url);
  await page.waitForFunction(() => globalThis.answer);
  const call = (name, ...list) => run(([name, list]) => globalThis[name](...list), [name, list]);

  assert.deepEqual(await call('answer', chatter(host), OPTIONS, 'Hi', { regex: REGEX }), { text, threads: 2 });
  const embedded = await call('embed', embedder(host), { ...OPTIONS, context: undefined }, 'Hi');
  assert.deepEqual(embedded, { vector, threads: 2 });
  assert.deepEqual(origins, new Set([new URL(url).origin, host.url]));
}

async function assertAppSees({ run, host }) {
  const seer = visionCase('smolvlm');
  const folder = `${host.url}/fixtures/vision/smolvlm`;
  const pictures = seer.images.map((file) => `${folder}/${file}`);
  const greedily = { maxTokens: seer.tokens.length, temperature: 0 };
  const parameters = [`${folder}/hf/`, OPTIONS, seer.prompt, greedily, pictures];
  assert.equal((await run((parameters) => answer(...parameters), parameters)).text, seer.text);
}

/** This covers the modules that the test's browser does not choose. */
function assertHasEveryModule(output) {
  const modulesIn = (folder) => readdirSync(folder, { recursive: true }).filter((file) => file.endsWith('.wasm'));
  const emitted = modulesIn(output).map((file) => readFileSync(join(output, file)));
  for (const file of modulesIn(installed)) {
    const module = readFileSync(join(installed, file));
    assert.ok(
      emitted.some((other) => other.equals(module)),
      file,
    );
  }
}

/** Serves a bundler's output on an isolated page, below the origin's root, and gives the page's address. */
function serve(app, output) {
  writeFileSync(join(output, 'index.html'), pageWith('main.js'));
  app.folders['/site/'] = output;
  Object.assign(app.headers, ISOLATION);
  return `${app.url}/site/index.html`;
}

test('the package and its provider are typed', () => {
  const strictly = ['--noEmit', '--strict', '--target', 'es2022', '--module', 'preserve'];
  const tsc = (...more) =>
    execFileSync(join(WEB, 'node_modules/.bin/tsc'), [...strictly, ...more], { cwd: root, stdio: 'inherit' });
  tsc('main.ts');
  // The AI SDK's own declarations need those of Node.js.
  tsc('--skipLibCheck', 'provider.ts');
});

browserTest('Vite needs no configuration, for a build or for its dev server', async (setting) => {
  writeFileSync(join(root, 'index.html'), pageWith('/main.ts'));
  const loopback = { host: '127.0.0.1', port: 0, headers: ISOLATION };
  const config = { root, logLevel: 'warn', server: loopback, preview: loopback };
  await vite.build(config);
  assertHasEveryModule(join(root, 'dist'));
  for (const start of [vite.preview, async () => (await vite.createServer(config)).listen()]) {
    const server = await start(config);
    setting.t.after(() => server.close());
    await assertAppWorks(setting, server.resolvedUrls.local[0]);
    await assertAppSees(setting);
  }
});

browserTest('webpack needs no configuration', async (setting) => {
  const output = join(root, 'webpack');
  await esbuild.build({ entryPoints: [join(root, 'main.ts')], outdir: join(root, 'src') });
  const stats = await promisify(webpack)({
    mode: 'production',
    context: root,
    entry: './src/main.js',
    output: { path: output },
    // The minifier is slow, and the hints are about the size of the wasm.
    optimization: { minimize: false },
    performance: false,
  });
  assert.ok(!stats.hasErrors() && !stats.hasWarnings(), stats.toString('errors-warnings'));
  assertHasEveryModule(output);
  await assertAppWorks(setting, serve(setting.app, output));
});

browserTest('esbuild needs a copy of the worker, and the AI SDK runs in a page', async (setting) => {
  const { run, page, app, host } = setting;
  const output = join(root, 'esbuild');
  const { warnings } = await esbuild.build({
    entryPoints: [join(root, 'main.ts'), join(root, 'provider.ts')],
    outdir: output,
    bundle: true,
    minify: true,
    format: 'esm',
  });
  assert.deepEqual(warnings, []);
  cpSync(join(installed, 'worker'), join(output, 'worker'), { recursive: true });
  await assertAppWorks(setting, serve(app, output));

  await page.addScriptTag({ url: 'provider.js', type: 'module' });
  const parameters = [chatter(host), embedder(host), OPTIONS, 'Hi', REGEX];
  assert.deepEqual(await run((parameters) => useSdk(...parameters), parameters), await expected(setting));
});
