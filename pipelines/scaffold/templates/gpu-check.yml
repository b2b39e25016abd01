# Checks the GPU runner, and measures it. The figures are in the job's summary.
name: GPU check

on: workflow_dispatch

permissions: {}

concurrency:
  group: gpu-check

jobs:
  check:
    name: Check the GPU runner
    if: github.ref == format('refs/heads/{0}', github.event.repository.default_branch)
    runs-on: [self-hosted, gpu]
    environment: mfarm-gate
    timeout-minutes: 60
    permissions:
      contents: read # for gate.yaml and the policies
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: OWNER/REPO/.github/actions/gpu-check@COMMIT
        env:
          MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
          GATE_SIGNING_KEY: ${{ vars.GATE_SIGNING_KEY }}
