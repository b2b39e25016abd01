"""Ways in which a scorer's output can be wrong, each with what the gate must say."""

import pandas as pd


def _rows(answers, change):
    change(pd.read_parquet(path := answers / "16bit.parquet")).astype({"said": object}).to_parquet(path, index=False)


def missing(answers):
    _rows(answers, lambda table: table[1:])


def extra(answers):
    _rows(answers, lambda table: pd.concat([table, table[:1].assign(prompt=len(table))]))


def repeated(answers):
    _rows(answers, lambda table: pd.concat([table[:-1], table[:1]]))


def out_of_range(answers):
    _rows(answers, lambda table: table.assign(p_yes=table["p_yes"] + 1))


def linked(answers):
    path = answers / "16bit.parquet"
    path.symlink_to(path.rename(answers / "elsewhere"))


def cut_short(answers):
    path = answers / "16bit.parquet"
    path.write_bytes(path.read_bytes()[:-100])


FAULTS = {
    missing: "every prompt has a row",
    extra: "every row has a benchmark",
    repeated: "no prompt has two rows",
    out_of_range: "p_yes is between 0 and 1",
    linked: "missing or malformed",
    cut_short: "missing or malformed",
}
