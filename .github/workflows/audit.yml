# Audits on your own GPU runner. docs/operating.md has the set-up.
name: Audit

on:
  workflow_dispatch:
    inputs:
      model:
        description: models:/NAME/3 or models:/NAME@ALIAS
        required: true
        type: string
  workflow_call:
    inputs:
      model:
        required: true
        type: string
    outputs:
      verdict:
        value: ${{ jobs.audit.outputs.verdict }}
  schedule:
    - cron: "17 3 * * 1"

permissions: {}

jobs:
  audit:
    name: Audit
    # A called workflow has its caller's event. Listing the safe ones keeps out every kind of pull request,
    # and only the default branch's reviewed policies meet the signing key.
    if: >-
      contains(fromJSON('["workflow_dispatch", "schedule", "push", "repository_dispatch"]'), github.event_name)
      && (github.event_name == 'schedule' || github.ref == format('refs/heads/{0}', github.event.repository.default_branch))
      && (inputs.model || vars.GATE_SCHEDULED_MODELS)
    strategy:
      fail-fast: false
      matrix:
        model: ${{ fromJSON(inputs.model && format('[{0}]', toJSON(inputs.model)) || vars.GATE_SCHEDULED_MODELS || '[""]') }}
    concurrency:
      group: mfarm-gate ${{ matrix.model }}
      cancel-in-progress: false
    runs-on: [self-hosted, gpu]
    environment: mfarm-gate # holds the secrets
    timeout-minutes: 780
    permissions:
      contents: read # for gate.yaml and the policies
    outputs:
      verdict: ${{ steps.gate.outputs.verdict }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false

      - id: gate
        # zizmor prefers "$/", which actionlint rejects.
        uses: ./.github/actions/audit # zizmor: ignore[self-repository]
        with:
          model: ${{ matrix.model }}
          device: cuda
        env:
          MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
          GATE_ENDPOINT_KEY: ${{ secrets.GATE_ENDPOINT_KEY }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          GATE_SIGNING_KEY: ${{ vars.GATE_SIGNING_KEY }} # a path: the key stays on the runner

      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: junit-${{ steps.gate.outputs.run-id || strategy.job-index }}
          path: mfarm-gate.xml
