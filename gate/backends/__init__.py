"""The table of back ends. A back end says what answers; a runner says where.

To add one, write a module here that defines `BACKEND`, and name it in `BACKENDS`. The child process, the container,
Ray and the cache then need no change. The back ends that use transformers share `loading`, `quantization`, `adapter`,
`arithmetic`, `products` and `int8`.

Outside this package, a back end touches only these, and each only if it applies:

- To be chosen: `backend_of` in gate/candidate/layout.py, for audits and serving. It goes by the signed files, so a
  verdict need not name its back end. `ABILITIES` in gate/candidate/abilities.py says, by that name, what it can do.
- To read other files than a causal model's: gate/candidate/parts.py, stage.py and serving.py, which say what is
  staged or refused; and digests.py, identity.py and gate/signing/objections.py, so that a block follows those weights.
- To read features in place of text: its `Abilities` say so, and `CandidateFacts.logged` names them. Its prompts are
  then as in gate/scoring/features.py.
- To have a policy derived for it: gate/policy/derive.py, and `--for` in pipelines/cli/policy.py.
- To tell a reviewer something: gate/explain/notes.py, which words the scorer's remarks.
- To be fine-tuned: gate/remedy/learners.py.
- To offer another cell: gate/terms.py.
- To use another library: pyproject.toml, and docker/scoring.in for the image.
- To use a credential or the network: gate/runners/local.py passes on no credential, and gate/runners/container.py
  gives no network. So a model's server is no back end: the audit's own process asks it, in gate/candidate/server.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Protocol

from mfarm_gate.gate.errors import AuditError, some, suggest
from mfarm_gate.gate.scoring.job import CANDIDATE, OnProgress, Prompt, read_job
from mfarm_gate.gate.scoring.session import answer_job
from mfarm_gate.gate.scoring.sweep import ShardScorer
from mfarm_gate.gate.scoring.words import Level, Words

# Each module is imported only when its back end is asked for, so no process needs another back end's libraries.
BACKENDS = {
    "causal": "mfarm_gate.gate.backends.causal.backend",
    "classifier": "mfarm_gate.gate.backends.classifier",
    "tabular": "mfarm_gate.gate.backends.tabular.backend",
}


class Predictor(Protocol):
    """A loaded candidate that answers one prompt at a time, for serving."""

    def predict(self, prompt: Prompt, words: Words) -> tuple[float, float, Level | None]:
        """Returns P(yes), the answer mass and the level said, as an audit reads them. One thread calls at a time."""


@dataclass(frozen=True)
class Backend:
    """The two things that a back end provides. Each takes the staged candidate's folder first."""

    # For an audit: (candidate, prompts, device, require_answers, words), the last three as in `Job`.
    make_scorer: Callable[[Path, Sequence[Prompt], str, bool, Words], ShardScorer]
    # For serving: (candidate, quantization, device, the words of each task). The folder is removed afterwards.
    load_predictor: Callable[[Path, str, str, Sequence[Words]], Predictor]


def prompt_too_long(prompt: Prompt, tokens: int, context: int) -> AuditError:
    """Makes every back end's error for a prompt of more tokens than the model reads."""
    return AuditError(
        f"A prompt of {prompt.case} has {tokens:,} tokens, and the model reads at most {context:,}. "
        "Prompts are never cut: shorten the case, or audit a model with a longer context."
    )


def unknown_levels(whose: str, names: Sequence[str]) -> AuditError:
    """Makes every back end's error for classes that are not the benchmark's levels, as when they count from 0."""
    return AuditError(
        f"{whose} are {some((name[:40] for name in names), 20)}, and must each be a level. In its gate-serving.yaml, "
        "list one for each level, the most urgent first, as in `answers: {yes: [0, 1], no: [2, 3, 4]}`."
    )


def find_backend(name: str) -> Backend:
    """Imports the back end of this name."""
    if name not in BACKENDS:
        raise AuditError(f"Unknown back end '{name}'. {suggest(name, BACKENDS)}")
    backend: Backend = import_module(BACKENDS[name]).BACKEND
    return backend


def score_job(folder: Path, answers: Path, on_progress: OnProgress) -> None:
    """Scores a job folder in this process, with the back end that the job names."""
    job, prompts = read_job(folder)
    backend = find_backend(job.backend)
    scorer = backend.make_scorer(folder / CANDIDATE, prompts, job.device, job.require_answers, job.words)
    answer_job(scorer, job, prompts, folder, answers, on_progress)
