#!/usr/bin/env python3
"""Write a GGUF file that has the shapes of a released model, for `tokmill bench` and `tokmill plan`.

    shapes.py bonsai2-27b ptq1_0 model.gguf

Its weights and its words are noise, so it times like the real model and says nothing else. llama.cpp loads it too.
"""

import argparse
import itertools
import math
import random
import struct
from dataclasses import dataclass, replace
from pathlib import Path

Setting = bool | int | float | str | list[int] | list[str]
# The file's noise repeats after so many blocks.
PERIOD = 1 << 15


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    width: int
    inner: int
    heads: int
    kv_heads: int
    head_width: int
    vocabulary: int
    tied: bool
    # Of GatedDeltaNet, and of the Hadamard rotation.
    value_heads: int = 0
    block: int = 0


@dataclass(frozen=True)
class Type:
    number: int
    weights: int
    size: int
    # Where a block has its f16 scale, and the root mean square of a level.
    scale_at: int
    level: float
    # 2 if an f16 offset follows the scale.
    halves: int = 1


SHAPES = {
    "smollm2-360m": Shape("llama", 32, 960, 2560, 15, 5, 64, 49152, True),
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 3072, 16, 8, 128, 151936, True),
    "qwen3-1.7b": Shape("qwen3", 28, 2048, 6144, 16, 8, 128, 151936, True),
    "qwen3-8b": Shape("qwen3", 36, 4096, 12288, 32, 8, 128, 151936, False),
    "bonsai2-2b": Shape("qwen35", 24, 2048, 6144, 8, 2, 256, 248320, True, 16, 512),
    "bonsai2-27b": Shape("qwen35", 64, 5120, 17408, 24, 4, 256, 248320, False, 48, 1024),
}
TYPES = {
    "f16": Type(1, 1, 2, 0, 1.0),
    "q8_0": Type(8, 32, 34, 0, 74.0),
    "q4_0": Type(2, 32, 18, 0, 4.6),
    "q4_k": Type(12, 256, 144, 0, 320.0, halves=2),
    "q2_0": Type(42, 64, 18, 0, 1.2),
    "ptq1_0": Type(143, 128, 28, 26, 0.8),
}


def tensors(shape: Shape) -> tuple[dict[str, tuple[int, int]], dict[str, tuple[tuple[int, ...], float]]]:
    """The matrices by width and rows, and the small f32 tensors with the value that fills each."""
    width, is_hybrid = shape.width, shape.value_heads > 0
    queries, keys, values = shape.heads * shape.head_width, shape.kv_heads * shape.head_width, 128 * shape.value_heads
    matrices = {name: (width, shape.vocabulary) for name in ["token_embd.weight", "output.weight"][: 2 - shape.tied]}
    small: dict[str, tuple[tuple[int, ...], float]] = {"output_norm.weight": ((width,), 1.0)}
    for layer in range(shape.layers):
        own = {"ffn_gate": (width, shape.inner), "ffn_up": (width, shape.inner), "ffn_down": (shape.inner, width)}
        norms = {"attn": width, "post_attention" if is_hybrid else "ffn": width}
        if is_hybrid and layer % 4 != 3:
            own |= {"attn_qkv": (width, 4096 + values), "attn_gate": (width, values), "ssm_out": (values, width)}
            norms["ssm"] = 128
            for name in ("alpha", "beta"):
                small[f"blk.{layer}.ssm_{name}.weight"] = (width, shape.value_heads), 0.001
            small[f"blk.{layer}.ssm_conv1d.weight"] = (4, 4096 + values), 0.25
            small[f"blk.{layer}.ssm_a"] = (shape.value_heads,), -0.2
            small[f"blk.{layer}.ssm_dt.bias"] = (shape.value_heads,), 0.2
        else:
            own |= {"attn_q": (width, queries * (1 + is_hybrid)), "attn_output": (queries, width)}
            own |= {"attn_k": (width, keys), "attn_v": (width, keys)}
            if shape.architecture != "llama":
                norms |= {"attn_q": shape.head_width, "attn_k": shape.head_width}
        matrices |= {f"blk.{layer}.{name}.weight": size for name, size in own.items()}
        small |= {f"blk.{layer}.{name}_norm.weight": ((size,), 1.0) for name, size in norms.items()}
    return matrices, small


def tokenizer(size: int) -> dict[str, Setting]:
    """Every byte, and then words that each take a merge, so that it is as slow to load as a real one."""
    visible = [code for code in range(33, 256) if not 127 <= code <= 160 and code != 173]
    alphabet = [chr(code) for code in [*visible, *range(256, 512 - len(visible))]]
    pairs = itertools.product(alphabet, repeat=2)
    triples = (("".join(start), last) for *start, last in itertools.product(alphabet, repeat=3))
    merges = list(itertools.islice(itertools.chain(pairs, triples), size - 257))
    return {
        "model": "gpt2",
        "pre": "qwen2",
        "tokens": [*alphabet, *map("".join, merges), "<|endoftext|>"],
        "token_type": [1] * (size - 1) + [3],
        "merges": [" ".join(merge) for merge in merges],
        "eos_token_id": size - 1,
    }


def settings(shape: Shape, matrices: list[str]) -> dict[str, Setting]:
    own: dict[str, Setting] = {
        "block_count": shape.layers,
        "context_length": 8192,
        "embedding_length": shape.width,
        "feed_forward_length": shape.inner,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_width,
        "attention.value_length": shape.head_width,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e6,
    }
    rotation: dict[str, Setting] = {}
    if shape.value_heads:
        own |= {"full_attention_interval": 4, "rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0]}
        own |= {"ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16}
        own |= {"ssm.time_step_rank": shape.value_heads, "ssm.inner_size": 128 * shape.value_heads}
        rotation = {
            "version": 2 if shape.tied else 1,
            "tied_output": shape.tied,
            "block_size": shape.block,
            "transform": "normalized-sylvester-walsh-hadamard",
            "axis": "input-last-dimension",
            "sign_mode": "identity",
            "gdn_v_grouped": True,
            "inverse_weight_names": matrices[:1],
            "weight_names": matrices[1:],
        }
    return {
        "general.architecture": shape.architecture,
        **{f"tokenizer.ggml.{key}": value for key, value in tokenizer(shape.vocabulary).items()},
        **{f"{shape.architecture}.{key}": value for key, value in own.items()},
        **{f"prism.hadamard.{key}": value for key, value in rotation.items()},
    }


def typed(value: Setting) -> tuple[bytes, bytes]:
    """A value's type and contents, as GGUF stores them."""
    match value:
        case list():
            items = [typed(item) for item in value]
            # llama.cpp wants a lone number unsigned, and those of a list signed.
            kind = struct.pack("<I", 5) if isinstance(value[0], int) else items[0][0]
            number, data = 9, kind + struct.pack("<Q", len(items)) + b"".join(item for _, item in items)
        case str():
            number, data = 8, struct.pack("<Q", len(value.encode())) + value.encode()
        case bool():
            number, data = 7, bytes([value])
        case int():
            number, data = 4, struct.pack("<I", value)
        case float():
            number, data = 6, struct.pack("<f", value)
    return struct.pack("<I", number), data


def noise(kind: Type, width: int) -> bytes:
    """Blocks whose product with a row is about as large as the row's elements."""
    generator, scale = random.Random(width), 1 / kind.level / math.sqrt(width)
    blocks = bytearray(generator.randbytes(PERIOD * kind.size))
    for start in range(kind.scale_at, len(blocks), kind.size):
        for half in range(kind.halves):
            struct.pack_into("<e", blocks, start + 2 * half, generator.choice((scale, -scale)))
    return bytes(blocks)


def write(path: Path, shape: Shape, kind: Type, hollow: bool = False) -> None:
    """A hollow file's matrices are holes, which read as zeros and take no room."""
    matrices, small = tensors(shape)
    metadata = settings(shape, list(matrices))
    header = b"GGUF" + struct.pack("<IQQ", 3, len(matrices) + len(small), len(metadata))
    header += b"".join(typed(key)[1] + b"".join(typed(value)) for key, value in metadata.items())
    periods = {width: b"" if hollow else noise(kind, width) for width in {width for width, _ in matrices.values()}}
    listed = [
        (name, size, 0, 4 * math.prod(size), struct.pack("<f", fill) * 4096) for name, (size, fill) in small.items()
    ]
    for name, (width, rows) in matrices.items():
        listed.append((name, (width, rows), kind.number, width * rows // kind.weights * kind.size, periods[width]))

    offsets = [0]
    for name, size, number, length, _ in listed:
        header += typed(name)[1] + struct.pack(f"<I{len(size)}QIQ", len(size), *size, number, offsets[-1])
        offsets.append(offsets[-1] + length + -length % 32)
    start = len(header) + -len(header) % 32
    with path.open("wb") as file:
        file.write(header)
        for (*_, length, period), offset in zip(listed, offsets, strict=False):
            file.seek(start + offset)
            for done in range(0, length, len(period)) if period else ():
                file.write(period[: length - done])
        file.truncate(start + offsets[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", choices=SHAPES)
    parser.add_argument("type", choices=TYPES)
    parser.add_argument("path", type=Path)
    parser.add_argument("--layers", type=int, help="keep only the first layers")
    parser.add_argument("--hollow", action="store_true", help="write no weights, for `tokmill plan`")
    args = parser.parse_args()
    shape = SHAPES[args.model]
    write(args.path, replace(shape, layers=args.layers or shape.layers), TYPES[args.type], args.hollow)


if __name__ == "__main__":
    main()
