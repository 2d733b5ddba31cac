// Downloads in Node.js: the hub cache that other tools share, and the cache of plain URLs.

import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { deleteCached, listCached, load } from 'tokmill';
import { assertRecited, MODELS, STORYTELLER } from './support/fixtures.js';
import { collectInto, failure, nodeTest, recite, SMALL } from './support/node.js';
import { commitOf } from './support/server.js';

const WEIGHTS = fs.readFileSync(STORYTELLER);
const HASH = createHash('sha256').update(WEIGHTS).digest('hex');
const COMMIT = commitOf('acme/tiny');

function write(path, content) {
  fs.mkdirSync(dirname(path), { recursive: true });
  fs.writeFileSync(path, content);
}

/** Puts the storyteller on the hub, and gives the repository's folder in the cache. */
function publish(home, hub) {
  hub.repos['acme/tiny'] = join(home, 'published');
  write(join(home, 'published/sub/tiny-PTQ1_0.gguf'), WEIGHTS);
  return join(home, 'hub/models--acme--tiny');
}

nodeTest("a download has the standard layout and the user's token, and then serves offline", async ({ home, hub }) => {
  const repo = publish(home, hub);
  write(join(home, 'token'), 'secret\n');
  // Two loads at once download it once.
  (await Promise.all([recite('acme/tiny'), recite('acme/tiny')])).forEach(assertRecited);
  assert.deepEqual(
    hub.log.map(({ authorization, sent }) => [authorization, sent]),
    [['Bearer secret', WEIGHTS.length]],
  );
  assert.equal(fs.readFileSync(join(repo, 'refs/main'), 'utf8'), COMMIT);
  assert.deepEqual(fs.readdirSync(join(repo, 'blobs')), [HASH]);
  assert.equal(fs.readlinkSync(join(repo, 'snapshots', COMMIT, 'sub/tiny-PTQ1_0.gguf')), `../../../blobs/${HASH}`);
  const { format_version, files } = JSON.parse(fs.readFileSync(join(repo, 'trees', `${COMMIT}.json`)));
  assert.deepEqual([format_version, files['sub/tiny-PTQ1_0.gguf'].lfs_sha256], [1, HASH]);

  process.env.HF_HUB_OFFLINE = '1';
  hub.close();
  assertRecited(await recite('acme/tiny', { onWarning: assert.fail }));
  assert.match(await failure(load('acme/other')), /^not-found: .*HF_HUB_OFFLINE/);
});

nodeTest("a download goes on from another tool's start, unless that is damaged", async ({ home, hub }) => {
  const repo = publish(home, hub);
  process.env.HF_HUB_DISABLE_SYMLINKS = '1';
  for (const [start, ranges] of [
    [WEIGHTS.subarray(0, 1000), ['bytes=1000-']],
    [Buffer.alloc(WEIGHTS.length), [`bytes=${WEIGHTS.length - 1}-`, 'bytes=0-']],
  ]) {
    fs.rmSync(repo, { recursive: true, force: true });
    write(join(repo, 'blobs', `${HASH}.incomplete`), start);
    fs.utimesSync(join(repo, 'blobs', `${HASH}.incomplete`), 1, 1);
    hub.log.length = 0;
    assertRecited(await recite('acme/tiny'));
    assert.deepEqual(
      hub.log.map(({ range }) => range),
      ranges,
    );
    assert.deepEqual(fs.readdirSync(join(repo, 'blobs')), [HASH]);
    assert.ok(fs.lstatSync(join(repo, 'snapshots', COMMIT, 'sub/tiny-PTQ1_0.gguf')).isFile());
  }
});

nodeTest('an aborted download is listed, and resumes', async ({ home, hub }) => {
  publish(home, hub);
  hub.faults = () => ({ stallAt: 5000 });
  const stop = new AbortController();
  const onProgress = ({ done }) => done === 5000 && stop.abort();
  assert.match(await failure(load('acme/tiny', { ...SMALL, onProgress, signal: stop.signal })), /AbortError/);
  assert.deepEqual(await listCached(), [{ name: 'acme/tiny:PTQ1_0', bytes: 5000, complete: false }]);
  hub.faults = () => ({});
  assertRecited(await recite('acme/tiny'));
  assert.equal(hub.log.at(-1).range, 'bytes=5000-');
});

nodeTest('a worker that loses its lock writes no more, and one that takes over cuts nothing', async ({ home, hub }) => {
  const repo = publish(home, hub);
  const lock = join(home, 'hub/.locks/models--acme--tiny', `${HASH}.node.lock`);
  const leaveStaleLock = () => {
    write(lock, "another worker's token");
    fs.utimesSync(lock, 1, 1);
  };
  hub.faults = () => {
    if (hub.log.length === 2) leaveStaleLock();
    return [{ cutAt: 5000 }, { damaged: true }][hub.log.length - 1];
  };
  assertRecited(await recite('acme/tiny', { onWarning() {} }));
  const [, refused, ...later] = hub.log.map(({ range }) => range);
  assert.deepEqual(later, [refused]);

  // The second name stands for the final one, which the lock's last holder may give the file at any moment.
  fs.rmSync(repo, { recursive: true });
  const partial = join(repo, 'blobs', `${HASH}.node.incomplete`);
  write(partial, WEIGHTS);
  fs.linkSync(partial, join(home, 'renamed'));
  leaveStaleLock();
  const sizes = [];
  hub.faults = () => void sizes.push(fs.statSync(join(home, 'renamed')).size);
  // On the way, the warning of a rejected token must name where it may have come from.
  process.env.HF_TOKEN = 'expired';
  hub.rejected = 'Bearer expired';
  const warnings = [];
  assertRecited(await recite('acme/tiny', { onWarning: collectInto(warnings) }));
  assert.deepEqual(sizes, [WEIGHTS.length]);
  assert.deepEqual(fs.readdirSync(join(repo, 'blobs')), [HASH]);
  assert.match(warnings.join('\n'), /^token-rejected: .*HF_TOKEN.*$/);
});

nodeTest('safetensors come with their index, and a damaged file is not kept', async ({ home, hub }) => {
  const folder = join(home, 'published');
  fs.cpSync(join(MODELS, 'qwen3/hf'), folder, { recursive: true });
  fs.renameSync(join(folder, 'model.safetensors'), join(folder, 'part.safetensors'));
  write(join(folder, 'model.safetensors.index.json'), '{ "weight_map": { "any": "part.safetensors" } }');
  write(join(folder, 'chat_template.jinja'), 'Hi');
  hub.repos['acme/tiny'] = folder;
  const repo = join(home, 'hub/models--acme--tiny');
  hub.faults = ({ path }) => ({ damaged: path.endsWith('.jinja') });
  assert.match(await failure(load('acme/tiny', SMALL)), /^download: chat_template.jinja arrived damaged/);
  assert.ok(!fs.existsSync(join(repo, 'refs/main')));

  hub.faults = () => ({});
  const text = await recite('acme/tiny');
  assert.ok(fs.existsSync(join(repo, 'snapshots', COMMIT, 'model.safetensors.index.json')));
  // The hub has lost it, and another tool would have saved no listing.
  delete hub.repos['acme/tiny'];
  fs.rmSync(join(repo, 'trees'), { recursive: true });
  const warnings = [];
  assert.equal(await recite('acme/tiny', { onWarning: collectInto(warnings) }), text);
  assert.match(warnings.join('\n'), /^outdated: .*$/);
});

nodeTest('deleting a model leaves all else in the cache', async ({ home }) => {
  const repo = join(home, 'hub/models--acme--tiny');
  const store = (commit, path, blob) => {
    write(join(repo, 'blobs', blob), blob);
    fs.mkdirSync(join(repo, 'snapshots', commit), { recursive: true });
    fs.symlinkSync(`../../blobs/${blob}`, join(repo, 'snapshots', commit, path));
  };
  const tagged = commitOf('acme/tiny@v1');
  write(join(repo, 'refs/main'), COMMIT);
  write(join(repo, 'refs/v1'), tagged);
  store(COMMIT, 'm-Q4_0.gguf', 'own');
  store(COMMIT, 'm-Q8_0.gguf', 'shared');
  store(COMMIT, 'mmproj-F16.gguf', 'projector');
  store(COMMIT, 'model.onnx', 'foreign');
  store(tagged, 'm-Q8_0.gguf', 'shared');
  write(join(home, 'hub/models--acme--painter/snapshots', COMMIT, 'unet.bin'), 'no model of ours');
  const blobs = () => fs.readdirSync(join(repo, 'blobs')).sort();

  const names = (await listCached()).map(({ name }) => name);
  assert.deepEqual(names.sort(), ['acme/tiny:Q4_0', 'acme/tiny:Q8_0', 'acme/tiny@v1:Q8_0']);
  assert.match(await failure(deleteCached('acme/tiny')), /^invalid-input: .*several models/);
  assert.equal(await deleteCached('acme/painter'), false);
  assert.equal(await deleteCached('acme/tiny:Q8_0'), true);
  assert.deepEqual(blobs(), ['foreign', 'own', 'projector', 'shared']);
  write(join(repo, 'blobs/other.incomplete'), 'on its way');
  fs.utimesSync(join(repo, 'blobs/other.incomplete'), new Date(), new Date(Date.now() + 600_000));
  assert.match(await failure(deleteCached('acme/tiny:Q4_0')), /^io: .*being downloaded/);
  fs.rmSync(join(repo, 'blobs/other.incomplete'));
  assert.equal(await deleteCached('acme/tiny@v1:Q8_0'), true);
  assert.equal(await deleteCached('acme/tiny'), true);
  assert.deepEqual(blobs(), ['foreign']);
});

nodeTest("a URL's model is cached apart, and no other server gets the user's token", async ({ home, hub }) => {
  process.env.HF_TOKEN = 'secret';
  process.env.HF_ENDPOINT = 'http://hub.invalid';
  const url = `${hub.url}/models/bonsai2/ptq1_0.gguf`;
  assertRecited(await recite(url));
  hub.faults = () => ({ status: 404 });
  assertRecited(await recite(url, { onWarning() {} }));
  assert.deepEqual(await listCached(), [{ name: url, bytes: WEIGHTS.length, complete: true }]);
  assert.equal(await deleteCached(url), true);
  assert.deepEqual(fs.readdirSync(join(home, 'cache/urls-v1')), []);

  // A cache that cannot be written is done without.
  publish(home, hub);
  hub.faults = () => ({});
  write(join(home, 'hub'), 'no folder');
  const warnings = [];
  assertRecited(await recite('acme/tiny', { hubUrl: hub.url, onWarning: collectInto(warnings) }));
  assert.match(warnings.join('\n'), /^not-cached: .*$/);
  assert.ok(hub.log.every(({ authorization }) => authorization === undefined));
});
