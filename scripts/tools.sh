# shellcheck shell=bash disable=SC2034
# Finds the tools that the tests use, or installs them into .tools. Nothing here needs root.

tools=$PWD/.tools
export PATH=$PATH:$tools/python/bin
# The sources of the kernels that have run on the emulator.
recorded=$PWD/target/emulator/recorded
# Every script builds the same crates, or their dependencies would be built again with other features.
native=(--locked --workspace --exclude=tokmill-{bindgen,fuzz,wasm,{encoders,glue,grammar}-wasm})

step() {
  printf '\n==> %(%T)T %.160s\n' -1 "$*"
  "$@"
}

# leave_out_slow PATTERN: sets `left_out` to the flags with which Rust's tests skip those in tests/slow.txt that
# have the pattern, and names them. With TOKMILL_TEST_ALL=1 there are none.
leave_out_slow() {
  left_out=()
  [[ -z ${TOKMILL_TEST_ALL:-} ]] || return 0
  local name
  while read -r name; do
    echo "SKIPPED $name: it needs TOKMILL_TEST_ALL=1"
    left_out+=("--skip=$name")
  done < <(grep -v '^#' tests/slow.txt | grep -E "$1")
}

# pip_install PACKAGE...
pip_install() {
  [[ -x $tools/python/bin/pip ]] || python3 -m venv "$tools/python" || return
  "$tools/python/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# conda_install FOLDER PACKAGE...
conda_install() {
  local installer
  installer=$(command -v micromamba || command -v mamba || command -v conda) || return
  "$installer" create --quiet --yes --prefix "$tools/$1" --override-channels --channel conda-forge "${@:2}" >/dev/null
}

# need_tool COMMAND PYPI_PACKAGE
need_tool() {
  "$1" --version &>/dev/null || pip_install "$2"
}

# need_conda_tool COMMAND CONDA_PACKAGE
need_conda_tool() {
  PATH=$PATH:$tools/$1/bin
  "$1" --version &>/dev/null || conda_install "$1" "$2"
}

# Sets `nvidia` to the folder of NVIDIA's wheels.
need_nvidia_compilers() {
  for nvidia in "$tools"/python/lib/python3*/site-packages/nvidia; do
    [[ -x $nvidia/cuda_nvcc/bin/ptxas && -d $nvidia/cuda_nvrtc ]] && return
  done
  [[ ${1:-} != again ]] && pip_install nvidia-cuda-{nvrtc,nvcc}-cu12'>=12.8' && need_nvidia_compilers again
}

# Sets `clang` to one that knows C++ for OpenCL 2021.
need_clang() {
  for clang in clang "$tools/clang/bin/clang"; do
    (($("$clang" -dumpversion 2>/dev/null | cut -d. -f1) + 0 >= 16)) && return
  done
  conda_install clang 'clang>=19,<21'
}

# need_target TARGET [PART]: sets `cross` to a command prefix under which cargo knows the target, with a second
# toolchain if the first lacks it or that further part, and `cross_dir` to the folder that it builds in.
need_target() {
  cross_dir=$PWD/target/cross
  cross=(env CARGO_TARGET_DIR="$cross_dir")
  has_parts "$(rustc --print sysroot)" "$@" && return
  has_parts "$tools/cross" "$@" || conda_install cross --no-deps \
    {rust,rust-src,rust-std-{aarch64-apple-darwin,wasm32-unknown-unknown,x86_64-{pc-windows-msvc,unknown-linux-gnu}}}=1.96 || return
  cross+=(PATH="$tools/cross/bin:$PATH")
}

# has_parts SYSROOT PART...
has_parts() {
  local part
  for part in "${@:2}"; do
    [[ -d $1/lib/rustlib/$part ]] || return
  done
}

has_wasm_opt() {
  (($(wasm-opt --version 2>/dev/null | awk '{ print $3 }') + 0 >= 121))
}

# As need_target, with all else that the npm package's wasm is built with.
need_wasm() {
  # It goes first, since the system's may be too old.
  PATH=$tools/wasm-opt/bin:$PATH
  if ! has_wasm_opt && ! conda_install wasm-opt binaryen=121; then
    echo "There is no wasm-opt of version 121 or later here: install binaryen, or micromamba to get it by itself" >&2
    return 1
  fi
  if ! need_target wasm32-unknown-unknown src/rust/library; then
    echo "Rust lacks parts for wasm here: run 'rustup target add wasm32-unknown-unknown; rustup component add rust-src'" >&2
    return 1
  fi
}

# wasm_cargo gpu|cpu COMMAND ARGUMENT...: runs cargo as the npm package's modules for that back end are built.
# The output is in $cross_dir/gpu or $cross_dir/cpu, since in one folder each would undo the other. It needs need_wasm.
wasm_cargo() {
  # Not in a config file, which a user's own RUSTFLAGS would silently replace.
  local flags="-C target-feature=+simd128 --remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"
  # Inlining is left to LLVM, which knows whether a caller is built for size. A panic names its file but not its line.
  flags+=" -Z inline-mir=no -Z location-detail=file"
  local options=(--locked --target wasm32-unknown-unknown --profile web --config web/small.toml)
  if [[ $1 == gpu ]]; then
    flags+=" --cfg tokmill_without_cpu"
  else
    # web/bindgen tells the two instruction sets apart by the names of their functions.
    flags+=" --cfg tokmill_both_simd -C symbol-mangling-version=v0 -Z merge-functions=disabled"
    options+=(--no-default-features --config web/threads.toml)
  fi
  # Stable Rust has no threads for wasm, and RUSTC_BOOTSTRAP lets it use the unstable options.
  "${cross[@]}" CARGO_TARGET_DIR="$cross_dir/$1" RUSTC_BOOTSTRAP=1 RUSTFLAGS="$flags" cargo "$2" "${options[@]}" "${@:3}"
}

has_chromium() {
  [[ -n ${CHROMIUM:-} ]] || [[ -n $(command -v chromium chromium-browser google-chrome) ]]
}

need_npm_packages() {
  [[ web/node_modules/.package-lock.json -nt web/package-lock.json ]] || npm ci --prefix web --ignore-scripts
}

# need_gpu TOKMILL_BINARY: makes sure that wgpu has an adapter, with lavapipe if the machine has none.
need_gpu() {
  has_device "$1" wgpu && return
  [[ $(uname) == Linux ]] || return
  local manifest
  manifest=$tools/lavapipe/share/vulkan/icd.d/lvp_icd.$(uname -m).json
  [[ -f $manifest ]] || conda_install lavapipe 'mesa-lavapipe>=26' libvulkan-loader || return
  # The tests spend more time compiling shaders than running them.
  export VK_DRIVER_FILES=$manifest GALLIVM_PERF=nopt
  has_device "$1" wgpu && return
  # The machine has no Vulkan loader. Only that library goes on the path, so that the rest shadow nothing.
  mkdir -p "$tools/loader"
  ln -sf "$tools/lavapipe/lib/libvulkan.so.1" "$tools/loader/"
  export LD_LIBRARY_PATH=$tools/loader${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  has_device "$1" wgpu
}

# has_device TOKMILL_BINARY BACKEND
has_device() {
  local devices
  devices=$("$1" devices 2>/dev/null) && ! grep -q "^$2 *unavailable" <<<"$devices"
}
