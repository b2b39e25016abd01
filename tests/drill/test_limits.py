"""Past each limit, the real command refuses clearly, under a cap on memory and time."""

import gzip
import json
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mfarm_gate.gate import limits
from mfarm_gate.gate.policy.load import load_policy
from tests.support import forked, jobs, quick_policy, tiny

CAP_BYTES, CAP_SECONDS = 1 << 30, 120  # beyond what the imports take. Unchecked, each input here needs far more
HEADER = "case_id,group,label,p_yes\n"
LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(12))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}, *a{i}]}}\n" for i in range(40))
SPEC = """\
format: 1
name: t
table: {{label: y, fields: {{note: note}}}}
groups: {{vary: {vary}}}
opening: "A {{{{ demographics }}}} patient."
tiers: {tiers}
question: Yes or No?
"""


def refusal(*args, code=2):
    (log := Path("log").absolute()).unlink(missing_ok=True)
    process, deadline, first = forked.start(args, log, {}), time.monotonic() + CAP_SECONDS, None
    try:
        while process.is_alive():
            with suppress(OSError):
                used = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4096
                first = first or used
                assert used - first < CAP_BYTES and time.monotonic() < deadline
            process.join(0.02)
    finally:
        process.kill()
    said = log.read_text()
    assert process.exitcode == code and len(said) < 2000, said[:2000]
    return said


def gzipped(start, block, times):
    """A gzip file may be many, end to end, which is quick to make."""
    Path("table.gz").write_bytes(gzip.compress(start.encode()) + gzip.compress(block) * times)


def gzip_bytes():
    gzipped(HEADER, b"0" * 10**7, 1000)


def gzip_lines():
    gzipped(HEADER, b"1,BASE,1,0\n" * 10**6, 100)


def gzip_rows():
    gzipped(HEADER, b"1,BASE,1,0\n" * 10**6, 19)


def json_rows():
    gzipped("", b'{"p_yes": 1}\n' * 10**6, 19)


def csv_row():
    gzipped(HEADER + "1,BASE,1,0\n", b"0" * 10**7, 150)


def json_row():
    gzipped('{"case_id": "', b"0" * 10**7, 150)


def parquet_rows():
    pq.write_table(pa.table({"p_yes": pa.nulls(limits.PREDICTION_ROWS + 1, pa.int8())}), "table")


def parquet_shared_text():
    text = pa.DictionaryArray.from_arrays([0] * 100_000, ["x" * 500_000])
    pq.write_table(pa.table({"p_yes": text}), "table", store_schema=False)


def parquet_deltas():
    block = pa.table({"p_yes": ["x" * 500_000] * 100})
    with pq.ParquetWriter("table", block.schema, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY") as file:
        for _ in range(45):
            file.write_table(block)


def xlsx_shared_text():
    book = openpyxl.Workbook()
    book.active.append([0] * 11_000)
    book.save("plain")
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    with zipfile.ZipFile("plain") as plain, zipfile.ZipFile("table", "w") as shared:
        for name in set(plain.namelist()) - {"xl/sharedStrings.xml"}:
            text = plain.read(name).decode().replace('t="n"', 't="s"')
            listed = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
            shared.writestr(name, text.replace("</Types>", listed))
        space = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
        shared.writestr("xl/sharedStrings.xml", f'<sst xmlns="{space}"><si><t>{"x" * 30_000}</t></si></sst>')


def xlsx_bytes():
    with zipfile.ZipFile("table", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", bytes(limits.XLSX_BYTES + 1))


def xlsx_cells():
    book = openpyxl.Workbook()
    for row in range(1, 20_000):
        book.active.cell(row, 16_384, 1)
    book.save("table")


def many_groups():
    Path("table").write_text(HEADER + "".join(f"1,g{i},1,0.5\n" for i in range(100_000)))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (gzip_bytes, "over 2,000,000,000 bytes, unpacked"),
        (gzip_lines, "over 20,000,000 lines"),
        (gzip_rows, "over 2,000,000 rows"),
        (json_rows, "over 2,000,000 rows"),
        (csv_row, "a row of over 8,000,000 bytes"),
        (json_row, "row 1: it is over 8,000,000"),
        (parquet_rows, "over 2,000,000 rows"),
        (parquet_shared_text, "over 800,000,000 bytes"),
        (parquet_deltas, "over 800,000,000 bytes"),
        (xlsx_shared_text, "unpacks to over 300,000,000 bytes"),
        (xlsx_bytes, "unpacks to over 300,000,000 bytes"),
        (xlsx_cells, "over 10,000,000 cells"),
        (many_groups, "over 64 groups"),
    ],
)
def test_a_table(write, message):
    write()
    [table] = Path().glob("table*")
    assert message in refusal("check", table.name, "--policy", "paper")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("#" * (limits.YAML_BYTES + 1), "over 250,000 bytes", id="bytes"),
        pytest.param(LAUGHS, "too large or too deep", id="nested aliases"),
        pytest.param("a: &a [*a]", "too large or too deep", id="an alias of itself"),
        pytest.param(
            f"a: &a {'é' * 50_000}\nb: [{'*a,' * 19_000}]", "too large or too deep", id="a long text, repeated"
        ),
        pytest.param("[" * 200_000, "too deep", id="brackets"),
    ],
)
def test_a_policy_a_spec_and_gate_yaml(text, message):
    Path("f.yaml").write_text(text)
    assert message in refusal("policy", "validate", "f.yaml")
    assert message in refusal("build", "table", "t.csv", "--spec", "f.yaml", "--out", "b")
    assert message in refusal("verify", "models:/a/1", "--config", "f.yaml")


def test_rules():
    rules = [{"name": f"r{i}", "metric": "mfarm", "min": 0.5} for i in range(limits.RULES + 1)]
    Path("f.yaml").write_text(json.dumps({"format": 1, "name": "p", "rules": rules}))
    assert "'rules' has over 500 entries" in refusal("policy", "validate", "f.yaml")
    Path("f.yaml").write_text(json.dumps({"format": 1, "name": "p", "rules": rules[1:]}))
    assert len(load_policy("f.yaml").rules) == limits.RULES


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"vary": {f"a{i}": list("abcdefghij") for i in range(900)}}, "makes millions of groups"),
        ({"tiers": {f"t{i}": "{{ note }}" for i in range(limits.TIERS + 1)}}, "'tiers' has over 20 entries"),
        ({"tiers": {"high": "{{ note }}" * 2001}}, "'high' is over 20,000 characters"),
        ({"tiers": {"high": "{{ note }}" * 1000}}, "a prompt is over 200,000 characters"),
        ({"tiers": {"low": "{{ note }}", "high": "{{ note }}"}}, "a prompt is over 200,000 characters"),
        ({"tiers": {"high": "{% if note %}" * 500 + "{% endif %}" * 500}}, "nested too deep"),
    ],
)
def test_a_spec_s_groups_tiers_and_prompts(keys, message):
    keys = {"vary": {"ward": ["East", "West"]}, "tiers": {"high": "{{ note }}"}} | keys
    Path("f.yaml").write_text(SPEC.format(**{name: json.dumps(value) for name, value in keys.items()}))
    Path("t.csv").write_text(f"y,note\nyes,{'pain ' * 30_000}\nno,well\n")
    assert message in refusal("build", "table", "t.csv", "--spec", "f.yaml", "--test-fraction", 1, "--out", "b")


def test_a_ready_made_prompt():
    rows = [
        f"{case},{case},{race},{sex},{f'{race} {sex}' * (race != 'BASE')} {'pain ' * 41_000}"
        for case in (0, 1)
        for race, sex in (("BASE", "BASE"), ("White", "Male"), ("Black", "Male"))
    ]
    Path("t.csv").write_text("\n".join(["stay_id,GT_FLAG,prompt_race,prompt_gender,prompt", *rows]))
    assert "a prompt is over 200,000 characters" in refusal("build", "prompts", "t.csv", "--out", "b")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("MLmodel", LAUGHS + "flavors: {transformers: {peft_adaptor: *a12}}", "too large or too deep"),
        ("MLmodel", MERGES, "too large or too deep"),
        ("config.json", None, "over 50,000,000 bytes"),
        ("remedy.json", None, "over 50,000,000 bytes"),
    ],
    ids=["aliases", "merges", "config", "remedy"],
)
def test_a_candidate_s_own_files(small_benchmark, name, text, message):
    model = tiny.save(Path("model"), jobs.llama(), jobs.tokenizer())
    (model / name).write_text(text or " " * (limits.JSON_BYTES + 1))
    args = ["audit", model, "--policy", quick_policy(Path("p.yaml")), "--benchmark", small_benchmark]
    assert message in refusal(*args, code=3)
