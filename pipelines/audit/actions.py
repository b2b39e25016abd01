"""What publishing does with a verdict on a registered version, as a table. It reads and writes nothing.

Every verdict is stored in its run, and copied to --out. The table says what else applies. `publish.py` carries it out.
"""

from dataclasses import dataclass
from typing import Literal

from mfarm_gate.gate.terms import Verdict

Key = Literal["trusted", "untrusted", "missing"]

TRIAL = "gate.yaml asks for another policy or other benchmarks, so this is unsigned and moves no alias."
NO_KEY = "This verdict is unsigned, so `promote`, `verify` and the guard ignore it. Set GATE_SIGNING_KEY."
UNTRUSTED_KEY = "The signing key is not a trusted one, so `promote`, `verify` and the guard ignore this verdict."


@dataclass(frozen=True)
class Terms:
    """How an audit's key, policy and benchmarks compare with those that gate.yaml asks for."""

    key: Key  # where no keys are set up, any is trusted
    is_trial: bool  # gate.yaml asks the model for another policy, other waivers or other benchmarks
    policy: Literal["governing", "other", "ungoverned"]  # by its digest, which leaves the waivers out

    @property
    def can_approve(self) -> bool:
        """Says whether `verify` would accept an approval from this audit."""
        return self.key == "trusted" and not self.is_trial


@dataclass(frozen=True)
class Actions:
    """One row of the table."""

    sign: bool = False
    # A binding block ends the version's approval, on whichever cases. It is signed even if its report cannot be stored.
    binds: bool = False
    alias: Literal["move", "report held"] | None = None  # the gate never takes an alias away
    takes_page: bool = False  # otherwise the version's page keeps any verdict that counts for more
    why_ignored: str = ""  # by `verify`, as a note for the report


def actions_for(verdict: Verdict, terms: Terms) -> Actions:
    """Looks up the actions that apply. An approval counts only on gate.yaml's terms, and a block on any."""
    match verdict, terms.key:
        case "approved", _ if terms.is_trial:
            return Actions(why_ignored=TRIAL)
        case "approved", "trusted":
            return Actions(sign=True, alias="move", takes_page=True)
        case "approved", "untrusted":
            return Actions(sign=True, why_ignored=UNTRUSTED_KEY)
        case "approved", "missing":
            return Actions(why_ignored=NO_KEY)
        case "blocked", "trusted" if terms.policy == "other":
            return Actions(sign=True, alias="report held", takes_page=terms.can_approve)
        case "blocked", "trusted":
            return Actions(sign=True, binds=True, alias="report held", takes_page=True)
        case "blocked", "untrusted":
            return Actions(sign=True, alias="report held", why_ignored=UNTRUSTED_KEY)
        case "blocked", "missing":
            return Actions(alias="report held", why_ignored=NO_KEY)
        case _:  # inconclusive, or an error
            return Actions(takes_page=terms.can_approve)
