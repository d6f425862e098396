# Builds and tests the packages for each platform on a tag, and leaves them in a draft release.
# It passes actionlint, and has never been run.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"
  RUST: "1.95"

defaults:
  run:
    shell: bash

jobs:
  # The labs need Debian, root and a kernel that takes the probes.
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      image: rust:1.95-bookworm
      options: --privileged --pid=host --cgroupns=host
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  linux:
    strategy:
      matrix:
        include:
          - {platform: linux-amd64, runner: ubuntu-24.04}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: cargo test --locked
      - run: cargo xtask dist --platform=${{ matrix.platform }}
      - run: .ci/smoke target/dist/termtrace
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: target/dist/termtrace

  laptops:
    strategy:
      matrix:
        include:
          - {platform: darwin-amd64, runner: macos-15-intel, program: termtrace}
          - {platform: darwin-arm64, runner: macos-15, program: termtrace}
          - {platform: windows-amd64, runner: windows-2025, program: termtrace.exe}
    runs-on: ${{ matrix.runner }}
    env:
      # A user's Windows may lack Visual C++'s library.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -Ctarget-feature=+crt-static
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUST" --profile minimal && rustup default "$RUST"
      - run: cargo build --locked --release --package=termtrace
      - run: sh .ci/smoke target/release/${{ matrix.program }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: target/release/${{ matrix.program }}

  release:
    needs: [checks, linux, laptops]
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/download-artifact@v4
        with:
          path: binaries
      - name: Pack the binaries that were tested
        run: |
          platforms=()
          for binary in binaries/*/*; do
            platforms+=("--platform=$(basename "$(dirname "$binary")")=$binary")
          done
          cargo xtask dist "${platforms[@]}" \
            --base-url="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - name: Make a draft release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          apt-get update && apt-get install --yes --no-install-recommends gh
          find target/dist -maxdepth 1 -type f -print0 |
            xargs -0 gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --notes ""
