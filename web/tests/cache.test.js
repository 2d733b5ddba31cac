// Downloads and the cache, against servers and browsers that fall short.

import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { copyFileSync, readFileSync, statSync, truncateSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { browserTest } from './support/browser.js';
import { assertRecited, MODELS, STORYTELLER, scratch } from './support/fixtures.js';

const SIZE = statSync(STORYTELLER).size;
const CUT = 200_000;

/** Serves the storyteller as a hub repository and at a URL. */
function publish(t, host) {
  const folder = scratch(t);
  copyFileSync(STORYTELLER, join(folder, 'tiny.gguf'));
  [host.repos['acme/tiny'], host.folders['/own/']] = [folder, folder];
  return { file: join(folder, 'tiny.gguf'), name: 'acme/tiny', url: `${host.url}/own/tiny.gguf` };
}

const recitation = (name) => recite(name);
const listing = async () => (await tokmill.listCached()).map(({ hubUrl, ...rest }) => rest);

/** Loads until `bytes` are stored, and aborts. Progress is not reported for each chunk, so the cache is watched. */
async function abortAt([name, bytes]) {
  const stop = new AbortController();
  const loading = failure(load(name, { signal: stop.signal }));
  while ((await tokmill.listCached()).find((model) => model.name === name)?.bytes !== bytes) {
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
  stop.abort();
  return loading;
}

browserTest('a model is cached, reloads while offline, and can be deleted', async ({ t, run, host, app, visit }) => {
  // Offline, the page and the package come from the browser's HTTP cache.
  app.headers['cache-control'] = 'max-age=3600';
  await visit();
  const { name, url } = publish(t, host);
  const progress = await run(async (name) => {
    const progress = [];
    await recite(name, { onProgress: (report) => progress.push(report) });
    return progress;
  }, name);
  assert.deepEqual(progress[0], { stage: 'download', done: 0, total: SIZE });
  assert.deepEqual(
    progress.findLast(({ stage }) => stage === 'download'),
    { stage: 'download', done: SIZE, total: SIZE },
  );
  assert.ok(progress.at(-1).stage === 'upload' && progress.at(-1).done === progress.at(-1).total);
  await run(recitation, url);
  assert.deepEqual(
    await run(listing),
    [name, url].map((name) => ({ name, bytes: SIZE, complete: true })),
  );

  host.log = [];
  assertRecited(await run(recitation, name));
  assert.deepEqual(host.log, []);
  host.close();
  app.close();
  await visit();
  for (const source of [name, url]) assertRecited(await run(recitation, source));
  assert.equal((await run((name) => check(name), name)).needs.downloadBytes, 0);

  assert.deepEqual(
    await run(async (name) => [await tokmill.deleteCached(name), await tokmill.deleteCached(name)], name),
    [true, false],
  );
  assert.deepEqual(await run(listing), [{ name: url, bytes: SIZE, complete: true }]);
  assert.match(await run((name) => failure(load(name)), name), /^download: cannot fetch/);
});

browserTest('a cut download resumes, also where Range is ignored', async ({ t, run, host }) => {
  const { name } = publish(t, host);
  for (const noRange of [false, true]) {
    host.log = [];
    host.faults = () => [{ status: 503 }, { noRange, cutAt: CUT }, { noRange }][host.log.length - 1];
    assertRecited(await run(recitation, name));
    assert.deepEqual(
      host.log.map(({ range }) => range),
      ['bytes=0-', 'bytes=0-', `bytes=${CUT}-`],
    );
    await run((name) => tokmill.deleteCached(name), name);
  }
});

browserTest(
  'part of a download is never taken for the whole, and a later visit resumes it',
  async ({ t, run, host, visit }) => {
    const { name, url } = publish(t, host);
    for (const source of [name, url]) {
      host.faults = () => ({ stallAt: CUT });
      assert.match(await run(abortAt, [source, CUT]), /^AbortError/);
      assert.deepEqual(await run(listing), [{ name: source, bytes: CUT, complete: false }]);
      await visit();
      [host.faults, host.log] = [() => ({}), []];
      assert.equal((await run((name) => check(name), source)).needs.downloadBytes, SIZE - CUT);
      assertRecited(await run(recitation, source));
      assert.equal(host.log.at(-1).range, `bytes=${CUT}-`);
      await run((name) => tokmill.deleteCached(name), source);
    }
  },
);

browserTest('a damaged download is refused, and the next one starts over', async ({ t, run, host }) => {
  const { name } = publish(t, host);
  host.faults = () => ({ damaged: true });
  assert.match(await run((name) => failure(load(name)), name), /^download: .*arrived damaged/);
  host.faults = () => ({});
  assertRecited(await run(recitation, name));
});

browserTest(
  'a changed file is fetched again, and the old one serves until then',
  async ({ t, run, host, warnings }) => {
    const { file, url } = publish(t, host);
    await run(recitation, url);
    copyFileSync(join(MODELS, 'qwen3/model.gguf'), file);
    [host.faults, host.log] = [() => host.log.length > 1 && { status: 403 }, []];
    assertRecited(await run(recitation, url));
    assert.match(warnings.join(), /could not be brought up to date/);
    host.faults = () => ({});
    assert.equal(
      await run(recitation, url),
      await run((url) => recite(url, { cache: false }), `${host.url}/models/qwen3/model.gguf`),
    );
    assert.deepEqual(await run(listing), [{ name: url, bytes: statSync(file).size, complete: true }]);
  },
);

browserTest('with no version from the server, a part of another file is not resumed', async ({ t, run, host }) => {
  const { file, url } = publish(t, host);
  writeFileSync(file, Buffer.alloc(SIZE, 7));
  host.faults = () => ({ noVersion: true, stallAt: CUT });
  await run(abortAt, [url, CUT]);
  copyFileSync(STORYTELLER, file);
  host.faults = () => ({ noVersion: true });
  assertRecited(await run(recitation, url));
});

browserTest('a server with no Range, length or version works', async ({ t, run, host }) => {
  const { url } = publish(t, host);
  host.faults = () => ({ noRange: true, noLength: true, noVersion: true });
  for (const source of [url, `${host.url}/models/qwen3/hf/`]) assert.ok((await run((url) => check(url), source)).runs);
  assertRecited(await run(recitation, url));
  assert.deepEqual(await run(listing), [{ name: url, bytes: SIZE, complete: true }]);
});

browserTest(
  'a full quota works, and leaves the cache as it was',
  async ({ t, run, host, app, page, context, warnings, inWorker }) => {
    const [{ name }, other] = [publish(t, host), `${host.url}/models/llama/model.gguf`];
    const session = await context.newCDPSession(page);
    await session.send('Storage.overrideQuotaForOrigin', { origin: app.url, quotaSize: SIZE });
    await run(recitation, other);
    // A browser may tell its quota beforehand, or fail a write.
    for (const quota of [SIZE, 1e12]) {
      inWorker(`() => { StorageManager.prototype.estimate = async () => ({ quota: ${quota}, usage: 1 }); }`);
      [host.log, warnings.length] = [[], 0];
      assertRecited(await run(recitation, name));
      assert.match(warnings.join(), /acme\/tiny will not be cached/);
      assert.equal(host.log.length, quota === SIZE ? 1 : 2);
    }
    assert.deepEqual(
      (await run(listing)).map(({ name }) => name),
      [other],
    );
  },
);

browserTest('a file that changes during its download is not spliced', async ({ t, run, host }) => {
  const { file, url } = publish(t, host);
  host.faults = () => ({ stallAt: CUT });
  await run(abortAt, [url, CUT]);
  [host.faults, host.log] = [() => host.log.length === 2 && utimesSync(file, 1, 1), []];
  assert.match(await run((url) => failure(load(url)), url), /^download: .*changed on the server/);
  assertRecited(await run(recitation, url));
});

browserTest('a short file is not committed, and replaces no good one', async ({ t, run, host }) => {
  const { file, url } = publish(t, host);
  truncateSync(file, CUT);
  assert.match(await run((url) => failure(load(url)), url), /^invalid-model: .*truncated/);
  assert.deepEqual(await run(listing), []);
  copyFileSync(STORYTELLER, file);
  await run(recitation, url);
  writeFileSync(file, 'version https://git-lfs.github.com/spec/v1');
  assertRecited(await run(recitation, url));
  assert.deepEqual(await run(listing), [{ name: url, bytes: SIZE, complete: true }]);
});

browserTest('a server that always compresses works', async ({ t, run, host }) => {
  const { url } = publish(t, host);
  host.faults = () => ({ gzip: true });
  assertRecited(await run(recitation, url));
});

browserTest("a mirror's model is kept apart from another's of that name", async ({ t, run, host, app }) => {
  const { name } = publish(t, host);
  app.repos[name] = join(MODELS, 'qwen3/hf');
  await run(recitation, name);
  await run((name) => recite(name, { hubUrl: location.origin }), name);
  host.close();
  assertRecited(await run(recitation, name));
  const hubs = await run(async () => (await tokmill.listCached()).map(({ hubUrl }) => hubUrl));
  assert.deepEqual(new Set(hubs), new Set([host.url, app.url]));
  await run((name) => tokmill.deleteCached(name), name);
  assert.deepEqual(await run(listing), []);
});

browserTest(
  'with no hubUrl the hub is Hugging Face, and a stalled transfer resumes',
  async ({ t, run, host, inWorker }) => {
    const { name } = publish(t, host);
    // The mock stands in for the hub, and the wait for a stalled transfer is short.
    inWorker(`() => {
    const [send, wait] = [fetch, setTimeout];
    self.fetch = (url, options) => send(String(url).replace('https://huggingface.co/', '${host.url}/'), options);
    self.setTimeout = (then, ms, ...rest) => wait(then, ms === 30_000 ? 2000 : ms, ...rest);
  }`);
    host.faults = () => host.log.length === 1 && { stallAt: CUT };
    assertRecited(await run((name) => recite(name, { hubUrl: undefined }), name));
    assert.equal(host.log.at(-1).range, `bytes=${CUT}-`);
    assert.deepEqual(await run(() => tokmill.listCached()), [{ name, bytes: SIZE, complete: true }]);
  },
);

browserTest('no OPFS works', async ({ t, run, host, inWorker }) => {
  const remove = () => delete StorageManager.prototype.getDirectory;
  inWorker(remove);
  assertRecited(await run(recitation, publish(t, host).name));
  assert.deepEqual(await run(listing), []);
  await run(remove);
  assert.deepEqual(await run(async () => [await tokmill.listCached(), await tokmill.deleteCached('a/b')]), [[], false]);
});

browserTest('two tabs that load a model download it once', async ({ t, run, host, context, visit }) => {
  const [{ name }, second] = [publish(t, host), await context.newPage()];
  await visit(second);
  (await Promise.all([run(recitation, name), second.evaluate(recitation, name)])).forEach(assertRecited);
  assert.equal(host.log.length, 1);
});

// Written out here, so that no change to the package can change what an earlier release stored.
browserTest('a cache of format 1 opens', async ({ run, host }) => {
  const sha256 = (text) => createHash('sha256').update(text).digest('hex');
  const bytes = readFileSync(STORYTELLER);
  const blob = sha256(`["ptq1_0.gguf",${SIZE},"${sha256(bytes)}"]`);
  const manifest = `{"name":"acme/tiny:ptq1_0","hubUrl":"${host.url}","files":[{"name":"ptq1_0.gguf","blob":"${blob}","size":${SIZE}}]}`;
  await run(
    async ([key, blob, manifest]) => {
      let folder = await navigator.storage.getDirectory();
      for (const name of ['tokmill', 'v1', key]) folder = await folder.getDirectoryHandle(name, { create: true });
      const files = { [blob]: await fetch(`${host}/models/bonsai2/ptq1_0.gguf`), 'whole.json': new Response(manifest) };
      for (const [name, { body }] of Object.entries(files)) {
        await body.pipeTo(await (await folder.getFileHandle(name, { create: true })).createWritable());
      }
    },
    [sha256(`${host.url} acme/tiny:ptq1_0`), blob, manifest],
  );
  [host.repos['acme/tiny'], host.log] = [join(MODELS, 'bonsai2'), []];
  assertRecited(await run(recitation, 'acme/tiny:ptq1_0'));
  assert.deepEqual(host.log, []);
});
