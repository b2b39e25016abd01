"""Keeps users' text from becoming Markdown."""

import re

from gate.words import printable


def escape(text: str) -> str:
    """Makes one line of plain text. Markup becomes entities, which every Markdown dialect shows as the character."""
    line = " ".join(printable(text).split())
    return re.sub(r"[\\`*_\[\]<>|&~#!$@]|:(?=//)", lambda m: f"&#{ord(m[0])};", line)
