# shellcheck shell=bash disable=SC2034,SC2154
# Finds Wine and a Rust that builds for Windows, or installs them into .tools. It needs tools.sh, and no root.

# Sets `windows_cargo` and `for_windows`, which go before and after a cargo command, and `windows_dir` to the folder of
# what it builds. Where rustup has not added the target, a second toolchain builds the standard library from source.
need_mingw_target() {
  local target=x86_64-pc-windows-gnu rust=$tools/windows-rust
  windows_dir=$PWD/target/windows/$target/debug
  windows_cargo=(env CARGO_TARGET_DIR="$PWD/target/windows")
  for_windows=(--target "$target")
  if [[ ! -d $(rustc --print sysroot)/lib/rustlib/$target ]]; then
    [[ -d $rust ]] || conda_install windows-rust --no-deps {rust,rust-src,rust-std-x86_64-unknown-linux-gnu}=1.96 || return
    windows_cargo+=(PATH="$rust/bin:$PATH" RUSTC_BOOTSTRAP=1 CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=gcc)
    for_windows+=(-Zbuild-std)
  fi
  windows_cargo+=(cargo)
}

# Sets `wine` and `wineserver`. Rust's standard library needs a DLL that Wine 8.0 lacks.
need_wine() {
  local version
  version=$(wine --version 2>/dev/null | grep -o '[0-9]\+' | head -1) || true
  if ((version >= 9)); then
    wine=$(command -v wine) wineserver=$(command -v wineserver)
    return
  fi
  wine=$tools/wine/usr/lib/wine/wine64 wineserver=$tools/wine/usr/lib/wine/wineserver64
  [[ -f $tools/wine/complete ]] || unpack_debian_wine "$tools/wine"
  export WINELOADER=$wine WINESERVER=$wineserver
}

# unpack_debian_wine FOLDER: Debian 13's Wine 10, with the C library that it was built for. apt's own state stays as it is.
unpack_debian_wine() (
  local root=$1 libraries=$1/usr/lib/x86_64-linux-gnu
  local loader=$libraries/ld-linux-x86-64.so.2 zlib=$libraries/wine/x86_64-windows/zlib1.dll
  rm -rf "$root"
  mkdir -p "$root/apt/lists/partial"
  cd "$root/apt" || exit
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian trixie main" >sources.list
  local apt=(apt-get -qq -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=- -o Dir::Cache="$PWD"
    -o Dir::State::Lists="$PWD/lists" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" download {libc6,libunwind8,libwine,libz-mingw-w64,patchelf,wine64}/trixie
  for package in *.deb; do dpkg --extract "$package" "$root"; done
  cd "$root" || exit
  rm -r apt

  # Wine starts its programs itself, so each must name that C library.
  patchelf=("$loader" --library-path "$libraries" usr/bin/patchelf)
  "${patchelf[@]}" --set-interpreter "$loader" --force-rpath --set-rpath "$libraries" usr/lib/wine/wine{,server}64
  # Away from /usr, it looks for its server and its data in these places.
  ln -sf wineserver64 usr/lib/wine/wineserver
  ln -sfn . usr/share/wine/wine
  # The package's install script would add zlib, marked as one of Wine's own DLLs.
  cp --remove-destination usr/x86_64-w64-mingw32/lib/zlib1.dll "$zlib"
  printf 'Wine builtin DLL' | dd of="$zlib" bs=32 seek=2 conv=sync,notrunc status=none
  touch complete
)
