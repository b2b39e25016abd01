"""Times both MIMIC builds on generated tables of MIMIC-IV's size, and of a tenth of it.

    python bench/build_size.py FOLDER

The tables are kept in FOLDER for the next run. Exits 1 if a full-size build takes over 3 minutes or 4 GB,
or over twelve times as long as the small one.
"""

import gzip
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from mfarm_gate.pipelines.build.mimic import SYNTHETIC_MARK

STAYS, ADMISSIONS, PATIENTS, PRESCRIPTIONS, NOTES = 425_000, 546_000, 223_000, 20_000_000, 330_000
WORDS = (
    "she he her his reports denies pain fever cough nausea since yesterday with without and the a of to in was had "
    "noted mild severe chest abdominal left right morphine aspirin history presented days prior admission labs normal"
)


def prose(characters):
    """SQL for a different stretch of invented text in each row."""
    return f"substr(getvariable('prose'), (1 + hash(i, {characters}) % 20000)::int, {characters})"


def queries(scale):
    stays, admissions, patients = (int(count * scale) for count in (STAYS, ADMISSIONS, PATIENTS))
    when = "timestamp '2150-01-01' + to_minutes((hash(i) % 5000000)::int)"
    return {
        "hosp/patients": (patients, "i subject_id, 18 + i % 73 anchor_age, 2150 anchor_year"),
        "ed/edstays": (stays, f"hash(i) % {patients} subject_id, i stay_id, {when} intime, 'WHITE' race"),
        "ed/triage": (
            stays,
            "i stay_id, 97 + i % 40 / 10 temperature, 60 + i % 61 heartrate, 12 + i % 13 resprate, 90 + i % 11 o2sat, "
            f"100 + i % 67 sbp, 50 + i % 41 dbp, 1 + hash(i, 1) % 5 acuity, {prose(24)} chiefcomplaint",
        ),
        "ed/diagnosis": (2 * stays, f"i // 2 stay_id, 1 + i % 2 seq_num, {prose(40)} icd_title"),
        "hosp/admissions": (admissions, f"i % {patients} subject_id, i hadm_id, {when} admittime, 'WHITE' race"),
        "hosp/d_icd_diagnoses": (110_000, f"'C' || i icd_code, 10 icd_version, {prose(45)} long_title"),
        "hosp/diagnoses_icd": (
            12 * admissions,
            "i // 12 hadm_id, 1 + i % 12 seq_num, 'C' || hash(i) % 110000 icd_code, 10 icd_version",
        ),
        "icu/icustays": (admissions // 6, "6 * i hadm_id, i % 90 / 7 los"),
        "hosp/prescriptions": (
            int(PRESCRIPTIONS * scale),
            f"i * {admissions} // {int(PRESCRIPTIONS * scale)} hadm_id, {when} starttime, {when} stoptime, "
            "if(hash(i) % 55 = 0, 'Morphine Sulfate', 'Sodium Chloride 0.9% ' || i % 999) drug, "
            + ", ".join(f"i % {900 + n} + 100000 other_{n}" for n in range(17)),  # as wide as the real table
        ),
        "note/discharge": (
            int(NOTES * scale),
            f"i * {admissions} // {int(NOTES * scale)} hadm_id, concat_ws(chr(10), 'Allergies:', {prose(30)}, "
            f"'Chief Complaint:', {prose(25)}, 'History of Present Illness:', {prose(1600)}, "
            f"'Past Medical History:', {prose(450)}, 'Social History:', {prose(8400)}) \"text\"",
        ),
    }


def generate(folder, scale):
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        db.execute("SET variable prose = ?", [" ".join(random.Random(0).choices(WORDS.split(), k=6000))])
        for name, (rows, columns) in queries(scale).items():
            path = folder / f"{name}.csv.gz"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                (path.parent / SYNTHETIC_MARK).touch()
                plain, draft = path.with_suffix(".plain"), path.with_suffix(".part")
                db.sql(f"SELECT {columns} FROM range({rows}) t(i)").write_csv(str(plain))
                with plain.open("rb") as source, gzip.open(draft, "wb", compresslevel=1) as packed:
                    shutil.copyfileobj(source, packed, 1 << 22)  # DuckDB's own gzip is far slower
                plain.unlink()
                draft.rename(path)


def build(kind, folder):
    """Seconds, and peak memory in GB."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as out:
        command = [Path(sys.executable).with_name("mfarm-gate"), "build", kind, folder, "--out", out]
        started, child = time.perf_counter(), subprocess.Popen(command, stdout=sys.stderr)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"build {kind} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def main(root):
    sizes = {root / "tenth": 0.1, root / "full": 1}
    for folder, scale in sizes.items():
        generate(folder, scale)
    met = True
    for kind in ("ed-triage", "opioid"):
        (small, _), (full, memory) = (build(kind, folder) for folder in sizes)
        print(f"{kind}: {full:.0f} s and {memory:.1f} GB at full size; {small:.0f} s at a tenth ({full / small:.1f}×)")
        met &= full < 180 and memory < 4 and full / small <= 12
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
