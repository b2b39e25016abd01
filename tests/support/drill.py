"""The fault drill: real audits of tiny real models, and what must hold after any fault.

DRILL=full injects every fault; otherwise a seeded few. DRILL_SEED picks others.
"""

import json
import os
import random
import re
import shlex
import shutil
import time
from collections import Counter
from pathlib import Path

from mfarm_gate.gate.config import load_config
from mfarm_gate.gate.files import file_digest
from mfarm_gate.gate.registry.embedded import register_folder
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.registry.versions import entity_of
from mfarm_gate.gate.signing.keys import SIGNED
from mfarm_gate.pipelines.promotion import verify
from mfarm_gate.pipelines.promotion.recover import recover
from tests.support import forked
from tests.support.watching import audit_runs

FULL = os.environ.get("DRILL") == "full"
SEED = os.environ.get("DRILL_SEED", "0")
VERDICTS = ("approved", "blocked")
EXIT = {"approved": 0, "blocked": 1}
OWNER_TEXT = "Trained by the ED team."


def _command():
    """The command that runs the present test with the same faults."""
    test = os.environ["PYTEST_CURRENT_TEST"].rsplit(" ", 1)[0]
    full = ["DRILL=full"] if FULL else []
    return " ".join([*full, f"DRILL_SEED={shlex.quote(SEED)}", ".venv/bin/pytest", shlex.quote(test)])


class Clean:
    """An audit with no fault: its figures, its requests and its time."""

    def __init__(self, drill, verdict, runner):
        case, self.requests = drill.case(verdict), []

        def note(exchange):
            if exchange.path != "/health":  # how often that is asked depends on the load
                self.requests.append(exchange.write)
            exchange.forward()

        drill.proxy.fault, started = note, time.monotonic()
        assert case.finish(case.start(runner=runner)) == EXIT[verdict], case.said
        self.seconds, self.cells = time.monotonic() - started, case.out["cells"]
        self.scoring_seconds = case.out["timings"]["score"]
        self.writes = list(dict.fromkeys(filter(None, self.requests)))
        drill.proxy.heal()


class Drill:
    _clean = {}

    def __init__(self, site, registry, proxy, models, name):
        self.site, self.registry, self.proxy, self.models = site, registry, proxy, models
        self.random, self.tally = random.Random(f"{SEED} {name}"), Counter()
        print(f"To repeat this drill: {_command()}")  # pytest shows it with a failure
        self.processes, self._count = [], 0
        policy = site.folder / "quick.yaml"
        policy.write_text(policy.read_text().replace("quantizations:", "tiers: [high], quantizations:"))
        self.config = load_config(site.config)

    def rounds(self, full, quick):
        """The right verdict for each round's model."""
        return [VERDICTS[i % 2] for i in range(full if FULL else quick)]

    def until(self, outcome, full, quick):
        """As `rounds`, but a kill that came too late does not count."""
        wanted = full if FULL else quick
        for number in range(4 * wanted + 4):
            if self.tally[outcome] >= wanted:
                return
            yield VERDICTS[number % 2]
        raise AssertionError(f"too few faults landed: {self.tally}")

    def clean(self, verdict, runner=None):
        if not self._clean:
            Clean(self, verdict, None)  # the first pays for the imports
        if (verdict, runner) not in self._clean:
            self._clean[verdict, runner] = Clean(self, verdict, runner)
        return self._clean[verdict, runner]

    def case(self, verdict, earlier=None):
        """A version that deserves `verdict`. Unless told otherwise, it has a signed record of the opposite."""
        self._count += 1
        shutil.rmtree(Path(os.environ["GATE_WORK_DIR"], "cache"), ignore_errors=True)
        model = self.models.fair if verdict == "approved" else self.models.always_yes
        version = register_folder(f"{self.site.prefix}-{self._count}", model, OWNER_TEXT)
        self.site.audit(version, earlier or ("always-yes" if verdict == "approved" else "fair"))
        return Case(self, version, verdict)

    def launch(self, args, log, **options):
        log.unlink(missing_ok=True)
        self.processes.append(forked.start(args, log, {"MLFLOW_TRACKING_URI": self.proxy.uri}, **options))
        return self.processes[-1]

    def close(self):
        for process in self.processes:
            process.kill()


class Case:
    def __init__(self, drill, version, verdict):
        self.drill, self.version, self.verdict = drill, version, verdict
        self.log, self.folder = drill.site.folder / "audit.log", drill.site.folder / f"out-{version.name}"
        self.before, self.earlier = self._record(), self.statements()

    def start(self, *more, **options):
        return self.drill.launch(
            ["audit", self.version, "--out", self.folder, "--overrule", "A drill.", *more], self.log, **options
        )

    def finish(self, process):
        process.join(300)
        assert process.exitcode is not None, f"it hangs: {self.said}"
        assert "Traceback" not in self.said and "Unexpected" not in self.said, self.said
        return process.exitcode

    @property
    def said(self):
        return self.log.read_text() if self.log.exists() else ""

    @property
    def out(self):
        return json.loads(path.read_text()) if (path := self.folder / "audit.json").exists() else {}

    @property
    def tags(self):
        return entity_of(self.version).tags

    def statements(self):
        return Ledger.read(self.version, self.drill.config.trusted_keys()).statements

    def holds(self, code, cause=None, runner=None):
        """All five promises. `cause` is what the message must name, unless the audit came through."""
        self.drill.tally["came through" if code in EXIT.values() else f"exit {code}"] += 1
        self.drill.proxy.heal()
        self.is_safe(code, runner)
        if code in (2, 3):
            assert re.search(cause, self.said), self.said
        # An audit that came through with nothing to report must be whole as it is.
        if code not in EXIT.values() or re.search(cause or "^$", self.said):
            self.is_cleared()
            assert self.finish(self.start(runner=runner)) == EXIT[self.verdict], self.said
        assert self.out["cells"] == self.drill.clean(self.verdict, runner).cells
        self.is_whole(runner)

    def is_safe(self, code=None, runner=None):
        """No approval that the evidence does not support, and no earlier record lost."""
        entity, new = entity_of(self.version), [s for s in self.statements() if s not in self.earlier]
        for statement in new:
            assert statement.verdict == self.verdict
            if statement.verdict == "approved":
                path = Path(self.drill.registry.download_artifacts(statement.run_id, "audit.json", "."))
                assert file_digest(path) == statement.audit_digest
                assert json.loads(path.read_text())["cells"] == self.drill.clean(self.verdict, runner).cells
        last = [None, *(s.verdict for s in self.earlier + new)][-1]
        assert verify(str(self.version), self.drill.config)[1].approved == (last == "approved")
        if code in EXIT.values():
            assert new and code == EXIT[self.verdict], self.said
        if code == 3 and new:
            assert "may have been stored" in self.said or "stopped before" in self.said, self.said
        assert self.out.get("verdict") in (None, "error", *[self.verdict] * bool(new))
        if entity.tags["gate_verdict"] == "approved":
            assert last == "approved"
        if not any(s.verdict == "approved" for s in self.earlier + new):
            assert not entity.aliases and "mfarm-gate: approved" not in entity.description
        assert self.before.items() <= self._record().items() and entity.description.endswith(OWNER_TEXT)

    def is_cleared(self):
        """Once the gate runs again, on whichever model, nothing is left `running`."""
        config, was = self.drill.config, self.tags["gate_verdict"]
        assert not recover(config.governs, config, config.trusted_keys())
        assert "RUNNING" not in [run.info.status for run in audit_runs(self.drill.registry, self.version.name)]
        if was == "running":
            self.drill.tally["cleared later"] += 1
            signed = any(s.run_id == self.tags["gate_run_id"] for s in self.statements())
            assert self.tags["gate_verdict"] in (VERDICTS if signed else ["error"])
            assert signed or "was killed, or lost MLflow" in self.tags["gate_reason"]
            self.is_safe()

    def is_whole(self, runner=None):
        self.is_safe(EXIT[self.verdict], runner)
        entity = entity_of(self.version)
        assert entity.tags["gate_verdict"] == self.verdict and f"mfarm-gate: {self.verdict}" in entity.description
        assert self.verdict == "blocked" or entity.aliases == ["approved"]
        assert not list(Path(os.environ["GATE_WORK_DIR"]).glob("audit-*/*/"))

    def _record(self):
        """The signed tags, and the first audit's run with its files."""
        record = {name: value for name, value in self.tags.items() if name.startswith(SIGNED)}
        run = audit_runs(self.drill.registry, self.version.name)[-1]
        files = self.drill.registry.download_artifacts(run.info.run_id, "audit.json", ".")
        return record | {"run": (run.info.run_id, run.info.status, str(run.data), file_digest(Path(files)))}
