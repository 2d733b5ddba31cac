// node web/bench/size.js MODULE.wasm...
//
// What fills each module, in kB when a part is gzipped alone. Build them with TOKMILL_WASM_NAMES=1.

import { readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { gzipSync } from 'node:zlib';

/** A function belongs to the first part that its name matches. Generic code goes with the types that it is for. */
const PARTS = {
  'The CPU back end': /tokmill\S*::backend::cpu/,
  'The GPU back end and wgpu': /wgpu|tokmill_shaders|tokmill\S*::backend::gpu/,
  'Reading and repacking weights': /tokmill\S*::(weights|checkpoint|metadata)/,
  'Model families and plans': /tokmill\S*::(families|blocks|plan)/,
  'Tokenizers, chats and tool calls': /tokmill\S*::text/,
  'The rest of tokmill': /tokmill/,
  'Jinja templates': /minijinja/,
  'Regular expressions and string search': /regex_|aho_corasick/,
  'The standard library, JSON and bindings': /./,
};
const DATA = 'Data: Unicode tables, codebooks, WGSL and messages';

const HEADER_BYTES = 8;
const CUSTOM_SECTION = 0;
const CODE_SECTION = 10;
const DATA_SECTION = 11;
const FUNCTION_NAMES = 1;

class Reader {
  constructor(bytes) {
    this.rest = bytes;
  }

  /** An unsigned LEB128. */
  number() {
    const length = this.rest.findIndex((byte) => byte < 128) + 1;
    return this.take(length).reduceRight((value, byte) => value * 128 + (byte % 128), 0);
  }

  take(length = this.number()) {
    const taken = this.rest.subarray(0, length);
    this.rest = this.rest.subarray(length);
    return taken;
  }

  list(readItem) {
    return Array.from({ length: this.number() }, () => readItem(this));
  }

  /** Each has an id and a length. */
  sections() {
    const sections = [];
    while (this.rest.length > 0) sections.push({ id: this.number(), content: new Reader(this.take()) });
    return sections;
  }
}

function sizesOfParts(file) {
  const sections = new Reader(readFileSync(file).subarray(HEADER_BYTES)).sections();
  const contentOf = (wanted, among = sections) => among.find(({ id }) => id === wanted).content;
  const nameSection = sections.find(({ id, content }) => id === CUSTOM_SECTION && `${content.take()}` === 'name');
  if (!nameSection) throw new Error(`${file} has no names: build it with TOKMILL_WASM_NAMES=1`);
  const names = contentOf(FUNCTION_NAMES, nameSection.content.sections()).list((item) => [item.number(), item.take()]);
  const nameByIndex = new Map(names);
  // The imported functions come first, and the last function has a name.
  const bodies = contentOf(CODE_SECTION).list((item) => item.take());
  const imported = names.at(-1)[0] + 1 - bodies.length;

  const parts = new Map(Object.keys(PARTS).map((part) => [part, []]));
  bodies.forEach((body, index) => {
    const name = `${nameByIndex.get(imported + index)}`;
    parts.get(Object.keys(PARTS).find((part) => PARTS[part].test(name))).push(body);
  });
  parts.set(DATA, [contentOf(DATA_SECTION).rest]);
  const kilobytes = (pieces) => Math.round(gzipSync(Buffer.concat(pieces)).length / 1000);
  return Object.fromEntries([...parts].map(([part, pieces]) => [part, kilobytes(pieces)]));
}

for (const file of process.argv.slice(2)) {
  console.log(basename(file));
  console.table(sizesOfParts(file));
}
