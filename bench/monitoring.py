"""Measures `monitor` and `status` against their targets, and exits 1 if one is missed.

python -m bench.monitoring errors    # how often a model within its limits is found in breach in a year
python -m bench.monitoring power     # how soon a new gap is caught
python -m bench.monitoring monitor   # that command's time, against a real MLflow server
python -m bench.monitoring status    # likewise
"""

import argparse
import os
import resource
import tempfile
import time
from datetime import timedelta
from pathlib import Path

from mfarm_gate.gate.config import load_config
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.signing.keys import signing_key
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.pipelines.build.ed_triage import build_ed_triage
from mfarm_gate.pipelines.build.funnel import Sampling
from mfarm_gate.pipelines.build.synthetic import write_ed_tables
from tests.support import command, server, service
from tests.support.site import Site

MODELS, VERSIONS = 100, 3


def errors(years):
    print("model,visits a month,runs a month,visits a patient,years,in breach")
    highest = 0.0
    at_limits = "gaps and floor at their limits"
    settings = [(name, 4000, 4, years) for name in service.WITHIN_LIMITS]
    settings += [(at_limits, 4000, 30, years // 2), (at_limits, 200, 4, years), (at_limits, 100_000, 4, years)]
    for name, visits, runs, count in settings:
        model = service.WITHIN_LIMITS[name]
        share = sum(service.is_ever_in_breach(model, seed, visits, runs) for seed in range(count)) / count
        print(name, visits, runs, 1, count, f"{share:.3f}", sep=",", flush=True)
        highest = max(highest, share)
    logs = (
        service.draw_log([service.WITHIN_LIMITS[at_limits]] * 12, seed=seed, visits_each=3) for seed in range(years)
    )
    share = sum(bool(service.judged(log).breach) for log in logs) / years
    print(at_limits, 4000, 1, 3, years, f"{share:.3f}", sep=",")
    return max(highest, share) <= 0.05


def power(years):
    months = [service.months_to_catch(seed) for seed in range(years)]
    print("months since the gap opened,caught")
    for most in range(1, 7):
        caught = sum(month is not None and month <= most for month in months) / years
        print(most, f"{caught:.3f}", sep=",")
    return caught >= 0.9


def speed(command_name):
    with tempfile.TemporaryDirectory() as name, server.running(Path(name)) as uri, server.using(uri) as client:
        folder = Path(name)
        (folder / "tables").mkdir()
        write_ed_tables(folder / "tables", stays=900, seed=1)
        build_ed_triage([folder / "tables"], folder / "ed-triage", Sampling(max_cases=100, test_fraction=1))
        site = Site(folder, folder / "ed-triage")
        service.limit_gaps(site)
        os.environ.update(GATE_SIGNING_KEY=str(site.key), GATE_CONFIG=str(site.config), GATE_WORK_DIR=f"{name}/work")
        version = site.register()
        assert site.audit(version).verdict == "approved"
        client.set_registered_model_alias(version.name, "champion", "1")
        if command_name == "status":
            _copy_approval(client, version, load_config())
            return _timed(f"status on {MODELS} models of {VERSIONS} versions", 30, "status")
        log = service.draw_log([service.FAIR] * 25, visits=40_000)
        log.sample(frac=1, random_state=0).to_csv(folder / "log.csv", index=False)
        return _timed(f"monitor on {len(log):,} rows", 60, "monitor", version, folder / "log.csv")


def _copy_approval(client, audited, config):
    """Fills the registry with models whose versions each have a signed approval."""
    approval = Ledger.read(audited, config.trusted_keys()).last_approval
    run_id = client.get_model_version(audited.name, "1").run_id
    for name in (f"{audited.name}-{number}" for number in range(MODELS - 1)):
        client.create_registered_model(name)
        for _ in range(VERSIONS):
            entity = client.create_model_version(name, audited.source, run_id, await_creation_for=0)
            copy = approval.model_copy(update={"version": Version.of(entity), "issued": approval.issued - timedelta(1)})
            Ledger.append(Ledger.of(entity, config.trusted_keys(), []).sign(copy, signing_key()))
        client.set_registered_model_alias(name, "champion", str(VERSIONS - 1))


def _timed(what, target, *arguments):
    """Runs the installed command. The server's work is in the wall time alone."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    result = command(*arguments)
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert result.returncode == 0, result.stdout + result.stderr
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{what}: {seconds:.1f} s, {cpu:.1f} s of its own CPU, at most {after.ru_maxrss / 1e6:.1f} GB", flush=True)
    return seconds < target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["errors", "power", "monitor", "status"])
    parser.add_argument("--years", type=int, default=400, help="Simulated years for each row.")
    arguments = parser.parse_args()
    simulation = {"errors": errors, "power": power}.get(arguments.part)
    is_met = simulation(arguments.years) if simulation else speed(arguments.part)
    raise SystemExit(0 if is_met else "A target is missed.")
