name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
  packages: write
jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      # Where the images go, with its registry and no tag. GitHub's own registry needs neither secret.
      REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: ': "${REPOSITORY:?set the variable IMAGE_REPOSITORY in the settings of this repository}"'
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      # Before the login, so that no crate's build script runs beside the credentials.
      - run: make images
      - run: docker login "${REPOSITORY%%/*}" -u "$LOGIN" --password-stdin <<<"$PASSWORD"
        env:
          LOGIN: ${{ secrets.REGISTRY_USER || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - run: scripts/release "$GITHUB_REF_NAME" "$REPOSITORY"
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag target/dist/*
        env:
          GH_TOKEN: ${{ github.token }}
