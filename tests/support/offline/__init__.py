"""Runs commands as on a user's machine, where a library would report home, and notes every attempt to."""

import os
import re
from pathlib import Path


def environment():
    """Without what tells a library that it is under test, or that the gate has set for this process."""
    hidden = r"CI|GITHUB_ACTIONS|PYTEST.*|DO_NOT_TRACK|.*(TELEMETRY|ANALYTICS).*|(?i:.*_proxy)"
    kept = {name: value for name, value in os.environ.items() if not re.fullmatch(hidden, name)}
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    return kept | {"PYTHONPATH": path}


def attempts():
    return path.read_text().splitlines() if (path := Path("network.log")).exists() else []
