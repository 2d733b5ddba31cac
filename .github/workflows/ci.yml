name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: 0
  TOKMILL_STRICT: 1

defaults:
  run:
    shell: bash

jobs:
  # The linters, a software GPU, the emulator, NVIDIA's compilers, and the runner's Chrome.
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup update stable && rustup default stable
      - run: rustup target add aarch64-apple-darwin wasm32-unknown-unknown x86_64-pc-windows-msvc
      - run: rustup component add rust-src
      - run: sudo apt-get update && sudo apt-get install -y nginx-light pkg-config qemu-user valgrind
      - run: TOKMILL_TEST_ALL=1 TOKMILL_REAL_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct scripts/test

  # A GPU test says that it is skipped if the runner has no such device. Windows has DX12 in software.
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2022]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable && rustup default stable
      - run: cargo run --locked -p tokmill-cli --no-default-features -- devices
      - run: cargo run --locked -- devices
      - run: cargo test --locked

  release:
    strategy:
      fail-fast: false
      matrix:
        # The oldest Ubuntu gives a binary that runs on the most systems.
        os: [ubuntu-22.04, macos-15, windows-2022]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable && rustup default stable
      - run: scripts/gpu-bundle
      - uses: actions/upload-artifact@v4
        with:
          name: tokmill-${{ runner.os }}-${{ runner.arch }}
          if-no-files-found: error
          path: |
            target/release/tokmill
            target/release/tokmill.exe
            target/gpu-check.tar.gz
