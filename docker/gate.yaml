# The stack's gate.yaml. Edits take effect without a restart.
# /benchmarks and /models are the folders of those names beside this one.
format: 1
models:
  - match: "*"
    policy: clinical-2.yaml
    benchmarks: [/benchmarks/ed-triage, /benchmarks/opioid]
public_keys: [gate.pub]
runner: docker
# bases:
#   mistralai/Mistral-7B-Instruct-v0.3: /models/mistral-7b
# guard: report-only
