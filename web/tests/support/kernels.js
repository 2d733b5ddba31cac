// Runs each kernel test that the runtime's test binary exports. scripts/test-simd128 builds it.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { setFlagsFromString } from 'node:v8';

// Node.js 20 has relaxed SIMD only as an experiment, whose dot product is wrong in its baseline compiler.
if (Number.parseInt(process.versions.node, 10) === 20) {
  setFlagsFromString('--experimental-wasm-relaxed-simd');
  setFlagsFromString('--no-liftoff');
}

const module = new WebAssembly.Module(readFileSync(process.argv[2]));
const names = WebAssembly.Module.exports(module)
  .map(({ name }) => name)
  .filter((name) => name.startsWith('tokmill::'));
assert.ok(names.length > 0, 'the module exports no tests');

for (const name of names) {
  test(name, () => {
    const panicked = (start, bytes) => assert.fail(Buffer.from(exports.memory.buffer, start >>> 0, bytes).toString());
    const unused = new Proxy({}, { get: (_, name) => () => assert.fail(`${name} was called`) });
    const imports = { runner: { panicked }, tokmill_simd: { is_relaxed: () => 1 } };
    const { exports } = new WebAssembly.Instance(module, new Proxy(imports, { get: (own, key) => own[key] ?? unused }));
    exports[name]();
  });
}
