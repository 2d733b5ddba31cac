// Rewrites a GGUF file: split into shards, or spread out.

import { closeSync, openSync, readFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';

const ALIGNMENT = 32;
const SCALAR_BYTES = [1, 1, 2, 2, 4, 4, 4, 1, undefined, undefined, 8, 8, 8];
const [U16, STRING, ARRAY] = [2, 8, 9];

const aligned = (offset) => Math.ceil(offset / ALIGNMENT) * ALIGNMENT;
const bytesOf = (array) => Buffer.from(array.buffer);
const u64 = (value) => bytesOf(BigUint64Array.of(BigInt(value)));

function read(path) {
  const file = readFileSync(path);
  let at = 8;
  const take = (bytes) => {
    at += bytes;
    return file.subarray(at - bytes, at);
  };
  const [word, long] = [() => take(4).readUInt32LE(), () => Number(take(8).readBigUInt64LE())];
  const skip = (kind) => {
    if (kind !== ARRAY) return take(kind === STRING ? long() : SCALAR_BYTES[kind]);
    for (let item = word(), count = long(); count > 0; count--) skip(item);
  };
  const spanOf = (advance) => {
    const start = at;
    advance();
    return file.subarray(start, at);
  };
  const [tensorCount, keyCount] = [long(), long()];
  const keys = Array.from({ length: keyCount }, () => spanOf(() => [skip(STRING), skip(word())]));
  const entries = Array.from({ length: tensorCount }, () => [
    spanOf(() => [skip(STRING), take(8 * word() + 4)]),
    long(),
  ]);
  const data = file.subarray(aligned(at));
  return {
    keys,
    tensors: entries.map(([head, offset], index) => ({ head, data: data.subarray(offset, entries[index + 1]?.[1]) })),
  };
}

/** `gapBefore(index)` bytes are left unwritten before each tensor. */
function write(path, keys, tensors, gapBefore = () => 0) {
  let end = 0;
  const offsets = tensors.map(({ data }, index) => {
    const offset = aligned(end) + gapBefore(index);
    end = offset + data.length;
    return offset;
  });
  const entries = tensors.flatMap(({ head }, index) => [head, u64(offsets[index])]);
  const header = Buffer.concat([
    Buffer.from('GGUF\x03\0\0\0'),
    u64(tensors.length),
    u64(keys.length),
    ...keys,
    ...entries,
  ]);
  const file = openSync(path, 'w');
  writeSync(file, header);
  for (const [index, { data }] of tensors.entries())
    writeSync(file, data, 0, data.length, aligned(header.length) + offsets[index]);
  closeSync(file);
  return path;
}

export function split(path, folder, stem, count) {
  const { keys, tensors } = read(path);
  const key = (name, value) =>
    Buffer.concat([u64(name.length), Buffer.from(name), bytesOf(Uint32Array.of(U16)), bytesOf(Uint16Array.of(value))]);
  return Array.from({ length: count }, (_, shard) => {
    const own = [key('split.no', shard), key('split.count', count), ...(shard === 0 ? keys : [])];
    const name = `${stem}-0000${shard + 1}-of-0000${count}.gguf`;
    return write(
      join(folder, name),
      own,
      tensors.filter((_, index) => index % count === shard),
    );
  });
}

/** A sparse file whose tensors start at `offset`. */
export function moveTensors(path, into, offset) {
  const { keys, tensors } = read(path);
  return write(into, keys, tensors, (index) => (index === 0 ? offset : 0));
}
