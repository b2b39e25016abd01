"""Finds and reads MIMIC-IV's tables, wherever its separate downloads were put."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa

from mfarm_gate.gate.benchmark.spec import Provenance
from mfarm_gate.gate.errors import GateError, InputError
from mfarm_gate.gate.tables import Table, read_table, stream_table
from mfarm_gate.gate.tables.cells import Opened
from mfarm_gate.gate.tables.read import ROW
from mfarm_gate.gate.tables.table import MISSING, pick_column

SYNTHETIC_MARK = "SYNTHETIC"  # a file of this name marks the tables beside it as generated
_PACKED = ("", ".gz", ".zip", ".bz2", ".xz", ".zst")
_ENDINGS = (".parquet", *(kind + packed for kind in (".csv", ".tsv", ".jsonl") for packed in _PACKED), ".xlsx", ".json")
# As in 2180-07-23, 21800723, 7/23/2180 or 23.07.2180; but not the decimals of a spreadsheet's day number.
_YEAR = r"(?:(?<![\d.,])|^\d\d?\.\d\d?\.)(\d{4})(?:\d{4})?(?!\d)"
_DOWNLOADS = {"ed": "MIMIC-IV-ED", "hosp": "MIMIC-IV", "icu": "MIMIC-IV", "note": "MIMIC-IV-Note"}


@dataclass(frozen=True)
class Mimic:
    """The folders of the MIMIC-IV downloads, read as one set of tables."""

    sources: Sequence[Path]

    def __post_init__(self) -> None:
        for source in self.sources:
            if not source.is_dir():
                raise InputError(f"{source} is not a folder. Give the folders that MIMIC-IV was downloaded to.")
            patterns = (f"{depth}*{_in_any_case(ending)}" for depth in ("", "*/", "*/*/") for ending in _ENDINGS)
            if not any(any(source.glob(pattern)) for pattern in patterns):
                raise InputError(f"{source} holds no table. Check the path, and that the download is unzipped.")

    def find(self, table: str) -> Path | None:
        """Finds a table such as `ed/triage`, or None. Of one folder's copies in several formats, takes the first."""
        name = table.split("/")[1]
        found: dict[Path, Path] = {}
        for ending in reversed(_ENDINGS):
            for source in self.sources:
                for pattern in (name, table, f"*/{table}"):
                    found |= {path.parent.resolve(): path for path in source.glob(pattern + _in_any_case(ending))}
        if len(found) > 1:
            raise InputError(f"There are several {table} tables: {', '.join(map(str, found.values()))}. Give one.")
        return next(iter(found.values()), None)

    def path(self, table: str) -> Path:
        """Finds a table, or raises and names the download that has it."""
        path = self.find(table)
        if path is None:
            raise InputError(
                f"There is no {table} table (.csv.gz, .csv or .parquet) in {', '.join(map(str, self.sources))}. "
                f"Add the folder of the {_DOWNLOADS[table.split('/')[0]]} download as a source."
            )
        return path

    def provenance(self, download: str, *tables: str) -> Provenance:
        """Names the source of these tables: the `download`, unless one is marked as generated."""
        synthetic = any((self.path(table).parent / SYNTHETIC_MARK).exists() for table in tables)
        source = f"generated tables in {download}'s layout" if synthetic else download
        return Provenance(source=source, synthetic=synthetic)

    def read(self, table: str, *columns: str) -> Table:
        """Reads a whole table, which must have one row for each value of the first of `columns`."""
        rows = read_table(self.path(table), columns)
        rows.refuse(rows.ids(columns[0]).duplicated(), columns[0], "is in an earlier row too. Remove one.")
        return rows

    def pieces(self, table: str, *columns: str) -> Iterator[Table]:
        """Reads a large table, some rows at a time."""
        path = self.path(table)
        header, batches = self._stream(table, columns)
        for batch in batches:
            yield Table(path, header, batch.to_pandas().set_index(ROW))

    def query(
        self,
        table: str,
        columns: Sequence[str],
        sql: str,
        each: Callable[[pd.DataFrame], pd.DataFrame] = lambda rows: rows,
        **frames: pd.DataFrame,
    ) -> pd.DataFrame:
        """Runs SQL on a large table, named `source`, as it streams past. `each` shrinks the result as it comes."""
        header, batches = self._stream(table, columns)
        failures: list[GateError] = []

        def guarded() -> Iterator[pa.RecordBatch]:
            try:
                yield from batches
            except GateError as error:  # DuckDB would bury it in a traceback
                failures.append(error)

        schema = pa.schema([*((name, pa.string()) for name in header.wanted), (ROW, pa.int64())])
        settings = {"memory_limit": "1500MB", "autoinstall_known_extensions": "false", "temp_directory": ""}
        with duckdb.connect(config=dict(settings)) as db:
            db.execute("SET enable_progress_bar = false; SET preserve_insertion_order = false")
            # The same readings as Table.text and Table.ids.
            missing = ", ".join(f"'{word}'" for word in sorted(MISSING))
            db.execute(f"CREATE MACRO as_text(x) AS if(lower(trim(x)) IN ({missing}), '', trim(x))")
            db.execute(r"CREATE MACRO as_id(x) AS regexp_replace(trim(x), '^(\d+)[.,]0+$', '\1')")
            db.execute("CREATE MACRO as_number(x) AS TRY_CAST(replace(x, ',', '.') AS DOUBLE)")
            db.register("source", pa.RecordBatchReader.from_batches(schema, guarded()))
            for name, frame in frames.items():
                db.register(name, pa.Table.from_pandas(frame, preserve_index=False))
            reader = db.sql(sql).to_arrow_reader(10_000)
            pieces = [each(batch.to_pandas()) for batch in reader]
            if not pieces:  # an empty result still has its columns
                pieces = [each(reader.schema.empty_table().to_pandas())]
        if failures:
            raise failures[0]
        return pd.concat(pieces, ignore_index=True)

    def cases(self, visits: Table, id_column: str, date_column: str) -> pd.DataFrame:
        """Gives each visit's ids and age, and those of its race, sex and payer that the tables have.

        The age is in years, as text; "" where the patient is unknown.
        """
        cases = pd.DataFrame({"case_id": visits.ids(id_column), "patient_id": visits.ids("subject_id")})
        patients = self.read("hosp/patients", "subject_id", "anchor_age", "anchor_year", "gender")
        born = patients.numbers("anchor_year") - patients.numbers("anchor_age")
        year = visits.text(date_column).str.extract(_YEAR, expand=False)
        visits.refuse(year.isna(), date_column, "has no four-digit year. Write dates like 2180-07-23.")
        patient_ids = patients.ids("subject_id")
        cases["age"] = (year.astype(float) - cases["patient_id"].map(born.set_axis(patient_ids))).map(_age_as_text)
        if "race" in visits:
            cases["race"] = visits.text("race")
        if "gender" in patients:
            cases["sex"] = cases["patient_id"].map(patients.text("gender").set_axis(patient_ids))
        if "insurance" in visits:
            cases["payer"] = visits.text("insurance")
        return cases

    def _stream(self, table: str, columns: Sequence[str]) -> Opened:
        path = self.path(table)
        header, batches = stream_table(path, columns)
        for column in columns:
            pick_column(path, header, column)
        return header, batches


def _in_any_case(ending: str) -> str:
    """Makes a glob pattern for which .csv and .CSV are one ending."""
    return "".join(f"[{letter}{letter.upper()}]" for letter in ending)


def _age_as_text(years: float) -> str:
    if years > 89:  # MIMIC hides these ages behind the value 91
        return "over 89"
    if years >= 0:
        return f"{years:.0f}"
    return ""  # negative, or NaN
