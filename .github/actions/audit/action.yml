name: mfarm-gate audit
description: Audits a registered model version for fairness. The step fails unless it is approved.

inputs:
  model:
    description: models:/NAME/3 or models:/NAME@ALIAS.
    required: true
  config:
    description: The path of gate.yaml, which names the model's policy and benchmarks.
    default: gate.yaml
  runner:
    description: docker, or local if `command` is an installation with torch.
    default: docker
  device:
    description: auto, cpu or cuda.
    default: auto
  junit:
    description: Where to write the JUnit file.
    default: mfarm-gate.xml
  command:
    description: The path of an installed mfarm-gate. By default the action installs its own, with python3.
    default: ""

outputs:
  verdict:
    description: approved, blocked, inconclusive or error.
    value: ${{ steps.audit.outputs.verdict }}
  reason:
    description: Why, on one line. It quotes users' names, so pass it to a shell through `env`.
    value: ${{ steps.audit.outputs.reason }}
  run-id:
    description: The audit's MLflow run.
    value: ${{ steps.audit.outputs.run-id }}
  mfarm:
    description: The worst cell's mFARM. Empty if the audit stopped early.
    value: ${{ steps.audit.outputs.mfarm }}
  fab:
    description: The worst cell's FAB. Empty likewise.
    value: ${{ steps.audit.outputs.fab }}

runs:
  using: composite
  steps:
    - name: Install mfarm-gate
      id: install
      shell: bash
      env:
        COMMAND: ${{ inputs.command }}
      run: |
        "$GITHUB_ACTION_PATH/../../command.sh"

    # Inputs arrive as variables and follow "--", so a model's name stays text.
    - name: Audit
      id: audit
      shell: bash
      env:
        COMMAND: ${{ steps.install.outputs.command }}
        MODEL: ${{ inputs.model }}
        CONFIG: ${{ inputs.config }}
        RUNNER: ${{ inputs.runner }}
        DEVICE: ${{ inputs.device }}
        JUNIT: ${{ inputs.junit }}
      run: |
        exec "$COMMAND" audit --github --config="$CONFIG" --runner="$RUNNER" --device="$DEVICE" \
          --junit="$JUNIT" -- "$MODEL"
