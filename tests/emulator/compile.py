"""Compile recorded CUDA kernels with NVIDIA's own NVRTC and ptxas, for every architecture.

    compile.py [--exact] NVIDIA_FOLDER SOURCE...

NVIDIA_FOLDER has the wheels nvidia-cuda-nvrtc-cu12 and nvidia-cuda-nvcc-cu12. A hand-written kernel fails if it
keeps anything in local memory. Unless it asks which architecture it is for, a kernel's PTX is made just once, which
halves the time; --exact makes it for each, as a user's machine does.
"""

import argparse
import ctypes
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

ARCHITECTURES = (75, 80, 90, 120)
# As `Compiler::load` gives them. The emulator's NVRTC insists on the same.
OPTIONS = ("-std=c++17", "-fmad=false")


class CompileError(Exception):
    pass


@cache
def load_nvrtc(nvidia: Path) -> ctypes.CDLL:
    for builtins in nvidia.glob("cuda_nvrtc/lib/libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(nvidia / "cuda_nvrtc/lib/libnvrtc.so.12"))


def to_ptx(nvidia: Path, source: str, architecture: int) -> bytes:
    nvrtc, program = load_nvrtc(nvidia), ctypes.c_void_p()

    def read(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value + 1)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value

    options = [option.encode() for option in (f"-arch=compute_{architecture}", *OPTIONS, "-w")]
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)):
            raise CompileError(read("ProgramLog").decode())
        return read("PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def assemble(nvidia: Path, ptx: bytes, architecture: int) -> tuple[int, int]:
    """The registers of a thread, and its bytes of local memory, spills included."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_bytes(ptx)
        command = [str(nvidia / "cuda_nvcc/bin/ptxas"), "-v", f"-arch=sm_{architecture}", "-fmad=false", "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise CompileError(done.stderr)
    [registers], [local] = (re.findall(rf"(\d+) {what}", done.stderr) for what in ("registers", "bytes stack frame"))
    return int(registers), int(local)


def check(nvidia: Path, exact: bool, path: Path) -> tuple[str, int, list[str]]:
    """The kernel's name, the most registers that it takes, and its faults."""
    source, ptx, most, faults = path.read_text(), b"", 0, []
    [name] = re.findall(r"__launch_bounds__\(.*\)\s+(\w+)\(", source)
    try:
        for architecture in ARCHITECTURES:
            if not ptx or exact or "__CUDA_ARCH__" in source:
                ptx = to_ptx(nvidia, source, architecture)
            registers, local = assemble(nvidia, ptx, architecture)
            most = max(most, registers)
            if local and not name.startswith("wgsl_"):
                faults.append(f"{path}: {name} has {local} bytes of local memory on sm_{architecture}")
    except CompileError as error:
        faults.append(f"{path}: {error}")
    return name, most, faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--exact", action="store_true")
    parser.add_argument("nvidia", type=Path)
    parser.add_argument("sources", type=Path, nargs="+")
    args = parser.parse_args()
    registers, faults = defaultdict(list), []
    with ProcessPoolExecutor() as pool:
        for name, most, own in pool.map(partial(check, args.nvidia.resolve(), args.exact), args.sources):
            registers[name].append(most)
            faults += own
    for name, counts in sorted(registers.items()):
        print(f"{name:24} {len(counts):4} variants, at most {max(counts):3} registers")
    print(
        *faults, f"{len(args.sources)} kernels for {len(ARCHITECTURES)} architectures, {len(faults)} faults", sep="\n"
    )
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
