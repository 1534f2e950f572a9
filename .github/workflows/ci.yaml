name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal -c clippy -c rustfmt && rustup default 1.95.0
      - run: .ci/run
  windows:
    runs-on: windows-2022
    timeout-minutes: 30
    env:
      NODECONFIG_THROWAWAY: "1"
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - run: cargo build --locked --bins --example standin
      - run: cargo test --locked --test windows -- --include-ignored
