"""What runs on a Ray node. Failures go back as safe words: an exception's own could quote a prompt."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mfarm_gate.gate.backends import find_backend
from mfarm_gate.gate.scoring.child import explain
from mfarm_gate.gate.scoring.job import LIBRARY_SWITCHES, Job, Prompt
from mfarm_gate.gate.scoring.sweep import ShardScorer
from mfarm_gate.gate.workfolder import work_folder


@dataclass(frozen=True)
class Failure:
    """A worker's error, in words that are safe to record."""

    message: str


class ScoringActor:
    """A Ray actor that holds one back end's scorer from shard to shard. Its prompts stay in memory."""

    def __init__(self, candidate: Path, prompts: list[Prompt], job: Job) -> None:
        self._candidate, self._prompts, self._job = candidate, prompts, job
        os.environ.update(LIBRARY_SWITCHES, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Ray keeps a log, and a library's warning could quote a prompt

    def ask(self, question: str, quantization: str, *more: Any) -> object:
        """Calls the scorer's `setting`, `estimate` or `score`, and returns its result or a `Failure`."""
        try:
            if question == "score":
                [(_, answered)] = self._scorer.score(quantization, more, lambda _: None)
                return answered
            return getattr(self._scorer, question)(quantization, *more)
        except Exception as error:
            return Failure(explain(error))

    @cached_property
    def _scorer(self) -> ShardScorer:
        job = self._job
        backend = find_backend(job.backend)
        return backend.make_scorer(self._candidate, self._prompts, job.device, job.require_answers, job.words)


class CandidateCopy:
    """A node's copy of the candidate. If the audit is killed, the node's next one removes it."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._folder = self._stack.enter_context(work_folder()) / "candidate"

    def append(self, name: str, content: bytes) -> None:
        """Adds the next chunk to one of the files."""
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (self._folder / name).open("ab") as file:
            file.write(content)

    def folder(self) -> Path:
        return self._folder

    def close(self) -> None:
        """Removes the copy."""
        self._stack.close()
