"""Polls the registry for new versions and wrong aliases, and renews and monitors the versions in service."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from mfarm_gate.gate.config import Config, load_config
from mfarm_gate.gate.errors import AuditError, GateError, InputError, describe
from mfarm_gate.gate.registry.client import ignoring_failure, server
from mfarm_gate.gate.registry.ledger import Ledger, Standing, store_copies
from mfarm_gate.gate.registry.liveness import clear_copied_verdict
from mfarm_gate.gate.registry.versions import aliases_of, find_version, model_names, newest_creation, versions_since
from mfarm_gate.gate.scoring.job import Runner
from mfarm_gate.gate.signing.keys import signing_key
from mfarm_gate.gate.signing.statement import Version, utc_now
from mfarm_gate.pipelines.audit.benchmarks import governed_prompts
from mfarm_gate.pipelines.monitor.run import MonitorRequest, monitor, scheduled
from mfarm_gate.pipelines.monitor.status import is_due, is_serving
from mfarm_gate.pipelines.promotion.recover import recover
from mfarm_gate.pipelines.watch.listener import make_app, register_hook, serving
from mfarm_gate.pipelines.watch.outbound import Workflow, announce
from mfarm_gate.pipelines.watch.queue import Queue
from mfarm_gate.pipelines.watch.worker import Worker

log = logging.getLogger(__name__)

_OVERLAP = 3_600_000  # milliseconds that each poll looks back, for slow commits and uneven clocks
_DAY, _HOUR = 86_400, 3600  # between two readings of a log, and after one that failed


@dataclass(frozen=True)
class WatchRequest:
    """How to watch, as the flags of `mfarm-gate watch` say."""

    methods: Sequence[Callable[[Config], Runner] | Workflow]  # one worker each
    state: Path
    config: Path | None = None
    since: datetime | None = None
    host: str = "127.0.0.1"
    port: int = 8750
    webhook_url: str | None = None
    webhook_secret: str | None = None  # otherwise one is made, and kept with the state
    interval: float = 30
    attempts: int = 3
    retry_after: float = 300
    device: str = "auto"


def watch(request: WatchRequest) -> None:
    """Audits each new version of a governed model, until it is interrupted."""
    _require_ready(request)
    with closing(Queue(request.state)) as queue:
        watcher = _Watcher(request, queue)
        try:
            with serving(make_app(watcher.secret, watcher.wake, watcher.health), request.host, request.port):
                watcher.run()
        except KeyboardInterrupt:
            log.info("Stopping. An unfinished audit starts again with the next watcher.")
        finally:
            watcher.stop()


def _require_ready(request: WatchRequest) -> None:
    """Raises `InputError` for a set-up in which no version could get a verdict that counts."""
    config = load_config(request.config)
    if not config.settings.models:
        raise InputError("No model is governed, so there is nothing to watch. List some under `models` in gate.yaml.")
    if not config.trusted_keys():
        raise InputError("No key is trusted. Run `mfarm-gate keygen`, and list gate.pub under `public_keys`.")
    local = [method for method in request.methods if not isinstance(method, Workflow)]
    if not local:
        return
    key = signing_key()
    if key is None or key.public_key() not in config.trusted_keys():
        raise InputError("The watcher signs its verdicts. Set GATE_SIGNING_KEY to the gate.key of a trusted key.")
    for method in local:
        method(config)
    for governance in config.governances():
        try:
            governed_prompts(governance)
        except InputError as error:  # a benchmark can be added while the watcher runs
            log.warning("Versions under %s will have to wait. %s", governance.policy.lines.path, error)


class _Watcher:
    """The poll, in the calling thread, and a thread for each worker and for the schedule."""

    def __init__(self, request: WatchRequest, queue: Queue) -> None:
        self.request, self.queue = request, queue
        self.secret = request.webhook_secret or queue.fact("secret") or secrets.token_urlsafe(32)
        if not request.webhook_secret:
            queue.remember("secret", self.secret)
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._webhooks, self._polled, self._problem = 0, 0.0, "It has not polled yet."
        self._unapproved: set[str] = set()
        self._in_doubt: set[str] = set()
        self._governed: set[str] = set()
        self._held_up: dict[Version, str] = {}
        self._hooked = request.webhook_url is None
        self.schedule = _Schedule(queue, lambda: load_config(request.config), self._stopping)
        loops = [*(self._worker(method).run for method in request.methods), self.schedule.run]
        self._threads = [threading.Thread(target=loop, daemon=True) for loop in loops]

    def run(self) -> None:
        self._set_start()
        log.info("Watching %s. Health: http://%s:%d/health", server(), self.request.host, self.request.port)
        for thread in self._threads:
            thread.start()
        while True:
            if not all(thread.is_alive() for thread in self._threads):  # a restart takes up where it was
                raise AuditError(f"The watcher cannot write its state. Check the disk of {self.request.state}.")
            self._woken.clear()
            try:
                self._poll()
                self._polled, self._problem = time.time(), ""
            except Exception as error:
                problem = describe(error)
                if problem != self._problem:
                    log.warning("%s", problem)
                self._problem = problem
            time.sleep(min(1, self.request.interval))  # so that a burst of webhooks makes one poll
            self._woken.wait(max(self.request.interval - 1, 0))

    def wake(self) -> None:
        self._webhooks += 1
        self._woken.set()

    def health(self) -> dict[str, Any]:
        fresh = time.time() - self._polled < 3 * self.request.interval + 120
        problem = self._problem or next(iter(list(self._held_up.values())), "")
        return {
            "healthy": fresh and not problem and all(thread.is_alive() for thread in self._threads),
            "problem": problem,
            "webhooks": self._webhooks,
            "unapproved_aliases": len(self._unapproved),
            **self.queue.counts(),
        }

    def stop(self) -> None:
        self._stopping.set()
        deadline = time.monotonic() + 5
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(max(deadline - time.monotonic(), 0))
        self.queue.refund_taken()

    def _worker(self, method: Callable[[Config], Runner] | Workflow) -> Worker:
        return Worker(
            queue=self.queue,
            config=lambda: load_config(self.request.config),
            method=method,
            stopping=self._stopping,
            attempts=self.request.attempts,
            retry_after=self.request.retry_after,
            device=self.request.device,
            held_up=self._held_up,
        )

    def _set_start(self) -> None:
        """Remembers the time from which versions are audited: --since, else the first watcher's start."""
        if self.queue.fact("registry") not in (None, server()):
            raise InputError(
                f"{self.request.state} is the state for {self.queue.fact('registry')}. Choose another --state."
            )
        if self.request.since is not None:
            start = int(self.request.since.timestamp() * 1000)
            if self.queue.fact("start") != str(start):  # not on each restart with the same flag
                self.queue.reopen(start)
        elif self.queue.fact("start") is None:
            start = newest_creation() + 1
        else:
            return
        for name, value in (("seen", start), ("registry", server()), ("start", start)):
            self.queue.remember(name, value)

    def _poll(self) -> None:
        config = load_config(self.request.config)
        start, seen = int(self.queue.fact("start") or 0), int(self.queue.fact("seen") or 0)
        governed = set(filter(config.governs, model_names()))
        # A rename or an edit of gate.yaml can bring old versions under governance.
        versions = versions_since(max(start, seen - _OVERLAP) if governed <= self._governed else start)
        for version in reversed(versions):  # oldest first, as a worker may take each one at once
            if config.governs(version.name) and self.queue.add(version):
                with ignoring_failure():  # its audit, which may be hours away, replaces the verdict in any case
                    clear_copied_verdict(version)
        self.queue.remember("seen", max([seen, *(version.created for version in versions)]))
        for name in governed - self._governed:  # an earlier release kept no copies of its blocks and revocations
            with ignoring_failure():
                store_copies(name)
        self._governed = governed
        if not self._hooked and self.request.webhook_url:
            self._hooked = True
            try:
                register_hook(self.request.webhook_url, self.secret)
            except GateError as error:
                log.warning("%s Polling goes on without it.", error)
        recover(config.governs, config, config.trusted_keys())
        self._report_aliases(config)

    def _report_aliases(self, config: Config) -> None:
        """Announces each protected alias whose version is unapproved or in doubt: once, and again after a restart.

        It also hands the versions in service to the schedule.
        """
        unapproved, in_doubt, in_service = {}, {}, {}
        for name in self._governed:
            governance = config.governance(name)
            if governance is None:
                continue
            for alias, number in aliases_of(name).items():
                if governance.policy.promotion.protects(alias):
                    version = find_version(f"models:/{name}/{number}")
                    ledger = Ledger.read(version, config.trusted_keys())
                    fact, standing = f"The alias '{alias}' points at {version}", ledger.standing(governance)
                    if ledger.last_approval and is_serving(alias, governance.policy.promotion):
                        in_service[version] = standing
                    if not standing.approved:
                        unapproved[fact] = standing.reason
                    elif ledger.tags.get("gate_verdict") == "inconclusive":
                        in_doubt[fact] = ledger.tags.get("gate_reason", "")
        for fact in unapproved.keys() - self._unapproved:
            announce(f"{fact}, which has no valid approval. {unapproved[fact]}", logging.WARNING)
        for fact in in_doubt.keys() - self._in_doubt:
            doubt = f"{fact}, whose last audit was inconclusive. Its earlier approval holds unless a person revokes it."
            announce(f"{doubt} {in_doubt[fact]}", logging.WARNING)
        self._unapproved, self._in_doubt = set(unapproved), set(in_doubt)
        for version, standing in in_service.items():
            _renew_if_due(self.queue, version, standing)
        self.schedule.serving = list(in_service)


def _renew_if_due(queue: Queue, version: Version, standing: Standing) -> None:
    """Warns that an approval is about to end, and queues a new audit: once for each date of expiry."""
    approval, now = standing.statement, utc_now()
    if approval is None or standing.waits_for or not is_due(approval, now):
        return
    if queue.fact(f"expires {version}") == str(approval.expires):  # as when a waiver ends the new approval too
        return
    if approval.is_renewable:
        plan = "It will be audited again."
        queue.renew(version, approval.id)
    else:
        plan = "Bind a table of newer scores, and audit it."
    queue.remember(f"expires {version}", approval.expires)
    when = f"{'expired' if approval.has_expired(now) else 'expires'} on {approval.expires:%Y-%m-%d}"
    announce(f"The approval of {version}, which is in service, {when}. {plan}", logging.WARNING)


@dataclass
class _Schedule:
    """Monitors each version in service once a day, in a thread of its own, as a long log must not hold up a poll."""

    queue: Queue
    config: Callable[[], Config]
    stopping: threading.Event
    serving: Sequence[Version] = ()  # as of the last poll

    def run(self) -> None:
        while not self.stopping.wait(1):
            self.step()

    def step(self) -> None:
        for version in self.serving:
            due = float(self.queue.fact(f"look {version}") or 0)
            if time.time() >= due and not self.stopping.is_set():
                self.queue.remember(f"look {version}", time.time() + _HOUR)  # first, in case its log kills the watcher
                if self._look_at(version):
                    self.queue.remember(f"look {version}", time.time() + _DAY)

    def _look_at(self, version: Version) -> bool:
        """Judges its log and its traces. False if either must be tried again."""
        try:
            requests = scheduled(version, self.config())
        except GateError:  # the poll reports a broken gate.yaml
            return False
        results = [self._judge(request) for request in requests]
        return all(results)

    def _judge(self, request: MonitorRequest) -> bool:
        try:
            outcome = monitor(request)
            news, text, is_done = outcome.news, outcome.announcement, outcome.is_complete
        except Exception as error:
            news = text = f"{request.version} cannot be monitored. {describe(error)}"
            is_done = False
        told = f"told {request.version} {'log' if request.log else 'traces'}"
        if text and self.queue.fact(told) != news:
            announce(text, logging.WARNING)
        self.queue.remember(told, news)
        return is_done
