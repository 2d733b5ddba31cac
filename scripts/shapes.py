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
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

Setting = bool | int | float | str | list[int] | list[bool] | list[str]
Size = tuple[int, ...]
# The file's noise repeats after so many blocks.
PERIOD = 1 << 15
# No two experts of a router may have the same row, so this is a prime.
ROUTER_PERIOD = 65537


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
    experts: int = 0
    used_experts: int = 0

    def scaled_to(self, layers: int) -> "Shape":
        """Fewer layers and as many times fewer words, so that a token's time is divided as in the whole model."""
        words = self.vocabulary * layers // self.layers
        return replace(self, layers=layers, vocabulary=words - words % 64)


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


@dataclass
class Contents:
    """A file's tensors and keys. A size goes from the width outwards."""

    matrices: dict[str, Size] = field(default_factory=dict)
    # The f32 tensors, with the value that fills each.
    small: dict[str, tuple[Size, float]] = field(default_factory=dict)
    # Without the architecture's prefix.
    keys: dict[str, Setting] = field(default_factory=dict)

    def add_layer(self, layer: int, matrices: dict[str, Size], norms: dict[str, int]) -> None:
        self.matrices |= {f"blk.{layer}.{name}.weight": size for name, size in matrices.items()}
        self.small |= {f"blk.{layer}.{name}_norm.weight": ((size,), 1.0) for name, size in norms.items()}


SHAPES = {
    "smollm2-360m": Shape("llama", 32, 960, 2560, 15, 5, 64, 49152, True),
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 3072, 16, 8, 128, 151936, True),
    "qwen3-1.7b": Shape("qwen3", 28, 2048, 6144, 16, 8, 128, 151936, True),
    "qwen3-8b": Shape("qwen3", 36, 4096, 12288, 32, 8, 128, 151936, False),
    "qwen3-30b-a3b": Shape("qwen3moe", 48, 2048, 768, 32, 4, 128, 151936, False, experts=128, used_experts=8),
    "bonsai2-2b": Shape("qwen35", 24, 2048, 6144, 8, 2, 256, 248320, True, 16, 512),
    "bonsai2-27b": Shape("qwen35", 64, 5120, 17408, 24, 4, 256, 248320, False, 48, 1024),
    "gemma4-e2b": Shape("gemma4", 35, 1536, 6144, 8, 1, 256, 262144, True),
    "lfm2-1.2b": Shape("lfm2", 16, 2048, 8192, 32, 8, 64, 65536, True),
    "gpt-oss-20b": Shape("gpt-oss", 24, 2880, 2880, 64, 8, 64, 201088, False, experts=32, used_experts=4),
}
TYPES = {
    "f16": Type(1, 1, 2, 0, 1.0),
    "q8_0": Type(8, 32, 34, 0, 74.0),
    "q4_0": Type(2, 32, 18, 0, 4.6),
    "q4_k": Type(12, 256, 144, 0, 320.0, halves=2),
    "q6_k": Type(14, 256, 210, 208, 1370.0),
    "q2_0": Type(42, 64, 18, 0, 1.2),
    "ptq1_0": Type(143, 128, 28, 26, 0.8),
    "iq3_s": Type(21, 256, 110, 0, 140.0),
    "iq2_xxs": Type(16, 256, 66, 0, 48.0),
    "iq1_s": Type(19, 256, 50, 0, 7.0),
}
# gpt-oss has its experts in this type, whatever the rest is in. Its scale is one byte, a power of two.
MXFP4 = Type(39, 32, 17, 0, 2.9)
# Routers are in this type.
F32 = Type(0, 1, 4, 0, 1.0)
# The mixture of Q4_K and Q6_K that most people download.
Q4_K_M = "q4_k_m"


def attention(shape: Shape) -> dict[str, Size]:
    queries = shape.heads * shape.head_width
    keys = shape.kv_heads * shape.head_width
    return {
        "attn_q": (shape.width, queries),
        "attn_output": (queries, shape.width),
        "attn_k": (shape.width, keys),
        "attn_v": (shape.width, keys),
    }


def feed_forward(width: int, inner: int) -> dict[str, Size]:
    return {"ffn_gate": (width, inner), "ffn_up": (width, inner), "ffn_down": (inner, width)}


def head_norms(shape: Shape) -> dict[str, int]:
    return {"attn_q": shape.head_width, "attn_k": shape.head_width}


def add_llama(shape: Shape, contents: Contents) -> None:
    """Qwen3 too, which norms its heads."""
    norms = {"attn": shape.width, "ffn": shape.width} | (head_norms(shape) if shape.architecture == "qwen3" else {})
    for layer in range(shape.layers):
        contents.add_layer(layer, feed_forward(shape.width, shape.inner) | attention(shape), norms)


def experts(shape: Shape) -> dict[str, Size]:
    stacks = {f"{name}_exps": (*size, shape.experts) for name, size in feed_forward(shape.width, shape.inner).items()}
    return stacks | {"ffn_gate_inp": (shape.width, shape.experts)}


def add_qwen3_moe(shape: Shape, contents: Contents) -> None:
    norms = {"attn": shape.width, "ffn": shape.width} | head_norms(shape)
    for layer in range(shape.layers):
        contents.add_layer(layer, attention(shape) | experts(shape), norms)


def add_qwen35(shape: Shape, contents: Contents) -> None:
    width = shape.width
    values = 128 * shape.value_heads
    for layer in range(shape.layers):
        own = feed_forward(width, shape.inner)
        norms = {"attn": width, "post_attention": width}
        if layer % 4 == 3:
            own |= attention(shape) | {"attn_q": (width, 2 * shape.heads * shape.head_width)}
            norms |= head_norms(shape)
        else:
            own |= {"attn_qkv": (width, 4096 + values), "attn_gate": (width, values), "ssm_out": (values, width)}
            norms["ssm"] = 128
            for name in ("alpha", "beta"):
                contents.small[f"blk.{layer}.ssm_{name}.weight"] = (width, shape.value_heads), 0.001
            contents.small[f"blk.{layer}.ssm_conv1d.weight"] = (4, 4096 + values), 0.25
            contents.small[f"blk.{layer}.ssm_a"] = (shape.value_heads,), -0.2
            contents.small[f"blk.{layer}.ssm_dt.bias"] = (shape.value_heads,), 0.2
        contents.add_layer(layer, own, norms)
    contents.keys |= {
        "full_attention_interval": 4,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": 16,
        "ssm.time_step_rank": shape.value_heads,
        "ssm.inner_size": values,
    }


def add_gemma4(shape: Shape, contents: Contents) -> None:
    width = shape.width
    full_head_width = 512
    per_layer_width = 256
    # The later layers read the caches of these, and have a feed-forward block twice as wide.
    caching_layers = min(15, shape.layers)
    is_sliding = [layer % 5 != 4 for layer in range(shape.layers)]
    inner = [shape.inner * (1 if layer < caching_layers else 2) for layer in range(shape.layers)]

    contents.matrices["per_layer_token_embd.weight"] = (shape.layers * per_layer_width, shape.vocabulary)
    contents.matrices["per_layer_model_proj.weight"] = (width, shape.layers * per_layer_width)
    contents.small["per_layer_proj_norm.weight"] = (per_layer_width,), 1.0
    contents.small["rope_freqs.weight"] = (full_head_width // 2,), 1.0
    for layer in range(shape.layers):
        heads = shape if is_sliding[layer] else replace(shape, head_width=full_head_width)
        own = attention(heads) | feed_forward(width, inner[layer])
        own |= {"inp_gate": (width, per_layer_width), "proj": (per_layer_width, width)}
        norms = dict.fromkeys(["attn", "post_attention", "ffn", "post_ffw", "post"], width) | head_norms(heads)
        contents.add_layer(layer, own, norms)
        contents.small[f"blk.{layer}.layer_output_scale.weight"] = (1,), 0.5
    contents.keys |= {
        "feed_forward_length": inner,
        "embedding_length_per_layer_input": per_layer_width,
        "final_logit_softcapping": 30.0,
        "attention.shared_kv_layers": shape.layers - caching_layers,
        "attention.sliding_window": 512,
        "attention.sliding_window_pattern": is_sliding,
        "rope.freq_base_swa": 1e4,
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        contents.keys |= {key: full_head_width, f"{key}_swa": shape.head_width}


def add_lfm2(shape: Shape, contents: Contents) -> None:
    width = shape.width
    taps = 3
    kv_heads = [shape.kv_heads if layer in (2, 5, 8, 10, 12, 14) else 0 for layer in range(shape.layers)]
    contents.small["token_embd_norm.weight"] = contents.small.pop("output_norm.weight")
    for layer in range(shape.layers):
        contents.add_layer(layer, feed_forward(width, shape.inner), {"attn": width, "ffn": width})
        if kv_heads[layer]:
            contents.add_layer(layer, attention(shape), head_norms(shape))
        else:
            contents.add_layer(
                layer, {"shortconv.in_proj": (width, 3 * width), "shortconv.out_proj": (width, width)}, {}
            )
            contents.small[f"blk.{layer}.shortconv.conv.weight"] = (taps, width), 1 / taps
    contents.keys |= {"attention.head_count_kv": kv_heads, "shortconv.l_cache": taps}


def add_gpt_oss(shape: Shape, contents: Contents) -> None:
    own = attention(shape) | experts(shape)
    for layer in range(shape.layers):
        contents.add_layer(layer, own, {"attn": shape.width, "post_attention": shape.width})
        contents.small |= {f"blk.{layer}.{name}.bias": (size[1:], 0.01) for name, size in own.items()}
        contents.small[f"blk.{layer}.attn_sinks.weight"] = (shape.heads,), 1.0
    contents.keys |= {
        "attention.sliding_window": 128,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 32.0,
        "rope.scaling.original_context_length": 4096,
    }


ARCHITECTURES = {
    "llama": add_llama,
    "qwen3": add_llama,
    "qwen3moe": add_qwen3_moe,
    "qwen35": add_qwen35,
    "gemma4": add_gemma4,
    "lfm2": add_lfm2,
    "gpt-oss": add_gpt_oss,
}


def contents_of(shape: Shape) -> Contents:
    contents = Contents()
    contents.matrices["token_embd.weight"] = (shape.width, shape.vocabulary)
    if not shape.tied:
        contents.matrices["output.weight"] = (shape.width, shape.vocabulary)
    contents.small["output_norm.weight"] = (shape.width,), 1.0
    contents.keys = {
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
    if shape.experts:
        contents.keys |= {
            "expert_count": shape.experts,
            "expert_used_count": shape.used_experts,
            "expert_feed_forward_length": shape.inner,
        }
    ARCHITECTURES[shape.architecture](shape, contents)
    return contents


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


def settings(shape: Shape, contents: Contents) -> dict[str, Setting]:
    rotation: dict[str, Setting] = {}
    if shape.block:
        matrices = list(contents.matrices)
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
        **{f"{shape.architecture}.{key}": value for key, value in contents.keys.items()},
        **{f"prism.hadamard.{key}": value for key, value in rotation.items()},
    }


def typed(value: Setting) -> tuple[bytes, bytes]:
    """A value's type and contents, as GGUF stores them."""
    match value:
        case list():
            items = [typed(item) for item in value]
            # llama.cpp wants a lone number unsigned, and those of a list signed.
            kind = struct.pack("<I", 5) if type(value[0]) is int else items[0][0]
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


@cache
def noise(kind: Type, width: int) -> bytes:
    """Blocks whose product with a row is about as large as the row's elements."""
    generator, scale = random.Random(width), 1 / kind.level / math.sqrt(width)
    if kind == F32:
        return struct.pack(f"<{ROUTER_PERIOD}f", *(generator.gauss(0, scale) for _ in range(ROUTER_PERIOD)))
    blocks = bytearray(generator.randbytes(PERIOD * kind.size))
    if kind == MXFP4:
        blocks[:: kind.size] = bytes([127 + round(math.log2(scale))]) * PERIOD
        return bytes(blocks)
    for start in range(kind.scale_at, len(blocks), kind.size):
        for half in range(kind.halves):
            struct.pack_into("<e", blocks, start + 2 * half, generator.choice((scale, -scale)))
    return bytes(blocks)


def has_more_bits(name: str, shape: Shape) -> bool:
    """Whether Q4_K_M has Q6_K here: the head, and values and down projections in the outer layers and every third."""
    if not name.startswith("blk."):
        return name == ("token_embd.weight" if shape.tied else "output.weight")
    _, number, role = name.split(".", 2)
    layer = int(number)
    eighth = shape.layers // 8
    is_chosen = layer < eighth or layer >= 7 * shape.layers // 8 or (layer - eighth) % 3 == 2
    return is_chosen and role.startswith(("attn_v", "ffn_down"))


def type_of(name: str, shape: Shape, kind: str) -> Type:
    """The type of a matrix, in a file that is published as `kind`."""
    if "ffn_gate_inp" in name:
        return F32
    if shape.architecture == "gpt-oss" and "_exps" in name:
        return MXFP4
    if kind != Q4_K_M:
        return TYPES[kind]
    if name.startswith("per_layer_model_proj"):
        return TYPES["f16"]
    return TYPES["q6_k" if has_more_bits(name, shape) else "q4_k"]


def write(path: Path, shape: Shape, kind: str, hollow: bool = False) -> None:
    """A hollow file's matrices are holes, which read as zeros and take no room."""
    contents = contents_of(shape)
    metadata = settings(shape, contents)
    header = b"GGUF" + struct.pack("<IQQ", 3, len(contents.matrices) + len(contents.small), len(metadata))
    header += b"".join(typed(key)[1] + b"".join(typed(value)) for key, value in metadata.items())
    listed = [
        (name, size, 0, 4 * math.prod(size), struct.pack("<f", fill) * 4096)
        for name, (size, fill) in contents.small.items()
    ]
    for name, size in contents.matrices.items():
        stored = type_of(name, shape, kind)
        if size[0] % stored.weights:
            raise SystemExit(f"{name} is {size[0]} wide, which is no multiple of this type's {stored.weights}")
        length = math.prod(size) // stored.weights * stored.size
        listed.append((name, size, stored.number, length, b"" if hollow else noise(stored, size[0])))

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
    parser.add_argument("type", choices=[*TYPES, Q4_K_M])
    parser.add_argument("path", type=Path)
    fewer = parser.add_mutually_exclusive_group()
    fewer.add_argument("--layers", type=int, help="keep only the first layers")
    fewer.add_argument("--scale-to", type=int, metavar="LAYERS", help="the same, with a vocabulary in proportion")
    parser.add_argument("--hollow", action="store_true", help="write no weights, for `tokmill plan`")
    args = parser.parse_args()
    shape = SHAPES[args.model]
    shape = shape.scaled_to(args.scale_to) if args.scale_to else shape
    write(args.path, replace(shape, layers=args.layers or shape.layers), args.type, args.hollow)


if __name__ == "__main__":
    main()
