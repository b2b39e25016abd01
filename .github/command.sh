#!/usr/bin/env bash
# Sets a step's output `command` to $COMMAND, or else to a new installation of this checkout's mfarm-gate.
set -euo pipefail
if [ -z "${COMMAND:-}" ]; then
    "$(dirname "$0")/install.sh" "$RUNNER_TEMP/mfarm-gate"
    COMMAND="$RUNNER_TEMP/mfarm-gate/bin/mfarm-gate"
fi
echo "command=$COMMAND" >> "$GITHUB_OUTPUT"
