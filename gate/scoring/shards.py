"""Shards: a few whole cases that are scored, written and kept together. They hold numbers, and no text of a case."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mfarm_gate.gate.files import write_text
from mfarm_gate.gate.scoring.job import SHARD_CASES, Prompt
from mfarm_gate.gate.scoring.words import Level

SHARD_CHARACTERS = 500_000  # fewer cases, where notes are long
NO_MASS = 1.0  # the `answer_mass` of a scorer that cannot read one. The host drops that column

Shard = list[list[int]]  # for each case, its rows among the job's prompts


class Answer(NamedTuple):
    """One prompt's answer: the columns of `ANSWER_SCHEMA`, and the prompt's length."""

    p_yes: float
    answer_mass: float
    p_plain: float | None
    tokens: int
    said: Level | None = None


@dataclass(frozen=True)
class ShardResult:
    """One shard's answers at one quantization, and how they were made."""

    answers: list[Answer]  # in the shard's order
    device: str
    method: str
    prompt_format: str
    load_seconds: float = 0.0
    remarks: Sequence[str] = ()  # as in ScoringFacts
    ranges: Sequence[Sequence[float]] = ()  # each answer's lowest and highest P(yes), from a scorer that is not exact
    arithmetic: str | None = None  # that a trial chose, if not the setting's


def cases_of(prompts: Sequence[Prompt]) -> list[list[int]]:
    """Groups the prompts' rows by case."""
    cases: dict[str, list[int]] = defaultdict(list)
    for row, prompt in enumerate(prompts):
        cases[prompt.case].append(row)
    return list(cases.values())


def rows_of(*shards: Shard) -> list[int]:
    """Lists the rows of these shards, in their order."""
    return [row for shard in shards for case in shard for row in case]


def plan_shards(prompts: Sequence[Prompt], most_cases: int = SHARD_CASES) -> list[Shard]:
    """Cuts the prompts into shards, the same way every time. Cases that begin alike are neighbours, to share tokens."""

    def first_text(rows: list[int]) -> tuple[str, str]:
        return min((prompts[row].system, prompts[row].user) for row in rows)

    shards: list[Shard] = []
    shard_size = 0
    for rows in sorted(cases_of(prompts), key=first_text):
        case_size = sum(len(prompts[row].user) for row in rows)
        if not shards or len(shards[-1]) == most_cases or shard_size + case_size > SHARD_CHARACTERS:
            shards.append([])
            shard_size = 0
        shards[-1].append(rows)
        shard_size += case_size
    return shards


class ShardStore:
    """The shards that a folder holds for one setting: everything but the prompt that an answer depends on.

    An answer is reused only for the same prompt, files, quantization, kind of device, arithmetic, library versions and
    scoring code. A resumed audit thus gives the same figures; on CUDA, only to within rounding if less memory is free.
    """

    def __init__(self, folder: Path, setting: dict[str, object], prompts: Sequence[Prompt]) -> None:
        self._folder, self._prompts = folder, prompts
        self._prefix = _hash(json.dumps(setting, sort_keys=True))
        self._by_case = setting["quantization"] == "8bit"
        self._answers: dict[str, tuple[Answer, ShardResult]] = {}
        self._ranges: dict[str, Sequence[float]] = {}
        folder.mkdir(exist_ok=True)
        for path in sorted(folder.glob(f"{self._prefix}-*.json")):
            with suppress(OSError, ValueError):
                content = path.read_bytes()
                if is_whole(path.name, content):
                    self._index(content.decode())

    def find(self, shard: Shard) -> list[tuple[Answer, ShardResult]] | None:
        """Returns each answer of the shard with the result that it came from, or None if any is missing."""
        try:
            return [self._answers[key] for key in self._keys(shard)]
        except KeyError:
            return None

    def ranges_of(self, shard: Shard) -> list[Sequence[float]]:
        """Returns each answer's range. It is empty if the scorer gave none."""
        return [self._ranges[key] for key in self._keys(shard)] if self._ranges else []

    def add(self, shard: Shard, result: ShardResult) -> None:
        """Writes a shard's result to the folder."""
        text = json.dumps(vars(result) | {"keys": list(self._keys(shard))})
        write_text(self._folder / f"{self._prefix}-{_hash(text)}.json", text)
        self._index(text)

    def _index(self, text: str) -> None:
        content = json.loads(text)
        keys = content.pop("keys")
        answers = [Answer(*answer) for answer in content.pop("answers")]
        origin = ShardResult(answers, **content)
        self._answers.update({key: (answer, origin) for key, answer in zip(keys, answers, strict=True)})
        self._ranges.update(zip(keys, origin.ranges, strict=False))

    def _keys(self, shard: Shard) -> Iterator[str]:
        for rows in shard:
            own = [_hash(json.dumps(self._prompts[row])) for row in rows]
            case = "".join(own) if self._by_case else ""  # at 8bit, an answer depends on the case's other prompts
            yield from (_hash(key + case) for key in own)


def is_whole(name: str, content: bytes) -> bool:
    """Tells if a shard's file is undamaged: its name ends in the digest of its content."""
    return name.endswith(f"-{_hash(content)}.json")


def _hash(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:32]
