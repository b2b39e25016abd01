name: mfarm-gate GPU check
description: Runs doctor, the GPU tests and the benchmark, and puts their output in the job's summary.

runs:
  using: composite
  steps:
    - name: Install mfarm-gate, with torch and the tests
      shell: bash
      run: make --directory "$GITHUB_ACTION_PATH/../../.." install

    - name: Check and measure
      shell: bash
      run: |
        "$GITHUB_ACTION_PATH/../../gpu-check.sh" "$GITHUB_ACTION_PATH/../../../.venv/bin" | tee --append "$GITHUB_STEP_SUMMARY"
