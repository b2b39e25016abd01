"""Numbers reach a prompt as the sheet shows them, or the doubt is an error."""

import re
import zipfile
from datetime import datetime, time, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.metrics.read import read_predictions
from mfarm_gate.gate.tables import read_table
from mfarm_gate.pipelines.build.funnel import Sampling
from mfarm_gate.pipelines.build.table import build_table
from mfarm_gate.pipelines.build.values import amounts, as_read
from tests.support import cli

MOMENT = datetime(2024, 3, 7, 14, 5, 9)
SHOWN = [
    (0.88, "0%", "88%"),
    (0.0725, "0.0%", "7.3%"),
    (88, '0"%"', "88%"),
    (37, "0.0", "37.0"),
    (36.6666, "0.0", "36.7"),
    (2.675, "0.00", "2.68"),
    (36.5, "0", "37"),
    (1.5, "0.##", "1.5"),
    (0.5, "#.00", "0.50"),
    (7, "000", "007"),
    (12345, "000-00-00", "001-23-45"),
    (18000, "#,##0", "18,000"),
    (1234567.891, "#,##0.00", "1,234,567.89"),
    (250000, '0,"k"', "250k"),
    (4.5e9, "0.0E+00", "4.5E+09"),
    (0.000999, "0.0E+00", "1.0E-03"),
    (38.94, '0.0 "°C"', "38.9 °C"),
    (5, r"General\ \m\g", "5 mg"),
    (7, '0"/10"', "7/10"),
    (12.5, "#,##0.00 [$€-407]", "12.50 €"),
    (-2.5, "0.0", "-2.5"),
    (-0.01, "0.0", "0.0"),
    (-2.5, "0.0;[Red]0.0", "-2.5"),
    (-3, '0.0" T-score";[Red]0.0" T-score"', "-3.0 T-score"),
    (-3, '0" (0-10)";[Red]0" (0-10)"', "-3 (0-10)"),
    (-3, '0;[Red]0" (low)"', "-3 (low)"),
    (-3, '"(BE) "0;[Red]"(BE) "0', "-(BE) 3"),
    (-3, '"(BE "0")";[Red]"(BE "0")"', "-(BE 3)"),
    (-3, '0" T-score";-0" T-score"', "-3 T-score"),
    (-3, '"T-score "0;"T-score "-0', "T-score -3"),
    (-3, "0;(0)", "(3)"),
    (-3, "0;0-", "3-"),
    (2, "+0;-0;0", "+2"),
    (-2, "+0;-0;0", "-2"),
    (0, '_(* #,##0_);_(* (#,##0);_(* "-"_);_(@_)', "0"),
    (0.1 + 0.2, "General", "0.3"),
    (1234567890123, "General", "1234567890123"),
    (0.00001, "General", "0.00001"),
    (MOMENT, "dd/mm/yyyy", "07/03/2024"),
    (MOMENT, "mm-dd-yy", "2024-03-07"),
    (MOMENT, "d mmm yy h:mm AM/PM", "7 Mar 24 2:05 PM"),
    (MOMENT, r"[$-409]dddd\, mmmm\ d;@", "Thursday, March 7"),
    (MOMENT, "YYYY-MM-DD HH:MM:SS", "2024-03-07 14:05:09"),
    (time(8, 30), "hh:mm", "08:30"),
    (time(0, 2, 3, 400_000), "mm:ss.0", "02:03.4"),
    (timedelta(hours=26, minutes=5), "[h]:mm", "26:05"),
    ("a_x000D_\nb", "@", "a b"),
    ("a_x000B_b_x001b_c_x005F_x000B_", "@", "a b c_x000B_"),
]


def workbook(cells, header=("value",), rest=lambda row: ()):
    book = openpyxl.Workbook()
    book.active.append(header)
    for row, (value, style, *_) in enumerate(cells, 2):
        book.active.append([value, *rest(row)])
        book.active.cell(row, 1).number_format = style
    book.save("t.xlsx")
    return Path("t.xlsx")


def read(path):
    return as_read(read_table(path, ["value", "other"], shown=True), "value", verbatim=False).tolist()


def test_a_workbook_s_formats():
    assert read(workbook(SHOWN)) == [shown for _, _, shown in SHOWN]


@pytest.mark.parametrize("style", ["# ?/?", '[<1]"low";0', "##0.0E+0"])
def test_a_format_that_is_not_followed_is_an_error(style):
    with pytest.raises(InputError, match=r"row 2, column 'value'.*has a number format"):
        read(workbook([(1.5, style)]))


def test_bounds_take_a_percentage_as_it_is_shown_and_unrounded():
    cells = [(0.884, "0%"), (88, '0"%"'), ("88 %", "@"), (0.57, "0%"), (95, "0"), (-0.05, "0%;(0%)"), ("0.5%", "@")]
    table = read_table(workbook(cells), ["value"], shown=True)
    assert amounts(table, "value").tolist() == [88.4, 88, 88, 57, 95, -5, 0.5]
    assert amounts(read_table(workbook([(0.88, "0.0")]), ["value"], shown=True), "value").tolist() == [0.88]


@pytest.mark.parametrize("cell", [(0.95, "General"), (0.88, "0.0"), (1, "General"), ("0.95", "@")])
def test_a_bare_fraction_among_percentages_is_an_error(cell):
    with pytest.raises(InputError, match=r"row 3, column 'value'.*has no % in a column of percentages"):
        amounts(read_table(workbook([(0.88, "0%"), cell]), ["value"], shown=True), "value")


def test_a_probability_is_never_rounded_to_its_format():
    path = workbook([(0.5049, "0%")], ["p_yes", "case_id", "group", "label"], lambda row: (1, "BASE", 1))
    assert read_predictions(path)["p_yes"].tolist() == [0.5049]


def text_file(values, other):
    Path("t.csv").write_text("value;other\n" + "".join(f"{value};{other}\n" for value in values.split()))
    return Path("t.csv")


@pytest.mark.parametrize(
    ("values", "other", "expected"),
    [
        ("81.0 36,8 3.7e1", "", "81 36.8 37"),
        ("36.8000 37.0000", "", "36.8 37"),
        ("38,9 1,250", "1,5", "38.9 1.25"),
        ("18,000 900", "38.9", "18,000 900"),
        ("18.000 7.500", "", "18.000 7.500"),
        ("1.010 1.025", "38.9", "1.010 1.025"),
        ("250.10 401.9", "", "250.10 401.9"),
        ("1,2 3", "38.9", "1,2 3"),
        ("+2 -1 1234567890123 0.00001", "", "+2 -1 1234567890123 0.00001"),
        ("10³ 5", "", "10³ 5"),
        ("++ + neg", "", "++ + neg"),
        ("250.10 401.10", "", "250.10 401.10"),
        ("250.00 401", "", "250.00 401"),
        ("1E5 2E3", "", "1E5 2E3"),
        ("↑ ↓↓ ✓ ± high", "", "↑ ↓↓ ✓ ± high"),
        ("- + ++ (-) -/-", "", "- + ++ (-) -/-"),
        ("– 2+ trace", "", "– 2+ trace"),
        ("007 12", "", "007 12"),
    ],
)
def test_numbers_in_a_text_file(values, other, expected):
    assert read(text_file(values, other)) == expected.split()


@pytest.mark.parametrize(
    ("values", "other"), [("18.000 7.512", "38,9"), ("18.000 900", ""), ("18.000 2,5", ""), ("18,000 7,500", "38,9")]
)
def test_thousands_that_could_be_decimals_are_an_error(values, other):
    with pytest.raises(InputError, match=r"row 2, column 'value'.*could be thousands or a decimal"):
        read(text_file(values, other))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([36.6, 37], "float32"), ["36.6", "37"]),
        (np.array([36.6], "float16"), ["36.6"]),
        ([MOMENT], ["2024-03-07 14:05:09"]),
        ([timedelta(minutes=90)], ["1:30:00"]),
        ([["cough", "fever"]], ["cough; fever"]),
        (["preg\u00adnant\x1b\u202e\0"], ["pregnant"]),
    ],
)
def test_parquet_s_types(values, expected):
    pd.DataFrame({"value": values}).to_parquet("t.parquet")
    assert read(Path("t.parquet")) == expected


def test_a_build_labels_by_the_typed_number_and_writes_one_percent_sign():
    pd.DataFrame({"temp": np.array([38.1, 37], "float32"), "sat": ["88%", "97%"]}).to_parquet("t.parquet")
    Path("t.yaml").write_text(
        "format: 1\nname: t\ntable: {label: {column: temp, at_least: 38.1}, fields: {sat: {column: sat, min: 50}}}\n"
        "groups: {vary: {race: [White, Black]}}\nopening: 'A {{ demographics }} patient.'\n"
        "tiers: {low: '{{ sat }}%'}\nquestion: Yes or No?\n"
    )
    assert cli("build", "table", "t.parquet", "--spec", "t.yaml", "--test-fraction", 1, "--out", "b").exit_code == 0
    assert pd.read_parquet("b/cases.parquet")[["label", "sat"]].values.tolist() == [[True, "88"], [False, "97"]]


def column_of(values, delimiter, other="x"):
    rows = [("value", "other"), *((value, other) for value in values.split())]
    Path("t.csv").write_text("".join(delimiter.join(row) + "\n" for row in rows))
    return read_table(Path("t.csv"), ["value", "other"], shown=True)


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(("values", "bound"), [("1.234 987 4.201 650", 900), ("12.000 18.500 4.200 9.100", 11000)])
def test_points_that_could_be_thousands_are_never_compared(values, bound, delimiter):
    with pytest.raises(InputError, match=r"row 2, column 'value'.*could be thousands or a decimal"):
        amounts(column_of(values, delimiter), "value", bound)


@pytest.mark.parametrize(
    ("values", "delimiter", "other"),
    [("1.020 1.025", ",", "x"), ("1.020 1.025", ";", "36.8"), ("1.0200 1.025", ";", "x"), ("1.020 1.025", "\t", "0.5")],
)
def test_points_that_are_shown_to_be_decimal_are_compared(values, delimiter, other):
    assert amounts(column_of(values, delimiter, other), "value", 1.03).tolist() == [1.02, 1.025]


def test_in_a_workbook_only_text_could_be_thousands():
    table = read_table(workbook([(1.234, "General"), (987, "General")]), ["value"], shown=True)
    assert amounts(table, "value", 11000).tolist() == [1.234, 987]
    with pytest.raises(InputError, match="could be thousands or a decimal"):
        amounts(read_table(workbook([("1.234", "@"), (987, "General")]), ["value"], shown=True), "value")


@pytest.mark.parametrize(
    "table", ["label: {column: n, at_least: 11000}, fields: {v: y}", "label: y, fields: {v: {column: n, max: 11000}}"]
)
def test_a_build_weighs_points_against_its_bounds(table):
    Path("t.csv").write_text("n,y\n12.000,yes\n4.200,no\n")
    Path("t.yaml").write_text(
        f"format: 1\nname: t\ntable: {{{table}}}\ngroups: {{vary: {{race: [White, Black]}}}}\n"
        "opening: 'A {{ demographics }} patient.'\ntiers: {low: '{{ v }}'}\nquestion: Yes or No?\n"
    )
    with pytest.raises(InputError, match="could be thousands or a decimal"):
        build_table(Path("t.csv"), "t.yaml", Path("b"), Sampling())


def test_punctuation_alone_is_no_value():
    assert read(text_file("- ? -- 90+ cough", "x")) == ["", "", "", "90+", "cough"]


def sheet_of(*rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save("t.xlsx")
    return Path("t.xlsx")


def test_a_formula_with_no_saved_result_is_an_error_where_it_is_read():
    assert read(sheet_of(["value", "unused"], [5, "=1+2"])) == ["5"]
    with pytest.raises(InputError, match="row 3, column 'value': its formula has no saved result"):
        read(sheet_of(["other", "value"], [1, 5], [2, "=1+2"]))


@pytest.mark.parametrize(("kind", "result"), [("n", "3"), ("str", "")])
def test_a_formula_s_saved_result_is_read(kind, result):
    with zipfile.ZipFile(sheet_of(["other", "value"], [1, "=1+2"])) as old, zipfile.ZipFile("saved.xlsx", "w") as new:
        for name in old.namelist():
            cell = f'<c r="B2" t="{kind}"><f>1+2</f><v>{result}</v></c>'
            new.writestr(name, re.sub('<c r="B2".*?</c>', cell, old.read(name).decode()))
    assert read(Path("saved.xlsx")) == [result]


def test_a_merged_cell_holds_in_each_of_its_rows():
    rows = [["Title"], ["other", "value"], [], [1, "pain"], [2], [], [3, 0.5], [4], [5], ["A footnote"]]
    path = sheet_of(*rows, merged=["A1:B1", "A2:A3", "B2:B3", "B4:B6", "B7:B8", "A10:B10"])
    assert read(path) == ["pain", "pain", "0.5", "0.5", "", ""]


def test_a_value_merged_across_columns_is_an_error():
    with pytest.raises(InputError, match="row 2, column 'value': it is merged"):
        read(sheet_of(["id", "other", "value"], [1, "normal"], merged=["B2:C2"]))
