"""What is audited: a model's weights, a server that answers for one, or a table of its scores.

Start at `interface.py`. Code outside this package uses a `Candidate` and asks about its `Abilities`. Only the files
below tell one kind from another.

Weights that only need other code to run them, as a risk score's do, are no new kind but a new back end: see
gate/backends. A new kind of candidate touches these files:

- A module of its own, with a `Candidate`, as `weights.py`, `server/candidate.py` and `table/candidate.py` have. If it
  is asked prompts, its answers come from a `Scorer`.
- `abilities.py`, for what it can do. Its name there goes into gate/policy/derive.py and pipelines/cli/policy.py too, if
  policies are to be derived for it. A cell of its own is named in gate/terms.py.
- `target.py` and `kinds.py`, which find it and open it.
- If it brings its own cases, as a table does: pipelines/audit/cases.py, and `make_plan` in plan.py beside it.

If gate.yaml binds it to a version, as it does a server or a table, its approval is of something else than the version's
files. It then uses `bound.py` for those files, and also touches these:

- To be bound: gate/config.py.
- To be recorded: `CandidateFacts` in `stage.py`, gate/record.py and pipelines/audit/evidence.py. Then run
  `make reference`.
- To be signed: gate/signing/statement.py, with a new predicate type, and `_statement` in pipelines/audit/publish.py.
- To be verified: gate/signing/standing.py, and `approved.py`, which also refuses to serve its files.
- To be described: `candidate_notes` in gate/explain/notes.py, `tested_on` in gate/report/filing/facts.py, and the
  advice after a block in pipelines/audit/clearance.py.
"""
