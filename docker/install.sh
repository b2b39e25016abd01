#!/bin/sh
# Installs a lock file into the active environment, and leaves neither installer nor cache behind.
set -eu
pip install --quiet --no-cache-dir uv
uv pip install --quiet --python "$(command -v python)" --no-cache --no-deps --compile-bytecode --requirements "$1"
pip uninstall --quiet --yes uv
