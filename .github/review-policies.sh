#!/usr/bin/env bash
# Prints, as Markdown, what each changed policy would do: review-policies.sh DRAFT_CHECKOUT
# Run it in the base branch's checkout. A draft is only read as data. Exits 1 if one is invalid, or could not be replayed.
set -euo pipefail
shopt -s globstar nullglob
gate=${COMMAND:-mfarm-gate} draft=$1 errors=$(mktemp) status=0

# Indented, a file's name or a message is a code block, whatever it holds.
as_text() { tr -d '\r' | sed 's/^/    /'; }

echo "## What this change to the policies would do"
for path in "$draft"/policies/**/*.{yaml,yml}; do
    name=${path#"$draft"/}
    if cmp -s "$path" "$name"; then continue; fi
    printf '\n---\n\n'
    as_text <<< "$name"
    echo
    if [ "$(realpath "$path")" != "$(realpath "$draft")/$name" ]; then
        echo "This is a link, so it was not read. Put the policy itself here."
        status=1
        continue
    fi
    if ! reading=$("$gate" policy validate --markdown -- "$path" 2> "$errors"); then
        printf '**This policy has a mistake.**\n\n'
        as_text < "$errors"
        status=1
    elif [ -z "${MLFLOW_TRACKING_URI:-}" ]; then
        printf '%s\n\n**Past audits were not replayed**, since this run has no registry.\n' "$reading"
    elif "$gate" policy replay --markdown -- "$path" 2> "$errors"; then
        printf '\n<details><summary>How the gate reads this policy</summary>\n\n%s\n\n</details>\n' "$reading"
    else
        printf '**Past audits could not be replayed.**\n\n'
        as_text < "$errors"
        status=1
    fi
done
for name in policies/**/*.{yaml,yml}; do
    if [ ! -e "$draft/$name" ]; then
        printf '\n---\n\nThis policy is removed. No model under it can then be audited, promoted or verified.\n\n'
        as_text <<< "$name"
    fi
done
exit "$status"
