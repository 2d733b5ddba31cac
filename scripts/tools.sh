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

# need_target TARGET: sets `cross` to a command prefix under which cargo knows the target, with a second toolchain
# if the first lacks it, and `cross_dir` to the folder that it builds in.
need_target() {
  cross_dir=$PWD/target/cross
  cross=(env CARGO_TARGET_DIR="$cross_dir")
  [[ -d $(rustc --print sysroot)/lib/rustlib/$1 ]] && return
  [[ -d $tools/cross/lib/rustlib/$1 ]] || conda_install cross --no-deps \
    {rust,rust-std-{aarch64-apple-darwin,wasm32-unknown-unknown,x86_64-{pc-windows-msvc,unknown-linux-gnu}}}=1.96 || return
  cross+=(PATH="$tools/cross/bin:$PATH")
}

# Sets `wasm_cargo` and `for_wasm`, which go before and after a cargo command to build as the npm package is built.
need_wasm() {
  if ! need_target wasm32-unknown-unknown; then
    echo "Rust has no wasm target here: run 'rustup target add wasm32-unknown-unknown'" >&2
    return 1
  fi
  # Not in a config file, which a user's own RUSTFLAGS would silently replace.
  local flags="-C target-feature=+simd128 --remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"
  # This makes the runtime 4% smaller. Its kernels, and what else gains by inlining, are marked `#[inline]`.
  flags+=" -C llvm-args=-inline-threshold=25"
  wasm_cargo=("${cross[@]}" RUSTFLAGS="$flags" cargo)
  for_wasm=(--target wasm32-unknown-unknown --profile web)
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
