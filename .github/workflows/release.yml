# Builds and tries the packages of each platform. For a tag such as v0.1.0, it also publishes them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  package:
    strategy:
      matrix:
        # The oldest Linux that is offered, since a package needs the glibc that it was built with.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-14]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install the Rust that Cargo.toml names
        run: rustup default "$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)"
      - run: make package test-package
      - name: Check that the tag is the packages' version
        if: github.ref_type == 'tag'
        run: ls dist/calve-"${GITHUB_REF_NAME#v}"-*.whl dist/dbt_calve-"${GITHUB_REF_NAME#v}"-*.whl
      - name: Keep one copy of the adapter, which is the same everywhere
        if: matrix.runner != 'ubuntu-22.04'
        run: rm dist/dbt_calve-*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/

  publish:
    if: github.ref_type == 'tag'
    needs: package
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
      # For PyPI's trusted publishing.
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Make the GitHub release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum -- *) > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes dist/* SHA256SUMS
          rm dist/*.tar.gz
      - uses: pypa/gh-action-pypi-publish@release/v1
