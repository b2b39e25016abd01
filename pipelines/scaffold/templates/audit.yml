# Audits a version on the GPU runner. `mfarm-gate watch --dispatch` starts it for each new one.
name: Audit

on:
  workflow_dispatch:
    inputs:
      model:
        description: models:/NAME/3 or models:/NAME@ALIAS
        required: true
        type: string

permissions: {}

concurrency:
  group: audit ${{ inputs.model }}

jobs:
  audit:
    name: Audit
    # Only the default branch's reviewed policies meet the signing key.
    if: github.ref == format('refs/heads/{0}', github.event.repository.default_branch)
    runs-on: [self-hosted, gpu]
    environment: mfarm-gate
    timeout-minutes: 780
    permissions:
      contents: read # for gate.yaml and the policies
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: OWNER/REPO/.github/actions/audit@COMMIT
        with:
          model: ${{ inputs.model }}
          device: ${{ vars.GATE_DEVICE || 'cuda' }}
        env:
          MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
          GATE_ENDPOINT_KEY: ${{ secrets.GATE_ENDPOINT_KEY }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          GATE_SIGNING_KEY: ${{ vars.GATE_SIGNING_KEY }} # a path: the key stays on the runner
