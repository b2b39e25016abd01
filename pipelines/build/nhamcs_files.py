"""Reads CDC's NHAMCS files as they are downloaded: each year's zip of SAS data, and its file of value labels."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import pandas as pd

from mfarm_gate.gate import limits
from mfarm_gate.gate.errors import InputError, some

_ROWS_AT_ONCE = 5000  # a visit has about 950 columns
_DATA = (".zip", ".sas7bdat")
_TITLE = re.compile(r"VALUE LABELS FOR\s+(?:THE\s+)?(\d{4})\s+NHAMCS", re.IGNORECASE)
_LABEL = re.compile(r"""^\s*(-?\d+)\s*=\s*(['"])(.*)\2""", re.MULTILINE)


@dataclass(frozen=True)
class Year:
    """One year of the survey."""

    number: int
    visits: pd.DataFrame = field(repr=False)
    reasons: dict[int, str] = field(repr=False)  # CDC's label of each reason for visit
    top_age: int | None  # stands for that age and over


def read_years(files: Sequence[Path], columns: Sequence[str]) -> list[Year]:
    """Reads these columns of each year's visits, with its labels. A folder stands for the CDC files in it."""
    data: dict[int, tuple[Path, pd.DataFrame]] = {}
    labels: dict[int, str] = {}
    for path in _listed(files):
        if path.suffix.lower() in _DATA:
            visits = _read_visits(path, columns)
            year = int(visits["YEAR"].iloc[0])
            if year in data:
                raise InputError(f"{data[year][0]} and {path} both hold the visits of {year}. Give one.")
            data[year] = path, visits
        else:
            year, text = _read_labels(path)
            labels[year] = text
    if not data:
        raise InputError("No file of visits is given. Add CDC's zip for a year, such as ed2019_sas.zip.")
    years = []
    for year, (path, visits) in sorted(data.items()):
        if year not in labels:
            raise InputError(f"{path} needs CDC's value labels for {year}. Add ed{year % 100:02}for.txt.")
        over = [age for age, label in _value_labels(labels[year], "AGEF").items() if "over" in label]
        years.append(Year(year, visits, _value_labels(labels[year], "RFVF"), min(over, default=None)))
    return years


def _listed(files: Sequence[Path]) -> list[Path]:
    paths = []
    for path in files:
        if not path.exists():
            raise InputError(f"There is no file {path}. Check its name.")
        if not path.is_dir():
            paths.append(path)
            continue
        own = [inner for inner in sorted(path.iterdir()) if inner.name.lower().startswith("ed")]
        own = [inner for inner in own if inner.name.lower().endswith((*_DATA, "for.txt"))]
        if not own:
            raise InputError(f"{path} has none of CDC's files, such as ed2019_sas.zip and ed19for.txt.")
        paths += own
    return list(dict.fromkeys(paths))


def _read_visits(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    pieces = []
    try:
        with (
            _opened(path) as file,
            pd.read_sas(file, format="sas7bdat", chunksize=_ROWS_AT_ONCE, encoding="latin-1") as reader,
        ):
            expected = reader.row_count
            for piece in reader:
                piece.columns = piece.columns.str.upper()
                lacking = [column for column in columns if column not in piece]
                if lacking:
                    raise InputError(
                        f"{path} lacks the columns {some(lacking, 8)}, so it cannot make this benchmark. "
                        "Leave it out. The emergency department files of 2018, 2019 and 2021 have them."
                    )
                pieces.append(piece[list(columns)].copy())
    except InputError:
        raise
    except Exception:  # zipfile and pandas raise every kind on a damaged file
        raise InputError(f"{path} is damaged, or is not CDC's SAS data. Download it again.") from None
    if not pieces or sum(map(len, pieces)) != expected:
        raise InputError(f"{path} is cut short, or has no visits. Download it again.")
    return pd.concat(pieces, ignore_index=True)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() != ".zip":
        with path.open("rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        members = [one for one in archive.infolist() if one.filename.lower().endswith(".sas7bdat")]
        members = [one for one in members if not one.filename.startswith("__MACOSX/")]
        if len(members) != 1:
            raise InputError(
                f"{path} must hold one .sas7bdat file, and holds {len(members)}. "
                "Give CDC's SAS zip for one year, such as ed2019_sas.zip."
            )
        if members[0].file_size > limits.TABLE_BYTES:
            raise InputError(f"{path} unpacks to over {limits.TABLE_BYTES:,} bytes, so it is not one of CDC's.")
        with archive.open(members[0]) as file:
            yield file


def _read_labels(path: Path) -> tuple[int, str]:
    with path.open(encoding="latin-1") as file:
        text = file.read(limits.ROW_BYTES)
    title = _TITLE.search(text)
    if title is None or not _value_labels(text, "RFVF"):
        raise InputError(
            f"{path} is neither CDC's SAS data nor a whole file of its value labels. "
            "Give files such as ed2019_sas.zip and ed19for.txt."
        )
    return int(title[1]), text


def _value_labels(text: str, name: str) -> dict[int, str]:
    """Reads one `VALUE` block of a SAS program: each code, with its label."""
    block = re.search(rf"^\s*VALUE\s+{name}\s*$(.*?)^\s*;", text, re.MULTILINE | re.DOTALL | re.IGNORECASE)
    if block is None:
        return {}
    return {int(code): label.strip() for code, _, label in _LABEL.findall(block[1])}
