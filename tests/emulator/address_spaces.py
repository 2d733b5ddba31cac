"""Check recorded Metal kernels with clang, as C++ for OpenCL, whose address spaces are as strict as Metal's.

address_spaces.py CLANG SOURCE...
"""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FLAGS = [
    *("-x", "clcpp", "-target", "spir64", "-cl-no-stdinc", "-fsyntax-only", "-Xclang", "-ast-dump"),
    *("-Werror", "-Wno-unknown-attributes", "-Wno-undefined-inline"),
    *("-fno-color-diagnostics", f"-I{Path(__file__).parent / 'include'}"),
]
# Each must be refused, or the check has stopped working.
MISTAKES = [
    "void wrong(threadgroup uint* shared) { device uint* other = shared; }",
    "void wrong(constant uint* fixed) { device const uint* other = fixed; }",
    "void wrong(uint* nowhere) {}",
]


def find_faults(clang: str, source: str) -> str:
    done = subprocess.run([clang, *FLAGS, "-"], input=source, capture_output=True, text=True)
    # OpenCL lets a pointer or a reference go without an address space, and Metal does not.
    unplaced = re.findall(
        r"(?:Var|Field)Decl .*:\d+(?: used| referenced)? (?!used|referenced)(\w+) '.*__generic", done.stdout
    )
    return done.stderr if done.returncode else "".join(f"{name} has no address space\n" for name in unplaced)


def main(clang: str, *paths: str) -> int:
    sources = [Path(path).read_text() for path in paths]
    with ThreadPoolExecutor(4) as pool:
        faults = [
            f"{path}: {own}"
            for path, own in zip(paths, pool.map(find_faults, [clang] * len(paths), sources), strict=True)
            if own
        ]
    faults += [
        f"this was let through: {mistake}" for mistake in MISTAKES if not find_faults(clang, sources[0] + mistake)
    ]
    print(*faults, f"{len(paths)} kernels, {len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
