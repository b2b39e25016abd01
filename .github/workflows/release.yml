# Builds and publishes the images on a tag such as v0.1.0. docs/operating.md has the set-up.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency:
  group: release ${{ github.ref }}

jobs:
  images:
    name: Publish the images
    runs-on: ubuntu-24.04
    environment: release
    timeout-minutes: 60
    permissions:
      contents: read # to check out
      packages: write # where the registry is GitHub's own
    env:
      PREFIX: ${{ vars.IMAGE_PREFIX }}
      TAG: ${{ github.ref_name }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false

      - name: Check the tag and the settings
        run: |
          : "${PREFIX:?Set the variable IMAGE_PREFIX to REGISTRY/OWNER}"
          if ! grep --quiet --line-regexp --fixed-strings "__version__ = \"${TAG#v}\"" gate/__init__.py; then
            echo "The tag is not the version in gate/__init__.py. Correct one of them."
            exit 1
          fi

      - name: Make room for torch
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc /opt/hostedtoolcache/CodeQL

      - run: make images

      - name: Publish
        env:
          USERNAME: ${{ vars.IMAGE_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.IMAGE_PASSWORD || github.token }}
        shell: bash
        run: |
          docker login --username "$USERNAME" --password-stdin "${PREFIX%%/*}" <<< "$PASSWORD"
          docker/publish.sh "$PREFIX" "${TAG#v}" | sed 's/^/    /' >> "$GITHUB_STEP_SUMMARY"
