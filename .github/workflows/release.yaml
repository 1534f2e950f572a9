name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  linux:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - run: scripts/release linux "$GITHUB_REF_NAME" ${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        with: {name: "linux-${{ matrix.arch }}", path: target/dist}
  windows:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - run: scripts/release windows "$GITHUB_REF_NAME"
      # The repository's variable WINDOWS_BASE names the base image; see docs/windows.md.
      - if: vars.WINDOWS_BASE != ''
        env:
          BASE: ${{ vars.WINDOWS_BASE }}
        run: |
          docker buildx create --use
          docker buildx build --platform windows/amd64 --build-arg "BASE=$BASE" -f deploy/windows/Dockerfile \
            --output type=oci,dest=target/dist/nodeconfig-image-windows-amd64.tar target/x86_64-pc-windows-gnu/release
      - uses: actions/upload-artifact@v4
        with: {name: windows-amd64, path: target/dist}
  publish:
    needs: [linux, windows]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: target/dist, merge-multiple: true}
      - run: scripts/release common "$GITHUB_REF_NAME"
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag target/dist/*
        env:
          GH_TOKEN: ${{ github.token }}
