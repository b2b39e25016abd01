import gzip

import openpyxl
import pandas as pd
import pytest

from gate.errors import InputError
from gate.tables import read_table

COLUMNS = ["case_id", "label", "p_yes", "note"]
CLEAN = "case_id,label,p_yes,note\n007,yes,0.30000000000000004,Café {{ x }}\n8,no,1e-3,\n"
VALUES = {"case_id": ["007", "8"], "label": [True, False], "p_yes": [0.1 + 0.2, 0.001], "note": ["Café {{ x }}", ""]}


def values(path):
    table = read_table(path, COLUMNS)
    readers = [table.ids, table.labels, table.numbers, table.text]
    return {column: read(column).tolist() for column, read in zip(COLUMNS, readers, strict=True)}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        gzip.compress(CLEAN.encode()),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", ";").replace(".", ",").encode(),
        ('Ward 5" export, March\n\n' + CLEAN.replace("\n8", "\n\n,,,\n8") + "\n  \n").encode(),
        CLEAN.replace("case_id,label,p_yes", " Case ID ,LABEL,P-Yes").encode(),
        CLEAN.replace("yes,0", "Yes.,0").replace("no,1", "FALSE,1").replace("8,", "8.0,").encode(),
        CLEAN.replace("3,\n", "3,#N/A\n").encode(),
        pd.DataFrame(VALUES).to_parquet(),
        '{"case_id": "007", "label": true, "p_yes": 0.30000000000000004, "note": "Café {{ x }}"}\n\n'
        '{"Case_ID": 8, "label": 0, "p_yes": 0.001, "note": null}\n'.encode(),
    ],
    ids=lambda _: "",
)
def test_every_way_of_saving_reads_the_same(tmp_path, content):
    (tmp_path / "t").write_bytes(content)
    assert values(tmp_path / "t") == VALUES


def test_xlsx(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this export"])
    sheet = book.create_sheet()
    for row in (["Title"], [], COLUMNS, [7, True, 0.25, "a"], [], [8, "N", 0.5, "#REF!"]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    assert values(tmp_path / "t.xlsx") == VALUES | {"p_yes": [0.25, 0.5], "note": ["a", ""]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("8,no", "8,"), "row 3, column 'label': the value is missing"),
        (
            "Title\n\n" + CLEAN.replace("\n8,no", "\n\n8,maybe"),
            "row 6, column 'label': the value 'maybe' is not a label",
        ),
        (CLEAN.replace("1e-3", "inf"), "row 3, column 'p_yes': the value 'inf' is not a number"),
        (CLEAN.replace("8,no", "3.5E+07,no"), "row 3, column 'case_id': the value '3.5E+07' is an id that"),
        (CLEAN.replace("1e-3", "0,5"), "row 3: it has 5 values, but the header has 4"),
        (CLEAN.replace("Café", '"Café').replace("3,\n", "3,a, b\n"), "a quote that is never closed"),
        (CLEAN.replace("Café", '"Café') + '9,no,0,64"\n', 'row 2: a stray " joins it'),
        (CLEAN.replace("1e-3", '"1,200"'), "could be thousands or a decimal"),
        (CLEAN.replace("p_yes", "pyes"), "has no column 'p_yes'. If 'pyes' is meant"),
        (CLEAN.replace("note", "Label"), "two columns are named 'label'"),
        (CLEAN.splitlines()[0], "has a header but no rows"),
        ("", "is empty"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        (b"PAR1 and no more", "cut short"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\r", "is not text"),
    ],
    ids=lambda _: "",
)
def test_a_doubt_names_its_place(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError) as raised:
        values(tmp_path / "t")
    assert message in str(raised.value)


@pytest.mark.parametrize("row", ["9,no,SECRET pain in the chest,", "9,no,0.5,SECRET,pain", '9,no,"SECRET'])
def test_no_error_quotes_patient_text(tmp_path, row):
    (tmp_path / "t").write_text(CLEAN + row)
    with pytest.raises(InputError) as raised:
        values(tmp_path / "t")
    assert "SECRET" not in str(raised.value)
