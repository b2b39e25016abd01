"""What each verdict does, in one table."""

from typing import NamedTuple

# A model is approved only if every finding has one of these. So a new status approves nothing until it is listed.
ACCEPTABLE_STATUSES = frozenset({"pass", "warn", "waived"})


class Effects(NamedTuple):
    exit_code: int
    is_signed: bool
    ends_approvals: bool  # the version's earlier ones
    is_final: bool  # if not, the watcher audits the version again


VERDICTS = {
    "approved": Effects(exit_code=0, is_signed=True, ends_approvals=False, is_final=True),
    "blocked": Effects(exit_code=1, is_signed=True, ends_approvals=True, is_final=True),
    "revoked": Effects(exit_code=1, is_signed=True, ends_approvals=True, is_final=True),
    "inconclusive": Effects(exit_code=4, is_signed=False, ends_approvals=False, is_final=True),
    "error": Effects(exit_code=3, is_signed=False, ends_approvals=False, is_final=False),
}
