#!/usr/bin/env bash
# Runs doctor, the GPU tests and the benchmark, and prints their output as Markdown: gpu-check.sh BIN_FOLDER [BENCH_OPTION...]
# Each runs even if one before it fails. Exits 1 if any did.
set -uo pipefail
bin=$1 source=$(realpath "$(dirname "$0")/..") status=0
shift

section() {
    local title=$1 output outcome=passed
    shift
    output=$("$@" 2>&1) || { outcome=failed status=1; }
    printf '### %s: %s\n\n' "$title" "$outcome"
    # Indented, it is a code block, whatever it holds.
    tail -n 60 <<< "$output" | tr '\r' '\n' | sed 's/^/    /'
    echo
}

# Without a GPU that torch can use, the tests would be skipped, and pass.
section "The GPU" "$bin/python" -c 'import torch; print(torch.cuda.get_device_name(), "with torch", torch.__version__)'
section "Doctor" "$bin/mfarm-gate" doctor --device=cuda
section "The GPU tests" "$bin/pytest" --quiet -m gpu "$source/tests/scoring"
section "The benchmark" "$bin/python" "$source/bench/gpu.py" "$@"
exit "$status"
