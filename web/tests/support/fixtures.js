// The miniature models, and how their results are judged.

import assert from 'node:assert/strict';
import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const WEB = fileURLToPath(new URL('../..', import.meta.url));
export const FIXTURES = join(WEB, '../tests/fixtures');
export const MODELS = join(FIXTURES, 'models');

// The limits on the median row and the worst one are those of runtime/src/tests/logits.rs, which gives their reasons.
const FLOAT = [0.0025, 0.005];
const RECURRENT = [0.005, 0.02];
const TOLERANCES = {
  qwen35: RECURRENT,
  'qwen35-moe': RECURRENT,
  'gpt-oss-mxfp4': [0.01, 0.02],
  'mixed-types': [0.031, 0.05],
  bonsai2: [0.031, 0.3],
};

/** The `skip` of a test that takes a software GPU long to compile. */
export const SLOW = !process.env.TOKMILL_TEST_ALL && 'needs TOKMILL_TEST_ALL=1';

export const CASES = Object.fromEntries(
  readdirSync(MODELS).map((name) => [name, JSON.parse(readFileSync(join(MODELS, name, 'case.json')))]),
);

/** The ternary miniature has learnt a story by heart. */
export const STORYTELLER = join(MODELS, 'bonsai2/ptq1_0.gguf');
export const STORY = CASES.bonsai2.recites.text;

export function assertRecited(text) {
  assert.ok(text.length >= 12 && STORY.startsWith(text), JSON.stringify(text));
}

/** The paths, under `MODELS`, of a GGUF file or of a folder's files. */
export function filesOf(model) {
  return statSync(join(MODELS, model)).isFile()
    ? [model]
    : readdirSync(join(MODELS, model)).map((file) => `${model}/${file}`);
}

export function floatsOf(npy) {
  return new Float32Array(Uint8Array.from(npy.subarray(10 + npy.readUInt16LE(8))).buffer);
}

/** `logits` holds `passes` runs over the case's tokens. */
export function assertMatchesReference(name, logits, passes) {
  const count = CASES[name].tokens.length;
  const expected = floatsOf(readFileSync(join(MODELS, name, 'logits.npy')));
  const [width, [median, worst]] = [expected.length / CASES[name].tokens.length, TOLERANCES[name] ?? FLOAT];
  assert.equal(logits.length, passes * count * width);
  for (let pass = 0; pass < passes; pass++) {
    const errors = Array.from({ length: count }, (_, row) => {
      const wanted = Array.from(expected.subarray(row * width, (row + 1) * width));
      const distance = Math.hypot(
        ...wanted.map((value, index) => value - logits[(pass * count + row) * width + index]),
      );
      return distance / Math.hypot(...wanted);
    }).sort((a, b) => a - b);
    assert.ok(
      errors[count >> 1] < median && errors.every((error) => error < worst),
      `${name}, pass ${pass}: ${errors}`,
    );
  }
}

export function scratch(t) {
  const folder = mkdtempSync(join(tmpdir(), 'tokmill-'));
  t.after(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}
