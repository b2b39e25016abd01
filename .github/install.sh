#!/usr/bin/env bash
# Installs this checkout's mfarm-gate, without torch, into a new environment: install.sh FOLDER
set -euo pipefail
source="$(dirname "$0")/.."
python3 -m venv "$1"
"$1/bin/pip" install --quiet --disable-pip-version-check uv
"$1/bin/uv" pip install --quiet --python "$1/bin/python" --no-deps --requirements "$source/docker/service.lock" "$source/docker/slim"
