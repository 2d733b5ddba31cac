// The tarball in plain Node.js, outside the checkout.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { promisify } from 'node:util';
import { assertRecited, MODELS, STORYTELLER, WEB } from './support/fixtures.js';
import { nodeTest, SMALL } from './support/node.js';
import { installPackage } from './support/package.js';
import { VISION, visionCase } from './support/vision.js';

const root = mkdtempSync(join(tmpdir(), 'tokmill-'));
after(() => rmSync(root, { recursive: true, force: true }));
installPackage(root);

/** It fails if the process does not end by itself. */
async function run(program, ...words) {
  return (await promisify(execFile)(program, words, { cwd: root, timeout: 300_000 })).stdout;
}

function runSource(source, ...words) {
  return run(process.execPath, '--input-type=module', '--eval', source, ...words);
}

nodeTest('a hub model streams an answer, and the process ends with no dispose', async ({ hub }) => {
  const { load } = await import('tokmill');
  hub.repos['acme/tiny'] = join(MODELS, 'qwen3/hf');
  writeFileSync(
    join(root, 'main.js'),
    `import { load } from 'tokmill';
     const model = await load('acme/tiny', { context: 256 });
     const pieces = [];
     for await (const text of model.chat().stream('Hi', { maxTokens: 8, temperature: 0 })) pieces.push(text);
     console.log(JSON.stringify({ pieces, ...model, chat: undefined }));`,
  );
  const { pieces, backend, fallbackReason, threads } = JSON.parse(await run(process.execPath, 'main.js'));
  const model = await load(join(MODELS, 'qwen3/model.gguf'), SMALL);
  assert.equal(pieces.join(''), await model.chat().stream('Hi', { maxTokens: 8, temperature: 0 }).text());
  model.dispose();
  assert.ok(pieces.length > 1);
  assert.equal(backend, 'cpu');
  assert.match(fallbackReason, /Node\.js has no WebGPU/);
  assert.equal(threads > 1, availableParallelism() > 1);
});

test('it runs in a worker thread of a program that has no file', async () => {
  const inThread = `
    import { load } from ${JSON.stringify(`file://${join(root, 'node_modules/tokmill/dist/node/index.js')}`)};
    const model = await load(${JSON.stringify(STORYTELLER)}, { context: 256, threads: 2 });
    process.stdout.write(await model.complete('The keeper climbs', { maxTokens: 12 }).text());`;
  const program = `
    import { Worker } from 'node:worker_threads';
    new Worker(new URL('data:text/javascript,' + encodeURIComponent(process.argv[1])));`;
  assertRecited(await runSource(program, inThread));
});

test('an image asks for sharp where that is not installed, and the chat goes on', async () => {
  const program = `
    import { readFileSync } from 'node:fs';
    import { load } from 'tokmill';
    const chat = (await load(process.argv[1], ${JSON.stringify(SMALL)})).chat();
    const images = [new Blob([readFileSync(process.argv[2])])];
    await chat.stream('Hi', { images }).text().catch(({ code, message }) => console.log(code, message));
    await chat.stream('Hi', { maxTokens: 1 }).text();`;
  const folder = join(VISION, 'smolvlm');
  const output = await runSource(program, join(folder, 'hf'), join(folder, visionCase('smolvlm').images[0]));
  assert.match(output, /^unavailable .*npm install sharp/);
});

test("the browser's entry says what it is", async () => {
  const program = `
    import { load } from 'tokmill';
    await load('acme/tiny').catch(({ code, message }) => console.log(code, message));`;
  const output = await run(process.execPath, '--conditions=browser', '--input-type=module', '--eval', program);
  assert.match(output, /^unavailable .*entry for browsers/);
});

test('its types need no DOM', async () => {
  writeFileSync(
    join(root, 'typed.ts'),
    `import { load } from 'tokmill';
     const model = await load(new URL('file:///model.gguf'), { signal: AbortSignal.timeout(1) });
     model.chat().stream('Hi', { images: [new Blob([])] });
     // @ts-expect-error
     await load(1);`,
  );
  const types = ['--lib', 'es2023', '--types', 'node', '--typeRoots', join(WEB, 'node_modules/@types')];
  const options = ['--noEmit', '--strict', '--target', 'es2022', '--module', 'nodenext', ...types];
  await run(join(WEB, 'node_modules/.bin/tsc'), ...options, 'typed.ts').catch(({ stdout }) => assert.fail(stdout));
});
