# shellcheck shell=bash
# Finds the tools that the tests use, or installs them into .tools. Nothing here needs root.

tools=$PWD/.tools
export PATH=$PATH:$tools/python/bin

# need_tool COMMAND PYPI_PACKAGE
need_tool() {
  "$1" --version &>/dev/null && return
  [[ -x $tools/python/bin/pip ]] || python3 -m venv "$tools/python" || return
  "$tools/python/bin/pip" install --quiet --disable-pip-version-check "$2"
}

# conda_install FOLDER PACKAGE...
conda_install() {
  local installer
  installer=$(command -v micromamba || command -v mamba || command -v conda) || return
  "$installer" create --quiet --yes --prefix "$tools/$1" --override-channels --channel conda-forge "${@:2}" >/dev/null
}

# need_gpu TOKMILL_BINARY: makes sure that wgpu has an adapter, with lavapipe if the machine has none.
need_gpu() {
  has_adapter "$1" && return
  [[ $(uname) == Linux ]] || return
  local manifest
  manifest=$tools/lavapipe/share/vulkan/icd.d/lvp_icd.$(uname -m).json
  [[ -f $manifest ]] || conda_install lavapipe 'mesa-lavapipe>=26' libvulkan-loader || return
  export VK_DRIVER_FILES=$manifest
  has_adapter "$1" && return
  # The machine has no Vulkan loader. Only that library goes on the path, so that the rest shadow nothing.
  mkdir -p "$tools/loader"
  ln -sf "$tools/lavapipe/lib/libvulkan.so.1" "$tools/loader/"
  export LD_LIBRARY_PATH=$tools/loader${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  has_adapter "$1"
}

has_adapter() {
  local devices
  devices=$("$1" devices 2>/dev/null) && ! grep -q '^wgpu *unavailable' <<<"$devices"
}
