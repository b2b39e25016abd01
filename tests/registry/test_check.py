"""The one check of an approval, with scripted readings of the ledger."""

from datetime import UTC, datetime

import pytest

from mfarm_gate.gate.errors import NotApproved, Unreachable
from mfarm_gate.gate.registry.ledger import Ledger, Standing
from mfarm_gate.gate.signing.statement import Statement, Version


def signed(verdict, day, weights):
    version, issued = Version("triage", 1, "s3://models/1", 0), datetime(2026, 1, day, tzinfo=UTC)
    return Statement(verdict=verdict, version=version, issued=issued, reason="", files={"weights": weights})


FIRST, AGAIN, OTHER_FILES = (Standing(True, "", signed("approved", *one)) for one in [(1, "a"), (2, "a"), (3, "b")])
REVOKED = Standing(False, "Revoked.", signed("revoked", 4, "a"))
EXPIRED = Standing(False, "Expired.", FIRST.statement)
CHANGED = Standing(False, "Changed.", OTHER_FILES.statement)


@pytest.mark.parametrize(
    ("readings", "compared", "outcome"),
    [
        pytest.param([FIRST, FIRST], [1], (FIRST, 1), id="unchanged"),
        pytest.param([REVOKED], [], (REVOKED, None), id="revoked"),
        pytest.param([EXPIRED], [], (EXPIRED, None), id="expired"),
        pytest.param([OTHER_FILES], [3], (CHANGED, None), id="other files"),
        pytest.param([FIRST, REVOKED], [1], (REVOKED, None), id="revoked meanwhile"),
        pytest.param([FIRST, EXPIRED], [1], (EXPIRED, None), id="expired meanwhile"),
        pytest.param([FIRST, AGAIN, AGAIN], [1, 2], (AGAIN, 2), id="approved again meanwhile"),
        pytest.param([FIRST, OTHER_FILES], [1, 3], (CHANGED, None), id="other files approved meanwhile"),
        pytest.param([FIRST, AGAIN, REVOKED], [1, 2], (REVOKED, None), id="approved again, then revoked"),
    ],
)
def test_an_approval_must_stand_before_and_after_its_own_comparison(readings, compared, outcome):
    unread, days = iter(readings), []

    def compare(approval):
        days.append(approval.issued.day)
        if approval.files != {"weights": "a"}:
            raise NotApproved("Changed.")
        return approval.issued.day

    assert Ledger.check(next(unread), compare, lambda: next(unread)) == outcome
    assert (days, list(unread)) == (compared, [])


def test_a_comparison_that_fails_approves_nothing():
    def compare(_):
        raise Unreachable("It is down.")

    with pytest.raises(Unreachable):
        Ledger.check(FIRST, compare, lambda: FIRST)
