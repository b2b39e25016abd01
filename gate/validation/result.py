"""What a suite found: names and counts only, since a failing value may be patient text."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class CheckResult:
    """Whether one check held, and in how many rows it did not."""

    check: str
    expectation: str
    success: bool
    unexpected_count: int | None


@dataclass(frozen=True)
class Validation:
    """One suite's results on one table."""

    name: str
    rows: int
    results: tuple[CheckResult, ...]
    suite: dict[str, Any]  # as Great Expectations stores it
    problem: str = ""  # the first failure, and its fix
    first_wrong: str = ""  # where it is; holds a case id, so it is not recorded
    native: dict[str, Any] | None = None  # the result as Great Expectations stores it, without values
    digest: str = ""  # of a site's own suite

    @property
    def success(self) -> bool:
        return bool(self.results) and all(result.success for result in self.results)
