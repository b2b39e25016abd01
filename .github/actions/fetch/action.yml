name: mfarm-gate fetch
description: Writes a version's approved files to a folder, and fails without an approval.

inputs:
  model:
    description: models:/NAME/3 or models:/NAME@ALIAS.
    required: true
  out:
    description: The folder that the server will load.
    required: true
  config:
    description: The path of gate.yaml.
    default: gate.yaml
  command:
    description: The path of an installed mfarm-gate. By default the action installs its own, with python3.
    default: ""

outputs:
  model:
    description: The approved version, by number. Pass it to a shell through `env`.
    value: ${{ steps.fetch.outputs.model }}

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

    - name: Fetch
      id: fetch
      shell: bash
      env:
        COMMAND: ${{ steps.install.outputs.command }}
        MODEL: ${{ inputs.model }}
        CONFIG: ${{ inputs.config }}
        OUT: ${{ inputs.out }}
      run: |
        exec "$COMMAND" fetch --github --config="$CONFIG" --out="${OUT:?}" -- "$MODEL"
