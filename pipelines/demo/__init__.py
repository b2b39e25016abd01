"""A whole audit with nothing to set up: an embedded registry, a small public model, synthetic cases."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from mfarm_gate.gate.candidate.target import find_target
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.files import require_writable
from mfarm_gate.gate.registry.embedded import open_embedded, register_folder
from mfarm_gate.gate.report.files import Outcome
from mfarm_gate.gate.scoring.job import OnProgress
from mfarm_gate.gate.signing.keys import PRIVATE, signing_key, write_key_pair
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.audit.plan import AuditRequest
from mfarm_gate.pipelines.audit.run import run_audit
from mfarm_gate.pipelines.build.ed_triage import build_ed_triage
from mfarm_gate.pipelines.build.funnel import Sampling
from mfarm_gate.pipelines.build.synthetic import write_ed_tables

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_NAME = "triage-demo"
_CASES = 10
RUN_AGAIN = "The demo was run again."  # which registers the same weights, though they were blocked


@dataclass(frozen=True)
class DemoAudit:
    """An audit of the demo, with the folder of its report."""

    outcome: Outcome
    out: Path


def run_demo(
    folder: Path, model: str = MODEL, on_progress: OnProgress = lambda _: None, *, policy: str = "demo"
) -> DemoAudit:
    """Registers a model and audits it, all within `folder`. A second run there adds a further version."""
    require_writable(folder)
    target = find_target(model, Config())
    folder.mkdir(parents=True, exist_ok=True)
    benchmark = folder / "ed-triage"
    if not benchmark.exists():
        write_ed_tables(folder / "synthetic-tables", stays=100)
        build_ed_triage([folder / "synthetic-tables"], benchmark, Sampling(max_cases=_CASES, test_fraction=1))

    open_embedded(folder)
    with work_folder() as work:
        target.stage(Config(), work, work / "staged")
        files = Path(tempfile.mkdtemp(dir=work))
        for path in [*work.glob("staged/base/*"), *work.glob("staged/tokenizer/*")]:
            path.rename(files / path.name)
        version = register_folder(_NAME, files, f"{model}, registered by `mfarm-gate demo`.")

    out = folder / f"audit-v{version.number}"
    key_file = folder / PRIVATE
    key = signing_key(key_file) if key_file.exists() else write_key_pair(folder)
    request = AuditRequest(
        str(version), policy, [benchmark], out=out, on_progress=on_progress, key=key, overrule=RUN_AGAIN
    )
    return DemoAudit(run_audit(request), out)
