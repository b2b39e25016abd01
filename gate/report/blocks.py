"""Sentences and tables of plain text, which any view can lay out, and their Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass

from mfarm_gate.gate.text import escape


@dataclass(frozen=True)
class TextTable:
    """A table of text. Its title may be empty."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def to_markdown(self, gap: str = " ") -> str:
        """Writes the header and the rows, escaped. `gap` follows the text of each column but the last."""

        def line(texts: Sequence[str]) -> str:
            return "| " + f"{gap}| ".join(map(escape, texts)) + " |"

        rule = "| " + " | ".join("---" for _ in self.header) + " |"
        return "\n".join([line(self.header), rule, *map(line, self.rows)])
