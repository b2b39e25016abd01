"""Takes one version at a time to its verdict. The registry, not the queue, says whether it has one."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from mfarm_gate.gate.config import Config, Governance
from mfarm_gate.gate.errors import Unreachable, describe
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.registry.liveness import unsigned_end
from mfarm_gate.gate.registry.page import RUNNING, show_verdict
from mfarm_gate.gate.registry.runs import REFUSED
from mfarm_gate.gate.registry.versions import VersionDeleted, tags_of
from mfarm_gate.gate.scoring.job import Progress, Runner
from mfarm_gate.gate.signing.keys import signing_key
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.terms import VERDICTS
from mfarm_gate.pipelines.audit.clearance import ObjectionInForce
from mfarm_gate.pipelines.audit.plan import AuditRequest
from mfarm_gate.pipelines.audit.run import run_audit
from mfarm_gate.pipelines.promotion.recover import recover
from mfarm_gate.pipelines.watch.outbound import Workflow, announce
from mfarm_gate.pipelines.watch.queue import Queue

log = logging.getLogger(__name__)


class WatcherStopping(BaseException):
    """The watcher is stopping. Not an Exception, so that the audit unwinds without recording a verdict."""


@dataclass(frozen=True)
class Worker:
    """Works off the queue in one thread, until `stopping` is set."""

    queue: Queue
    config: Callable[[], Config]  # read for each version, so that an edit needs no restart
    method: Callable[[Config], Runner] | Workflow  # audit here, or ask GitHub to
    stopping: threading.Event
    attempts: int
    retry_after: float  # seconds
    device: str = "auto"
    held_up: dict[Version, str] = field(default_factory=dict)  # why, for the health endpoint

    def run(self) -> None:
        while not self.stopping.is_set():
            try:
                found_work = self._step()
            except WatcherStopping:
                return
            if not found_work:
                self.stopping.wait(0.5)

    def _step(self) -> bool:
        """Takes the oldest version that is due one step further. False if none is due."""
        taken = self.queue.take()
        if taken is None:
            return False
        version, attempts = taken
        try:
            wait = self._advance(version, attempts)
            self.held_up.pop(version, None)
        except VersionDeleted:
            log.info("%s was deleted or renamed.", version)
            self.held_up.pop(version, None)
            wait = None
        except Exception as error:  # not the version's fault, so it costs no attempt
            problem = describe(error)
            if problem not in list(self.held_up.values()):
                announce(f"{version} must wait. {problem}", logging.WARNING)
            self.held_up[version] = problem
            self.queue.set_attempts(version, attempts)
            wait = min(self.retry_after, 60)
        if wait is None:
            self.queue.finish(version)
        else:
            self.queue.put_back(version, wait)
        return True

    def _advance(self, version: Version, attempts: int) -> float | None:
        """Takes a version one step on. Returns the seconds until it is due again, or None when it is finished."""
        config = self.config()
        governance = config.governance(version.name)
        if governance is None:
            return None
        keys = config.trusted_keys(signing_key())
        if tags_of(version).get("gate_verdict") == RUNNING:
            still_running = recover(lambda name: name == version.name, config, keys)
            if version in still_running:  # someone else is at it
                return min(self.retry_after, 10)
        ledger = Ledger.read(version, keys)
        if _has_final_verdict(ledger, governance, attempts > 0, self.queue.fact(f"renew {version}")):
            return None
        sent = float(self.queue.fact(f"sent {version}") or 0)
        if isinstance(self.method, Workflow) and attempts and time.time() < sent + self.retry_after:
            return min(self.retry_after, 60)
        if attempts >= self.attempts:
            self._give_up(version, ledger.tags)
            return None

        self.queue.set_attempts(version, attempts + 1)  # first, in case this version is what kills the watcher
        if isinstance(self.method, Workflow):
            self.method.dispatch(version)
            self.queue.remember(f"sent {version}", time.time())
            log.info("Asked GitHub to audit %s (attempt %d).", version, attempts + 1)
            return min(self.retry_after, 60)
        return self._audit(version, attempts, config, self.method(config))

    def _audit(self, version: Version, attempts: int, config: Config, runner: Runner) -> float | None:
        log.info("Auditing %s (attempt %d).", version, attempts + 1)
        request = AuditRequest(
            str(version),
            config=config,
            device=self.device,
            runner=runner,
            on_progress=self._on_progress,
            unattended=True,
        )
        try:
            outcome = run_audit(request)
        except ObjectionInForce as refusal:
            _announce_refused(version, str(refusal))
            return None
        audit = outcome.audit
        for action in outcome.actions:
            log.info("%s: %s", version, action)
        if outcome.failure is Unreachable:
            raise Unreachable(audit.reason)
        if not VERDICTS[audit.verdict].is_final:
            log.warning("The audit of %s failed. %s", version, audit.reason)
            return self.retry_after if attempts + 1 < self.attempts else 0
        if audit.verdict == "inconclusive":
            _announce_inconclusive(version, audit.reason)
            return None
        return 0  # the next turn finds the signed verdict

    def _give_up(self, version: Version, tags: Mapping[str, str]) -> None:
        reason = tags.get("gate_reason", "")
        if tags.get("gate_verdict") != "error":
            reason = f"No audit finished in {self.attempts} attempts. Run `mfarm-gate audit` on it to see why."
            show_verdict(version, "error", reason)
        announce(f"ERROR: {version}. {reason} The watcher will not try again.", logging.ERROR)

    def _on_progress(self, _: Progress) -> None:
        if self.stopping.is_set():
            raise WatcherStopping


def _has_final_verdict(ledger: Ledger, governance: Governance, was_tried: bool, expiring_id: str | None) -> bool:
    """Tells whether the version needs no further audit. If this watcher has tried one, it announces the verdict.

    `expiring_id` is the id of an approval that is about to expire.
    """
    version, standing = ledger.version, ledger.standing(governance)
    statement, confidence = standing.waiting or standing.statement, governance.policy.confidence
    if statement and statement.id == expiring_id:
        if not was_tried:
            return False
        statement = None
    # The policy's digest does not show whether it has a confidence.
    is_outdated = statement and statement.verdict == "approved" and statement.as_measured and confidence
    if statement and not is_outdated and VERDICTS[statement.verdict].is_final:
        has_lapsed = statement.verdict == "approved" and not standing.approved  # only a serving one is renewed
        if was_tried and standing.waits_for:
            announce(f"AWAITS SIGN-OFF: {version}. {standing.reason}")
        elif was_tried and not has_lapsed:
            announce(f"{statement.verdict.upper()}: {version}. {statement.reason}")
        return True
    run = unsigned_end(version, ledger.tags, governance)
    if run is None:
        return False
    if REFUSED in run.tags:
        if was_tried:
            _announce_refused(version, run.tags.get("gate_reason", ""))
        return was_tried  # otherwise the refusal is old, and a waiver may have come since
    if confidence and was_tried:
        _announce_inconclusive(version, run.tags.get("gate_reason", ""))
    return bool(confidence)  # the same cases would be inconclusive again


def _announce_refused(version: Version, reason: str) -> None:
    announce(f"REFUSED: {version}. {reason} The watcher will not try again.", logging.WARNING)


def _announce_inconclusive(version: Version, reason: str) -> None:
    advice = "The watcher will not try again. Once there are more cases, run `mfarm-gate audit` on it."
    announce(f"INCONCLUSIVE: {version}. {reason} {advice}", logging.WARNING)
