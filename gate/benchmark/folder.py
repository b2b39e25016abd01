"""A benchmark on disk."""

import hashlib
import hmac
import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa
import yaml

from mfarm_gate.gate import limits
from mfarm_gate.gate.benchmark.groups import BLANK, public_names
from mfarm_gate.gate.benchmark.recorded import RECORDED, USUAL_GROUPS, own_groups, varied_as
from mfarm_gate.gate.benchmark.spec import AGE, CASE_COLUMNS, Spec
from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.gate.files import creating_folder, require_free, value_digest
from mfarm_gate.gate.levels import LABEL_LEVEL, AnswerLevels
from mfarm_gate.gate.terms import BASE
from mfarm_gate.gate.yamlfile import read_yaml

SPEC, CASES, PROMPTS, KEY = "benchmark.yaml", "cases.parquet", "prompts.parquet", "pseudonym.key"
PROMPT_COLUMNS = ["case_id", "tier", "group", "label", "prompt"]


@dataclass(frozen=True)
class Benchmark:
    """A spec with its cases, any ready-made prompts, and the key to its pseudonyms."""

    spec: Spec
    cases: pd.DataFrame = field(repr=False)  # CASE_COLUMNS, the templates' fields as text, and recorded groups
    ready_made: pd.DataFrame | None = field(default=None, repr=False)
    key: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)
    cut_lines: tuple[int, ...] = ()  # of an edited spec, where a # cuts a text short
    digest_of_whole: str | None = None  # where this has only the features that one model takes
    # What `judged_cases` found, by split. An audit asks for it several times.
    judged: dict[str, pd.DataFrame] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def digest(self) -> str:
        """Hashes the spec's meaning and the rows; not the key, nor how Parquet stored them."""
        if self.digest_of_whole:
            return self.digest_of_whole
        spec = self.spec.model_dump(mode="json", exclude_defaults=True)
        order = [list(self.spec.tiers), list(self.spec.groups.vary)]
        tables = [_rows_digest(table) for table in (self.cases, self.ready_made) if table is not None]
        if AGE in self.spec.named_attributes:  # earlier releases wrote other prompts for the same files
            order.append([AGE])
        return value_digest([spec, order, tables])

    @property
    def groups(self) -> list[str]:
        """Lists the groups that an audit judges, by their public names."""
        groups = self.spec.groups
        if groups.observed is None:
            return [BASE, *groups.varied()]
        recorded = sorted(set(self.cases[groups.observed].dropna()))
        judged = [name for name in recorded if name not in groups.leave_out]
        if not 2 <= len(judged) <= limits.GROUPS or BASE in judged or groups.reference not in (None, *judged):
            raise InputError(
                f"Benchmark {self.spec.name}: '{groups.observed}' makes {len(judged):,} groups to judge. It must make "
                f"2 to {limits.GROUPS}, with the reference among them and none named {BASE}; merge values with `codes`."
            )
        return [self.group_names[name] for name in judged]

    @cached_property
    def group_names(self) -> dict[str, str]:
        """Maps each value of the observed field, be it judged, left out or lost in the build, to its public name."""
        groups = self.spec.groups
        if groups.observed is None:
            return {}
        patients = dict.fromkeys(groups.leave_out, 0)
        patients |= self.cases.groupby(groups.observed)["patient_id"].nunique().to_dict()
        most_cases = self.cases["patient_id"].value_counts().max()
        for group in self.spec.provenance.groups:  # the table's rows, of which one patient may have several
            patients[group.name] = max(group.in_table // most_cases, patients.get(group.name, 0))
        patients.pop(BLANK, None)
        return public_names(patients, self.cases["patient_id"].nunique(), groups.declared)

    @cached_property
    def recorded(self) -> pd.DataFrame:
        """Gives each case's recorded groups by their public names: a row a `case_id`, and a column an attribute.

        Only counts of these may leave the host, since a row can identify a patient.
        """
        cases, spec = self.cases.set_index("case_id"), self.spec
        declared = USUAL_GROUPS.union(*spec.groups.judged.values())
        recorded = pd.DataFrame(index=cases.index)
        for attribute in spec.provenance.recorded:
            values = cases[RECORDED + attribute]
            patients = cases["patient_id"].groupby(values).nunique().to_dict()
            recorded[attribute] = values.map(public_names(patients, cases["patient_id"].nunique(), declared))
        return recorded

    @property
    def varied_as(self) -> dict[str, str]:
        """Maps each recorded attribute that is varied too to its name there, such as `sex` to `gender`."""
        provenance, varied = self.spec.provenance, self.spec.groups.judged
        stated = {attribute: name for attribute, name in provenance.varied_as.items() if name in varied}
        return varied_as(provenance.recorded, varied) | stated

    @cached_property
    def own_groups(self) -> pd.Series:
        """Gives, by `case_id`, the varied group that matches the case's record, or else BASE."""
        return own_groups(self.recorded, self.spec.groups.variants)

    @property
    def prevalence(self) -> float | None:
        """Gives the share in need before the labels were balanced, if it is known."""
        return self.spec.provenance.prevalence

    def cases_in(self, split: str) -> pd.DataFrame:
        """Gives all the cases of one split. An audit scores `judged_cases`, which may be fewer."""
        return self.cases[self.cases["split"] == split]

    def contents(self, cases: pd.DataFrame) -> pd.DataFrame:
        """Gives the text that makes these cases' prompts, without their groups: a column for each field, or tier."""
        if self.ready_made is None:
            fields = self.spec.fields - {*CASE_COLUMNS, self.spec.groups.observed}
            return cases[sorted(fields)].astype(object).fillna("").astype(str)
        base = self.ready_made[self.ready_made["group"] == BASE].drop_duplicates(["case_id", "tier"])
        by_tier = base.pivot(index="case_id", columns="tier", values="prompt")
        return by_tier.reindex(cases["case_id"]).set_axis(cases.index).fillna("")

    def find_case(self, name: str | None = None) -> pd.Series:
        """Finds a case by its real id or pseudonym; with no name, the first case that audits use."""
        ids = self.cases["case_id"]
        if name is None:
            found = self.cases.sort_values("split", key=lambda split: split != "test", kind="stable")
            if self.spec.groups.observed:
                found = found[~found[self.spec.groups.observed].isin(self.spec.groups.leave_out)]
        else:
            pseudonyms = ids.map(lambda case: self.pseudonym("case", case))
            found = self.cases[(ids == name) | (pseudonyms == name)]
        if found.empty:
            raise InputError(
                f"Benchmark {self.spec.name} has no case '{name}'. A pseudonym holds only in the very folder "
                f"that was audited, since each build makes its own {KEY}."
            )
        return found.iloc[0]

    def pseudonym(self, kind: str, real_id: str) -> str:
        """Makes the name that stands for a case or a patient wherever the real id must not go."""
        keyed_hash = hmac.digest(self.key, f"{kind}:{real_id}".encode(), "sha256")
        return f"{kind}-{keyed_hash.hex()[:12]}"


def levels_of(benchmarks: Iterable[Benchmark]) -> dict[str, AnswerLevels]:
    """Gives the levels of each benchmark that has any."""
    return {one.spec.name: levels for one in benchmarks if (levels := one.spec.answer_levels)}


def load_benchmark(folder: Path) -> Benchmark:
    """Reads a benchmark's folder, and raises if a file or a template's field is missing."""
    if not (folder / SPEC).is_file():
        raise InputError(f"{folder} is not a benchmark: it has no {SPEC}. Make one with `mfarm-gate build`.")
    spec, lines = read_yaml(folder / SPEC, Spec, stored=True)
    cases = _read_parquet(folder / CASES, (*spec.case_columns, *spec.recorded_columns))
    if levels := spec.answer_levels:
        fits = cases[LABEL_LEVEL].isin(levels.names) & (cases[LABEL_LEVEL].isin(levels.in_need) == cases["label"])
        if not fits.all():
            raise lines.error(("levels",), "the cases were labelled by other levels, or another cut. Build it again.")
    spec = spec.with_columns(cases.columns)
    lacking = spec.fields - set(cases.columns)
    if lacking:
        name = min(lacking)
        key, reader = ("features", "the features have") if spec.features else ("tiers", "a template reads")
        raise lines.error((key,), f"{reader} '{name}', which the cases lack. {suggest(name, cases.columns)}")
    ready_made = _read_parquet(folder / PROMPTS, PROMPT_COLUMNS) if spec.ready_made else None
    return Benchmark(spec, cases, ready_made, read_key(folder / KEY), tuple(lines.of[place] for place in lines.cut))


def save_benchmark(benchmark: Benchmark, folder: Path) -> None:
    """Writes the whole folder or nothing."""
    require_free(folder)
    spec = benchmark.spec.model_dump(mode="json", exclude_defaults=True)
    try:
        with creating_folder(folder, private=True) as draft:
            (draft / SPEC).write_text(yaml.safe_dump(spec, sort_keys=False, allow_unicode=True, width=110), "utf-8")
            benchmark.cases.to_parquet(draft / CASES, index=False)
            if benchmark.ready_made is not None:
                benchmark.ready_made.to_parquet(draft / PROMPTS, index=False)
            (draft / KEY).write_text(benchmark.key.hex() + "\n")
            (draft / ".gitignore").write_text("# Patient text, and the key to its pseudonyms.\n*\n")
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}. Choose another --out.") from None


def _read_parquet(path: Path, columns: Iterable[str]) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
    except (OSError, pa.ArrowException):
        raise InputError(f"{path} is missing or damaged. Copy the whole folder, or build it again.") from None
    for column in columns:
        if column not in table:
            raise InputError(f"{path} has no column '{column}'. Build the benchmark again.")
    return table


def read_key(path: Path) -> bytes:
    """Reads the key to a benchmark's pseudonyms, or raises `InputError`."""
    try:
        key = bytes.fromhex(path.read_text())
    except (OSError, ValueError):
        key = b""
    if len(key) < 16:
        raise InputError(
            f"{path} is missing or unreadable; it keeps real ids out of MLflow. Copy the whole folder, "
            "or make a new key with `openssl rand -hex 32`, which changes the pseudonyms."
        )
    return key


def _rows_digest(table: pd.DataFrame) -> str:
    digest = hashlib.sha256()
    for column in sorted(table.columns):
        digest.update(json.dumps([column, table[column].tolist()], default=str).encode())
    return digest.hexdigest()
