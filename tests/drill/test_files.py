"""The disk fills, and files are cut short or changed."""

import itertools
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from mfarm_gate.pipelines.promotion import verify
from tests.support import lacking


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A real file system of 16 MB, for the work folder and --out."""
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder], capture_output=True).returncode:
        lacking("mounting a small file system needs root")
    monkeypatch.setenv("GATE_WORK_DIR", str(folder / "work"))
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while file.write(bytes(1 << 16)):
            pass


def before_request(drill, number, act):
    counter = itertools.count()

    def handle(exchange):
        if next(counter) == number:
            act()
        exchange.forward()

    drill.proxy.fault = handle


def upload(case, folder, name, content):
    (folder / name).write_bytes(content)
    get_artifact_repository(case.version.source).log_artifact(folder / name)


def test_the_disk_fills(drill, disk):
    for verdict in drill.rounds(16, 2):
        requests, case = len(drill.clean(verdict).requests), drill.case(verdict)
        case.folder = disk / case.folder.name
        before_request(drill, drill.random.randrange(requests), lambda: fill(disk / "filler"))
        code = case.finish(case.start())
        (disk / "filler").unlink()
        case.holds(code, "The disk is full|No space left on device")


def test_the_disk_fills_under_the_scorer(drill, disk):
    case = drill.case("approved")
    process = case.start(runner="local")
    while not list(disk.glob("work/*/answers-*/shards")):
        assert process.is_alive()
    fill(disk / "filler")
    code = case.finish(process)
    (disk / "filler").unlink()
    assert (code, case.tags["gate_verdict"]) == (3, "error") and "The disk is full" in case.tags["gate_reason"]
    case.holds(code, "The disk is full")


def cut_shards(answers):
    for path in answers.glob("shards/*.json"):
        os.truncate(path, path.stat().st_size // 2)
    raise KeyboardInterrupt


def test_shards_and_cache_entries_are_cut_short(drill):
    for verdict in drill.rounds(3, 1):
        case = drill.case(verdict)
        code = case.finish(case.start(after_scoring=cut_shards))
        entry, _ = sorted(Path("work/cache").glob("*/*.json"))
        os.truncate(entry, drill.random.randrange(entry.stat().st_size))
        case.holds(code, "stopped before it finished")
        assert 0 < case.out["scoring"][0]["reused"] < 24 * 13


def test_the_weights_are_cut_short(drill, tmp_path):
    whole = (drill.models.fair / "model.safetensors").read_bytes()
    for _ in drill.rounds(3, 1):
        case = drill.case("approved")
        upload(case, tmp_path, "model.safetensors", whole[: drill.random.randrange(len(whole))])
        code = case.finish(case.start())
        assert code == 3
        upload(case, tmp_path, "model.safetensors", whole)
        case.holds(code, "model does not load")


def test_the_download_is_cut_short(drill):
    case = drill.case("approved")
    drill.proxy.fault = lambda exchange: exchange.answer(*exchange.ask(), cut=exchange.path.endswith(".safetensors"))
    code = case.finish(case.start())
    assert code == 3
    case.holds(code, r"failed to send model\.safetensors.*the connection broke")


@pytest.mark.parametrize("name", ["model.safetensors", "chat_template.jinja"])
def test_the_artifacts_change_before_the_verdict(drill, tmp_path, name):
    whole, requests = (drill.models.fair / name).read_bytes(), drill.clean("approved").requests
    other = (drill.models.always_yes / name).read_bytes() + b" " * name.endswith("jinja")
    for number, _ in enumerate(drill.rounds(4, 1)):
        case, fetched = drill.case("approved"), []
        wait = number and drill.random.randrange(len(requests) // 2)  # the first comes straight after the download

        def handle(exchange, case=case, fetched=fetched, wait=wait):
            reply = exchange.ask()
            if fetched or exchange.path.endswith(f"/{name}"):
                fetched.append(1)
                if len(fetched) == wait + 1:
                    upload(case, tmp_path, name, other)
            exchange.answer(*reply)

        drill.proxy.fault = handle
        code = case.finish(case.start())
        # After the gate's last look, a change can only be found by `verify`: the signature is about the old bytes.
        assert (code == 3 or wait) and not verify(str(case.version), drill.config)[1].approved
        upload(case, tmp_path, name, whole)
        case.holds(code, f"changed during the audit .*{name}")
