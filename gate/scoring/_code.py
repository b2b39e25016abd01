"""Digests the code that makes an answer, so that a change to it ends the cached answers."""

from pathlib import Path

from gate.files import file_digest, value_digest

_GATE = Path(__file__).parents[1]


def code_digest() -> str:
    """Digests gate/scoring and gate/backends at any depth: every back end, as one may use another's modules.

    They share the reader of a reply's text with servers.
    """
    paths = [*(_GATE / "scoring").rglob("*.py"), *(_GATE / "backends").rglob("*.py"), _GATE / "_endpoint/spoken.py"]
    return value_digest({path.relative_to(_GATE).as_posix(): file_digest(path) for path in paths})
