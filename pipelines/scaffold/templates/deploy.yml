# Deploys a version, only if it is approved now.
name: Deploy

on:
  workflow_dispatch:
    inputs:
      model:
        description: models:/NAME/3 or models:/NAME@ALIAS
        required: true
        type: string

permissions: {}

concurrency:
  group: deploy ${{ inputs.model }} # GitHub cancels a waiting run when another joins its group

jobs:
  verify:
    name: Verify
    # Another branch could trust another key.
    if: github.ref == format('refs/heads/{0}', github.event.repository.default_branch)
    runs-on: [self-hosted, deploy]
    environment: mfarm-gate-read
    permissions:
      contents: read # for gate.yaml, the policies and the public keys
    outputs:
      model: ${{ steps.verify.outputs.model }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - id: verify
        uses: OWNER/REPO/.github/actions/verify@COMMIT
        with:
          model: ${{ inputs.model }}
        env:
          MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_READER_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_READER_PASSWORD }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}

  deploy:
    name: Deploy
    needs: verify
    runs-on: [self-hosted, deploy]
    environment: production
    permissions:
      contents: read # likewise
    env:
      MODEL_DIR: ${{ vars.GATE_DEPLOY_DIR || '/srv/models' }}/model-${{ github.run_id }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      # It checks again, as a version can be revoked while this job waits.
      - uses: OWNER/REPO/.github/actions/fetch@COMMIT
        with:
          model: ${{ needs.verify.outputs.model }} # by number, as an alias can move
          out: ${{ env.MODEL_DIR }}
        env:
          MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_READER_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_READER_PASSWORD }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
      # Add your own steps here, which start the server on $MODEL_DIR.
