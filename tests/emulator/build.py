"""Build one CUDA or Metal kernel as a shared library for the emulator.

    build.py SOURCE ARCHITECTURE LIBRARY

Only what g++ cannot read is rewritten: inline PTX, and Metal's attributes and threadgroup variables.
"""

import os
import re
import sys

INCLUDE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")
FLAGS = [
    *("-std=c++17", "-O1", "-mf16c", "-mfma", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing"),
    # A fiber has 32 KiB.
    "-Werror=frame-larger-than=12000",
    *("-fsanitize=bounds-strict,alignment", "-fsanitize-undefined-trap-on-error"),
    *("-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fvisibility=hidden", "-fPIC", "-shared", "-pipe"),
]
METAL_BUILTINS = {
    "threadgroup_position_in_grid": "uint3{emulator::position.block, 0, 0}",
    "threadgroups_per_grid": "uint3{emulator::position.blocks, 1, 1}",
    "thread_index_in_threadgroup": "emulator::position.member",
}


def instruction(match: re.Match[str]) -> str:
    """An `asm` statement as a call of its function in ptx.h."""
    operands = re.findall(r'"[=+]?\w"\((.*?)\)(?=\s*(?:[,:]|$))', match["operands"])
    arguments = ", ".join(operands[int(index)] for index in re.findall(r"%(\d+)", match["pattern"]))
    return f"ptx::{match['name'].replace('.', '_')}({arguments});"


def entry(name: str, threads: str, types: list[str], arguments: list[str]) -> str:
    sizes = ", ".join(f"sizeof({kind})" for kind in types)
    return f"""
EMULATOR_SHARED __attribute__((used)) char never_empty;
static const unsigned sizes[] = {{{sizes}}};
static void run_thread(void* const* parameters) {{ {name}({", ".join(arguments)}); }}
extern "C" __attribute__((visibility("default"))) const emulator::Entry entry = {{
    "{name}", {threads}, {len(types)}, sizes, run_thread, __start_shared_memory, __stop_shared_memory}};
"""


def from_cuda(source: str) -> str:
    source = re.sub(
        r'asm(?: volatile)?\("(?P<name>[\w.]+)(?P<pattern>[^"]*)"(?P<operands>[^;]*)\);', instruction, source
    )
    [(threads, name, parameters)] = re.findall(r"__launch_bounds__\((\w+).*\)\s+(\w+)\(([^)]*)\)", source)
    types = [parameter.rsplit(maxsplit=1)[0] for parameter in parameters.split(",\n")]
    arguments = [f"*({kind}*)parameters[{index}]" for index, kind in enumerate(types)]
    return f'#include "cuda.h"\n{source}{entry(name, threads, types, arguments)}'


def from_metal(source: str) -> str:
    """Slot n gets the launch's parameter n, as it gets binding n from wgpu."""
    [(name, parameters)] = re.findall(r"kernel void (\w+)\(([^{]*)\) \{", source)
    types, arguments = {}, []
    for kind, attribute, slot in re.findall(r"\s*([^,]+) \w+ \[\[(\w+)(?:\((\d+)\))?\]\]", parameters):
        if attribute == "buffer":
            types[int(slot)] = kind.removesuffix("&")
            arguments.append(f"*({types[int(slot)]}*)parameters[{slot}]")
        else:
            arguments.append(METAL_BUILTINS[attribute])
    source = re.sub(r" \[\[.*?\]\]", "", source)
    source = re.sub(r"threadgroup (\w+ \w+;)", r"EMULATOR_SHARED \1", source)
    # Inlining all that Metal would makes g++ slow.
    source = source.replace("__attribute__((always_inline))", "")
    return source + entry(name, "THREADS", [types[slot] for slot in range(len(types))], arguments)


def main(path: str, architecture: str, library: str) -> int:
    stem, extension = os.path.splitext(path)
    with open(path) as source, open(f"{stem}.cpp", "w") as rewritten:
        rewritten.write((from_metal if extension == ".metal" else from_cuda)(source.read()))
    driver = os.path.join(os.path.dirname(library), "..", "libcuda.so")
    command = ["g++", *FLAGS, f"-D__CUDA_ARCH__={architecture}", f"-I{INCLUDE}", f"{stem}.cpp", "-o", f"{stem}.so"]
    os.dup2(os.open(f"{stem}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stderr.fileno())
    if os.spawnvp(os.P_WAIT, "g++", [*command, "-nostdlib", driver]) != 0:
        return 1
    os.replace(f"{stem}.so", library)
    for leftover in (path, f"{stem}.cpp", f"{stem}.log"):
        os.remove(leftover)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
