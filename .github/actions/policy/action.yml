name: mfarm-gate policy review
description: Comments on a pull request with the past verdicts that its policies would change. Check out its base first.

inputs:
  command:
    description: The path of an installed mfarm-gate. By default the action installs its own, with python3.
    default: ""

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

    - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
      with:
        path: draft
        sparse-checkout: policies
        persist-credentials: false

    - name: Validate and replay
      shell: bash
      env:
        COMMAND: ${{ steps.install.outputs.command }}
        FROM_FORK: ${{ github.event.pull_request.head.repo.full_name != github.repository }}
      run: |
        if [ "$FROM_FORK" != false ]; then unset MLFLOW_TRACKING_URI; fi
        "$GITHUB_ACTION_PATH/../../review-policies.sh" draft > "$RUNNER_TEMP/review.md"

    # GitHub takes 1 MiB in a summary, and 65,536 characters in a comment. A fork's token cannot comment.
    - name: Put the table on the pull request
      if: ${{ !cancelled() }}
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
        GH_REPO: ${{ github.repository }}
        NUMBER: ${{ github.event.pull_request.number }}
        FROM_FORK: ${{ github.event.pull_request.head.repo.full_name != github.repository }}
      run: |
        cd "$RUNNER_TEMP"
        within() {
          if [ "$(wc -c < review.md)" -le "$1" ]; then cat review.md; return; fi
          head -c "$1" review.md | sed '$d'
          printf '\n**Cut short.** %s\n' "$2"
        }
        within 1000000 "Run mfarm-gate policy replay for the rest." >> "$GITHUB_STEP_SUMMARY"
        within 60000 "The job's summary has more." > comment.md
        if [ "$FROM_FORK" = false ]; then
          gh pr comment "$NUMBER" --body-file comment.md --edit-last --create-if-none
        fi
