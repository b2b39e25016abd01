# Shows on a pull request which past verdicts its policies would change.
name: Policy

on:
  pull_request:
    paths: ["policies/**"]

permissions: {}

concurrency:
  group: policy ${{ github.ref }}
  cancel-in-progress: true

jobs:
  replay:
    name: Replay past audits
    runs-on: ubuntu-24.04 # never the GPU runner, which has the signing key and the cases
    environment: mfarm-gate-read # holds a login that can only read
    timeout-minutes: 60
    permissions:
      contents: read # to check out
      pull-requests: write # to comment
    steps:
      # gate.yaml and the keys are the base branch's. Only the policies are the pull request's.
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          ref: ${{ github.base_ref }}
          persist-credentials: false
      - uses: OWNER/REPO/.github/actions/policy@COMMIT
        env:
          MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_READER_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_READER_PASSWORD }}
