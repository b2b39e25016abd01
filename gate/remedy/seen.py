"""Marks by which a benchmark can tell that a candidate was fitted on its patients, and which name none of them.

The marks go to MLflow. So each is a digest of something that only a holder of the case could write down, and never
of an id with a value that is easy to guess. They are of parts of a case too, since a new build may have other fields.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import pandas as pd

from mfarm_gate.gate.benchmark.demographics.neutral import neutralise
from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.review import in_split
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.remedy.record import Remedy

_MANY_WORDS, _MANY_FIELDS = 12, 6  # so many are hard to guess
_SEVERAL_FIELDS = 5  # enough to know a case that has no id, and so none to guess
_WORDS_OF_ONE_PATIENT = 40  # so many are the same case under any id
_VALUES_OF_A_RUN, _LONGEST_RUN = 8, 24
_MANY_NOTES, _SHARE_OF_NOTES = 10, 1 / 3  # in free text, at most a fifth of the notes are another's by chance
_MOST_DIGESTS = 300_000  # so that remedy.json stays small; a sample of a larger table's finds it as well


class _Trait(NamedTuple):
    """Something that the case at `row` has, by which it can be known again."""

    row: int
    text: str
    is_telling: bool  # hard to guess, and no other patient's by chance, so that its digest may be recorded


def marks(benchmark: Benchmark, split: str) -> set[str]:
    """Returns the marks of one split's cases, to record that something was fitted on them."""
    cases = benchmark.cases_in(split)
    if benchmark.spec.provenance.numbered:  # a row's number is another patient's in the next export
        cases = cases[cases["patient_id"] != cases["case_id"]]
    own = _Cases(benchmark, split)
    digests = {_digest(trait.text) for trait in chain(own.traits(), own.notes()) if trait.is_telling}
    pseudonyms = {benchmark.pseudonym("patient", patient) for patient in cases["patient_id"]}
    return pseudonyms.union(sorted(digests)[:_MOST_DIGESTS])


def require_unseen(remedy: Remedy, benchmark: Benchmark) -> None:
    """Refuses a candidate that was fitted on any of the benchmark's test patients."""
    if not remedy.seen:
        return
    seen, tested, patients = set(remedy.seen), _Cases(benchmark, "test"), benchmark.cases["patient_id"].tolist()
    rows = {row for row in tested.rows if benchmark.pseudonym("patient", patients[row]) in seen}
    for traits in (tested.traits(), _earlier_traits(benchmark, tested.rows)):
        rows |= {trait.row for trait in traits if _digest(trait.text) in seen}
    noted = {trait.row for trait in tested.notes() if _digest(trait.text) in seen}
    if len(noted) >= max(_MANY_NOTES, _SHARE_OF_NOTES * len(tested.rows)):
        rows |= noted
    if count := len({patients[row] for row in rows}):
        raise AuditError(
            f"The candidate's record shows that it was trained or fitted on {count:,} of the test patients of "
            f"{benchmark.spec.name}, so its figures would flatter it. Train it on that benchmark's own training split."
        )


class _Cases:
    """One split's cases, among all those of their benchmark."""

    def __init__(self, benchmark: Benchmark, split: str) -> None:
        cases = benchmark.cases.reset_index(drop=True)
        self.rows: list[int] = cases.index[in_split(benchmark, split).to_numpy()].tolist()
        self._ids: list[str] = cases["case_id"].tolist()
        self._by_label = [rows.index.tolist() for _, rows in cases.sort_values("case_id").groupby("label")]
        self._are_numbered = benchmark.spec.provenance.numbered
        are_prompts = benchmark.ready_made is not None
        contents, has_features = benchmark.contents(cases), bool(benchmark.spec.features)
        self._fields = [] if has_features else [_words(texts, are_prompts) for _, texts in contents.items()]
        self._features = contents.to_numpy()[self.rows].tolist() if has_features else []

    def traits(self) -> Iterator[_Trait]:
        """Yields the traits of all the fields together, of all but one, and of each alone."""
        # Patients share a few features by chance, so those tell a case only all together, and with its id.
        for row, values in zip(self.rows, self._features, strict=False):
            yield _Trait(row, json.dumps([self._ids[row], values]), len(values) >= _MANY_FIELDS)
        fields = self._fields
        yield from self._of_fields(fields, any(map(_is_free_text, fields)))
        for place, field in enumerate(fields):
            is_free_text = _is_free_text(field)
            yield from self._of_runs(field, is_free_text)
            if len(fields) > 1:
                yield from self._of_fields(fields[:place] + fields[place + 1 :], False)
                for trait in self._of_fields([field], is_free_text):  # a stock phrase can be long too
                    yield trait._replace(is_telling=trait.is_telling and is_free_text)

    def notes(self) -> Iterator[_Trait]:
        """Yields each note that no other case has, without an id. A short one may recur by chance, but many do not."""
        for field in filter(_is_free_text, self._fields):
            counts = Counter(field)
            for row in self.rows:
                if counts[field[row]] == 1 and " " in field[row]:
                    yield _Trait(row, f"\n{field[row]}", True)

    def _of_fields(self, fields: list[list[str]], has_free_text: bool) -> Iterator[_Trait]:
        """Takes these fields' values, whatever their names and order: with the case's id, and without."""
        if not fields:
            return
        texts = ["|".join(sorted(filter(None, values))) for values in zip(*fields, strict=True)]
        counts, is_whole = Counter(texts), len(fields) == len(self._fields)
        for row in self.rows:
            text = texts[row]
            values = text.count("|") + 1
            words, is_unique = values + text.count(" "), counts[text] == 1
            is_long = words >= _MANY_WORDS or values >= _MANY_FIELDS
            is_telling = (is_long and (is_whole or is_unique)) or (has_free_text and is_unique and text != "")
            yield _Trait(row, f"{self._ids[row]}\n{text}", is_telling)
            is_rare = (is_telling and (is_long or is_whole)) or (is_whole and is_unique and values >= _SEVERAL_FIELDS)
            is_one_patient_s = words >= _WORDS_OF_ONE_PATIENT and (is_whole or is_unique)
            yield _Trait(row, text, (is_rare and self._are_numbered) or is_one_patient_s)

    def _of_runs(self, field: list[str], is_free_text: bool) -> Iterator[_Trait]:
        """Takes a field's values in a case and the next few of its label. However short each is, a run is no guess.

        Cases of a few common values are recognised only so, or by their pseudonyms; `--max-cases` breaks the runs.
        Balancing removes cases of one label alone, so a build with another seed has the other label's runs whole.
        """
        runs: dict[int, tuple[str, ...]] = {}
        for rows in self._by_label:
            values = [field[row] for row in rows]
            runs |= {row: _run(values[place : place + _LONGEST_RUN]) for place, row in enumerate(rows)}
        counts = Counter(runs.values())
        for row in self.rows:
            if run := runs[row]:
                is_cycle = counts[run] > 1 and len(counts) < 2 * _LONGEST_RUN  # and no copy of many rows
                is_telling, text = not is_cycle and not _counts_up(run), "\t".join(run)
                yield _Trait(row, f"{self._ids[row]}\n{text}", is_telling)
                yield _Trait(row, text, is_telling and counts[run] == 1 and self._are_numbered and is_free_text)


def _words(texts: pd.Series, are_prompts: bool) -> list[str]:
    """Writes a field as the words and numbers that any build of it would have."""
    words = {text: re.findall(r"\w+", neutralise(text).casefold()) for text in texts.unique().tolist()}
    if are_prompts:  # what every prompt has is its wording
        shared = set.intersection(*map(set, words.values()))
        words = {text: sorted(word for word in own if word not in shared) for text, own in words.items()}
    return [" ".join(words[text]) for text in texts.tolist()]


def _is_free_text(field: list[str]) -> bool:
    filled = [text for text in field if text]
    return len(set(filled)) >= 0.9 * len(filled) and any(re.search(r"[^\d\s]", text) for text in filled)


def _run(values: list[str]) -> tuple[str, ...]:
    """Takes values until enough of them differ. It is empty if they never do."""
    different = list(dict.fromkeys(values))
    if len(different) < _VALUES_OF_A_RUN:
        return ()
    return tuple(values[: values.index(different[_VALUES_OF_A_RUN - 1]) + 1])


def _counts_up(run: tuple[str, ...]) -> bool:
    """Tells values such as 61, 63, 65, which any table may have."""
    are_counts = all(value.isdecimal() and len(value) < 20 for value in run)
    return are_counts and len({int(after) - int(before) for before, after in pairwise(run)}) <= 2


def _earlier_traits(benchmark: Benchmark, rows: list[int]) -> Iterator[_Trait]:
    """Gives what the marks of an earlier release's remedy.json are of: all the fields, as they are written."""
    cases, spec = benchmark.cases.iloc[rows], benchmark.spec
    if spec.features:
        return
    if benchmark.ready_made is None:
        contents = cases[sorted(spec.fields - {spec.groups.observed})].fillna("").to_numpy().tolist()
    else:
        contents = benchmark.ready_made.groupby("case_id")["prompt"].min()[cases["case_id"]].tolist()
    for row, case, content in zip(rows, cases["case_id"], contents, strict=True):
        yield _Trait(row, json.dumps([case, content], default=str), False)
        yield _Trait(row, json.dumps(content, default=str), False)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
