"""Sentences and tables, for a terminal, as Markdown, or as CSV. Users' text stays text in each."""

import csv
import re
import sys
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from mfarm_gate.gate.text import TextTable, escape, printable

Block = str | TextTable


def print_blocks(blocks: Iterable[Block], markdown: bool = False) -> None:
    """Prints sentences and tables for a terminal, or as Markdown."""
    if markdown:
        print("\n\n".join(map(_markdown, blocks)))
        return
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 400  # a log keeps a row on one line, where a search finds it
    for block in blocks:
        if isinstance(block, str):
            console.print(printable(block), soft_wrap=True)
            continue
        rows = [[printable(text) for text in row] for row in block.rows]
        header = [printable(name) for name in block.header]
        widths = _widths([header, *rows], console.width)
        columns = (Column(name, overflow="fold", width=width) for name, width in zip(header, widths, strict=True))
        drawn = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
        for row in rows:
            drawn.add_row(*map(Text, row))
        console.print(f"\n{printable(block.title)}\n", style="bold", soft_wrap=True)
        Console(width=sum(widths) + 2 * len(widths)).print(drawn, "")


def _widths(rows: Sequence[Sequence[str]], room: int) -> list[int]:
    """Fits the columns to `room`, wrapping only between words. Rich would narrow all alike, and break figures."""
    columns = list(zip(*rows, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    least = [max(map(cell_len, " ".join(column).split())) for column in columns]
    while sum(widths) + 2 * len(widths) > room and widths != least:
        slackest = max(range(len(widths)), key=lambda i: widths[i] - least[i])
        widths[slackest] -= 1
    return widths


def print_csv(rows: Sequence[Mapping[str, object]]) -> None:
    """Prints rows as CSV, under the first one's keys."""
    # Quoted, so that a spreadsheet that splits on semicolons finds no new cell inside a text either.
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    if rows:
        writer.writerow(rows[0].keys())
    for row in rows:
        writer.writerow(_without_formula(value) for value in row.values())


def _without_formula(value: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    return re.sub(r"(^|;)(?=[\s\"]*[=+@\uff1d\uff0b\uff20\uff0d-])", r"\1'", printable(value))


def _markdown(block: Block) -> str:
    if isinstance(block, str):
        return escape(block)
    return f"#### {escape(block.title)}\n\n{block.to_markdown()}"
