"""gate-serving.yaml: the system prompt, threshold and answers with which a model is used. It counts in the digest."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from mfarm_gate.gate.benchmark.companions import task_of
from mfarm_gate.gate.candidate.abilities import Abilities
from mfarm_gate.gate.candidate.parts import Folder
from mfarm_gate.gate.errors import AuditError, InputError, suggest
from mfarm_gate.gate.levels import AnswerLevels
from mfarm_gate.gate.metrics.threshold import THRESHOLD
from mfarm_gate.gate.policy.values import Number, tidied
from mfarm_gate.gate.scoring.words import YES_NO, Level, Words, normalized
from mfarm_gate.gate.yamlfile import Format, Name, Section, read_yaml

SERVING = "gate-serving.yaml"
STAGED_SERVING = f"serving/{SERVING}"  # its place in a staged candidate
_LOOKS_ALIKE = re.compile(r"gate[-_ .]?serving\.(ya?ml|json|txt)(\.txt)?", re.IGNORECASE)


@dataclass(frozen=True)
class Usage:
    """How a model is used for one task. The default is that of a model without the file."""

    system: str | None = None  # None leaves it to the benchmark
    own_threshold: float | None = None  # None: it is judged on the word that it says
    words: Words = YES_NO
    levels: AnswerLevels | None = None  # the task's, which the words then stand for in their order

    def answer_of(self, said: Level) -> str:
        """Names a level that a scorer gave as the task does."""
        return dict(zip(self.words.levels, self.levels.names, strict=True)).get(said, said) if self.levels else said

    @property
    def threshold(self) -> float:
        return self.own_threshold or THRESHOLD

    def with_system(self, audited: str | None) -> Self:
        """Binds the benchmark's system prompt, unless the model has its own."""
        return replace(self, system=audited) if self.system is None else self


def _as_words(value: object) -> object:
    """Takes one word for a list of one."""
    words = [value] if isinstance(value, str) else value
    if not isinstance(words, list):
        return words
    if isinstance(value, str) and "," in value:
        raise ValueError(f"'{value}' would be one answer. Write several as a list, such as [1, 2].")
    return [normalized(tidied(word)) if isinstance(word, str) else word for word in words]


_WordList = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=100)], ...],
    BeforeValidator(_as_words),
    Field(min_length=1, max_length=100),
]


class _Answers(Section):
    yes: _WordList
    no: _WordList

    @model_validator(mode="after")
    def _apart(self) -> Self:
        if both := sorted(set(self.yes) & set(self.no)):
            raise ValueError(f"'{both[0]}' counts as yes and as no. Keep it in one list.")
        return self


class _Settings(Section):
    system: str | None = Field(default=None, max_length=20_000)
    threshold: Number | None = None
    answers: _Answers | None = None

    @field_validator("threshold")
    @classmethod
    def _is_a_probability(cls, threshold: float | None) -> float | None:
        if threshold is not None and not 0 < threshold < 1:
            raise ValueError(f"'threshold' must be over 0 and under 1, and is {threshold:g}. Write it as 0.2 or 20%.")
        return threshold


class ServingFile(_Settings):
    """The settings for all benchmarks, and those that differ for some."""

    format: Format
    benchmarks: dict[Name, _Settings] = {}

    @field_validator("benchmarks")
    @classmethod
    def _are_tasks(cls, benchmarks: dict[str, _Settings]) -> dict[str, _Settings]:
        for name in benchmarks:
            if task_of(name) != name:  # or it could be audited under a kinder prompt than the task is served with
                raise ValueError(f"'{name}' tests the task '{task_of(name)}', and takes its settings. Name that task.")
        return benchmarks

    def usage(self, benchmark: str, levels: AnswerLevels | None = None) -> Usage:
        """Gives a benchmark's settings. Raises `AuditError` if they do not fit its `levels`."""
        own = self.benchmarks.get(task_of(benchmark), _Settings())
        answers = own.answers or self.answers
        usage = Usage(
            system=self.system if own.system is None else own.system,
            own_threshold=own.threshold or self.threshold,
            words=Words(tuple(sorted(set(answers.yes))), tuple(sorted(set(answers.no)))) if answers else YES_NO,
        )
        if levels is None:
            return usage
        if usage.own_threshold:
            raise AuditError(
                f"{benchmark} has levels, which are judged as they are said. In {SERVING}, give `threshold` under "
                "`benchmarks`, for the tasks of yes and no alone."
            )
        return replace(usage, words=_words_for(levels, answers, benchmark), levels=levels)

    def lists_answers(self, benchmark: str) -> bool:
        return self.usage(benchmark).words != YES_NO

    @property
    def usages(self) -> list[Usage]:
        """Lists every way of using the model that the file allows for."""
        return [self.usage(name) for name in ("", *self.benchmarks)]

    def require_tested(self, benchmarks: Iterable[str]) -> None:
        """Raises on settings that none of these benchmarks would test, as after a misspelt name."""
        names = list(benchmarks)
        for name in self.benchmarks:
            if name not in map(task_of, names):
                raise AuditError(
                    f"{SERVING} has settings for the benchmark '{name}', which this audit lacks, so they would be "
                    f"served untested. Audit on it too, or correct the name. {suggest(name, names)}"
                )


NO_FILE = ServingFile(format=1)


def _words_for(levels: AnswerLevels, answers: _Answers | None, benchmark: str) -> Words:
    """Gives each level's word: its own name, unless the file lists others, which then count in their order."""
    names = Words(tuple(map(normalized, levels.in_need)), tuple(map(normalized, levels.others)), ordered=True)
    if answers is None or (set(answers.yes), set(answers.no)) == (set(names.yes), set(names.no)):
        return names
    sides = ((answers.yes, names.yes), (answers.no, names.no))
    if not all(len(own) == len(set(own)) == len(wanted) for own, wanted in sides):
        raise AuditError(
            f"{benchmark} has the levels {levels.words} In {SERVING}, its `answers` must list one word for each, in "
            f"that order, as in `{answers_line(levels)}`."
        )
    return Words(answers.yes, answers.no, ordered=True)


def answers_line(levels: AnswerLevels) -> str:
    return f"answers: {{yes: [{', '.join(levels.in_need)}], no: [{', '.join(levels.others)}]}}"


def find_serving_file(top: Folder, others: Iterable[Folder] = ()) -> Folder | None:
    """Finds the folder that holds a candidate's file, and refuses one that would be passed over."""
    places = [top, top.inner("extra_files")]  # where `log_model(extra_files=…)` puts it
    holding = [folder for folder in places if SERVING in folder.names()]
    if len(holding) > 1:
        raise AuditError(f"{top} has a {SERVING} at its top, and another in extra_files. Keep one.")
    if holding:
        return holding[0]
    for folder in (*places, *others):
        if name := min(filter(_LOOKS_ALIKE.fullmatch, folder.names()), default=None):
            raise AuditError(
                f"{folder} has a {name}, which would be passed over. Put it at the top of the candidate as {SERVING}."
            )
    return None


def read_serving_file(folder: Folder | None) -> ServingFile:
    """Reads a candidate's file. A mistake in it is the candidate's, so it is an `AuditError`."""
    if folder is None:
        return NO_FILE
    path = folder.fetch(SERVING)
    try:
        return read_yaml(path, ServingFile)[0]
    except InputError as error:
        raise AuditError(str(error).replace(str(path), f"The candidate's {SERVING}")) from None


def describe_usages(usages: Mapping[str, Usage], abilities: Abilities) -> list[str]:
    """Says how the model is used in each benchmark, once for those that are alike."""
    tasks: dict[Usage, list[str]] = {}
    for name, usage in usages.items():
        tasks.setdefault(usage, []).append(name)
    sentences = []
    for usage, names in tasks.items():
        answers = ""
        if usage.levels:
            answers = f" From the most urgent level, it answers {', '.join([*usage.words.yes, *usage.words.no])}."
        elif usage.words != YES_NO:
            answers = f" Yes is {' or '.join(usage.words.yes)}, and no is {' or '.join(usage.words.no)}."
        decision, system = "the answer that it gives at temperature 0", f" {_describe_system(usage.system)}"
        if abilities.reads_features:
            decision, system = "the class that it predicts", ""
        if usage.own_threshold is not None:
            decision = f"yes where P(yes) is over {usage.own_threshold:.12g}"
        sentences.append(f"In {', '.join(names)}, the decision is {decision}.{answers}{system}")
    return sentences


def _describe_system(system: str | None) -> str:
    if system is None:
        return "Its system prompt is the benchmark's."
    if not system:
        return "It takes no system prompt."
    return f"Its system prompt is bound: {quoted(system)}"


def quoted(text: str) -> str:
    """Writes a JSON string that survives printing. What cannot be seen, such as a no-break space, is escaped."""
    written = json.dumps(text, ensure_ascii=False)
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in written)
