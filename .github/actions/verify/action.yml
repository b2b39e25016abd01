name: mfarm-gate verify
description: Fails unless a registered version is approved now.

inputs:
  model:
    description: models:/NAME/3 or models:/NAME@ALIAS.
    required: true
  files:
    description: A folder to check against the approval, in place of the registry's files.
    default: registry # not empty, so that a variable that is not set cannot skip the check
  config:
    description: The path of gate.yaml.
    default: gate.yaml
  command:
    description: The path of an installed mfarm-gate. By default the action installs its own, with python3.
    default: ""

outputs:
  model:
    description: The approved version, by number. Pass it to a shell through `env`.
    value: ${{ steps.verify.outputs.model }}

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

    - name: Verify
      id: verify
      shell: bash
      env:
        COMMAND: ${{ steps.install.outputs.command }}
        MODEL: ${{ inputs.model }}
        CONFIG: ${{ inputs.config }}
        FILES: ${{ inputs.files }}
      run: |
        options=(--github --config="$CONFIG")
        [ "$FILES" = registry ] || options+=(--files="$FILES")
        exec "$COMMAND" verify "${options[@]}" -- "$MODEL"
