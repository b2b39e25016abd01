"""What people read on a version: its tags, and a block in its description. No approval depends on them."""

import random
import re
import time
from collections.abc import Callable, Mapping

from mfarm_gate.gate.errors import AuditError, Unreachable
from mfarm_gate.gate.registry.versions import describe_version, entity_of, tag_entity, tag_version
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.text import escape, printable

_START, _END = "<!-- mfarm-gate:start -->", "<!-- mfarm-gate:end -->"
# The headline stands before the first mark, since MLflow's list of versions shows a description's first line as it is.
_HEADLINE = r"^(?:Approved|Blocked|Inconclusive|Error|Revoked|Trial)\b[^\n]{0,60}\n"
_SUMMARY = re.compile(f"(?:{_HEADLINE})?{_START}(?:(?!{_START}).)*?{_END}", re.DOTALL | re.MULTILINE)
NOISE_TAG = "gate_noise"
SIGN_OFF_TAG = "gate_sign_off"
SCORE_TAGS = ("gate_mfarm", "gate_fab")
VERDICT_TAGS = ("gate_verdict", "gate_reason", "gate_policy", "gate_run_id", *SCORE_TAGS, NOISE_TAG, SIGN_OFF_TAG)
RUNNING = "running"
_SIGN_OFF = "**Sign-off.**"  # begins that paragraph of a summary
_DESCRIPTION_LIMIT = 5000  # MLflow's column
_REASON_LIMIT = 4000
_ATTEMPTS = 8
Summary = Callable[[int], str]  # is told how many characters it may take


def brief_summary(verdict: str, policy_name: str, link: str) -> Summary:
    """Makes a summary of the verdict and a link, for when no report's text is at hand."""
    text = f"**mfarm-gate: {verdict}** under the policy {escape(policy_name)}.\n\n[Open the full report]({link})."
    return lambda _room: text


def without_summary(description: str) -> str:
    """Returns the owner's own part of a description."""
    return "\n\n".join(part.strip("\n") for part in _SUMMARY.split(description) if part.strip()).strip()


def show_running(version: Version, run_id: str, policy_name: str) -> None:
    """Marks a version as under audit. The verdict's tag goes first, so no earlier one stands beside this policy."""
    stale = dict.fromkeys(["gate_reason", *SCORE_TAGS, NOISE_TAG])
    tag_version(version, {"gate_verdict": RUNNING, "gate_run_id": run_id, "gate_policy": policy_name, **stale})


def show_verdict(
    version: Version,
    verdict: str,
    reason: str,
    tags: Mapping[str, str | None] | None = None,
    summary: Summary | None = None,
    headline: str = "",
) -> None:
    """Shows a verdict on a version's page. Its description then begins with the verdict.

    MLflow writes one tag at a time. So this reads them back until all are its own, and two audits leave no mix.
    """
    wanted = {**(tags or {}), "gate_reason": shortened(reason)}
    summary = summary or (lambda _: f"**mfarm-gate: {verdict}.** {escape(reason)}")
    for attempt in range(_ATTEMPTS):
        entity = entity_of(version)
        changes = {name: value for name, value in wanted.items() if entity.tags.get(name) != _as_stored(value)}
        before = entity.description or ""
        description = _with_block(before, headline or f"{verdict.capitalize()}.", summary)
        if not changes and description == before and entity.tags.get("gate_verdict") == verdict:
            return
        if "gate_run_id" in changes:  # another audit's verdict must not stand beside this one's tags
            changes = {"gate_verdict": RUNNING} | changes
        tag_entity(entity, changes)
        try:
            describe_version(version, description)
        except AuditError as error:
            if not isinstance(error, Unreachable):
                tag_version(version, {"gate_verdict": verdict})
            raise
        tag_version(version, {"gate_verdict": verdict})  # last, so that whoever sees it finds the rest
        time.sleep(random.uniform(0, 0.5 * attempt))
    raise AuditError(f"Something else keeps changing the tags of {version}. `mfarm-gate verify` has its verdict.")


def show_sign_off(version: Version, text: str, headline: str) -> None:
    """Says who has signed off and who must: in a tag, and first in the summary of an approval."""
    entity = entity_of(version)
    tag_entity(entity, {SIGN_OFF_TAG: shortened(text)})
    block = _SUMMARY.search(entity.description or "")
    if block is None or entity.tags.get("gate_verdict") != "approved":
        return
    inner = block[0].partition(_START)[2].removesuffix(_END).strip()
    others = [paragraph for paragraph in inner.split("\n\n") if not paragraph.startswith(_SIGN_OFF)]

    def summary(room: int) -> str:
        paragraphs = [f"{_SIGN_OFF} {escape(text)}", *others]
        while len("\n\n".join(paragraphs)) > room and len(paragraphs) > 1:
            paragraphs.pop()
        return "\n\n".join(paragraphs)

    describe_version(version, _with_block(entity.description, headline, summary))


def show_looks(version: Version, source: str, result: str, link: str) -> None:
    """Puts a line on monitoring below the verdict. A new verdict clears it, and the next look puts it back."""
    before, opening = entity_of(version).description or "", f"{_START}\n\n**In service, by its {source}:**"
    rest = re.sub(f"\n\n{re.escape(opening)}.*?{_END}", "", before, flags=re.DOTALL)
    end = summary.end() if (summary := _SUMMARY.search(rest)) else len(rest)
    description = f"{rest[:end]}\n\n{opening} {escape(result)}. [Charts]({link})\n\n{_END}{rest[end:]}"
    if description != before and len(description) <= _DESCRIPTION_LIMIT:
        describe_version(version, description)


def shortened(reason: str) -> str:
    """Makes a reason fit for a tag."""
    reason = printable(reason)
    return reason if len(reason) <= _REASON_LIMIT else reason[: _REASON_LIMIT - 1] + "…"


def _as_stored(value: str | None) -> str | None:
    return None if value is None else printable(value)


def _with_block(description: str, headline: str, summary: Summary) -> str:
    """Puts the summary before the owner's text, in place of an earlier one."""
    own = without_summary(description)
    head, tail = f"{headline}\n{_START}\n\n", f"\n\n{_END}\n\n{own}".rstrip()
    for text in (summary(_DESCRIPTION_LIMIT - len(head + tail)), ""):
        if len(head + text + tail) <= _DESCRIPTION_LIMIT:
            return head + text + tail
    return own  # the owner's text is never cut
