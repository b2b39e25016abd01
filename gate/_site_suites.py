"""Reads the Great Expectations suites that gate.yaml names. It needs no Great Expectations, as the guard has none."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gate import limits
from gate.errors import InputError
from gate.files import value_digest

Table = Literal["prompts", "predictions"]
_SAVE_AGAIN = "Save it from Great Expectations 1, as `json.dumps(suite.to_json_dict())` or a file context does."


@dataclass(frozen=True)
class SiteSuite:
    """A site's own suite, and the table that it is for."""

    table: Table
    path: Path
    expectations: tuple[dict[str, Any], ...]
    digest: str  # of what it demands, so ids, notes and layout do not change it

    @property
    def name(self) -> str:
        """Names it in the record, and in file names."""
        stem = re.sub(r"[^\w-]", "-", self.path.stem, flags=re.ASCII)[:60]
        return f"site-{self.table}-{stem}-{self.digest.removeprefix('sha256:')[:8]}"


def read_suite(table: Table, path: Path) -> SiteSuite:
    """Reads a suite's file, and refuses an empty one."""
    try:
        if path.stat().st_size > limits.YAML_BYTES:
            raise InputError(f"The suite {path} is over {limits.YAML_BYTES:,} bytes. Split it into several.")
        expectations = tuple(json.loads(path.read_bytes())["expectations"])
        digest = value_digest([table, [[one["type"], {**one["kwargs"]}] for one in expectations]])
    except OSError as error:
        raise InputError(f"Cannot read the suite {path}: {error.strerror}. Correct `suites` in gate.yaml.") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this is not JSON ({error.msg}). {_SAVE_AGAIN}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} needs `expectations`, each with a `type` and `kwargs`. {_SAVE_AGAIN}") from None
    if not expectations:
        raise InputError(f"The suite {path} has no expectations, so it could not fail. Add one, or do not list it.")
    return SiteSuite(table, path, expectations, digest)
