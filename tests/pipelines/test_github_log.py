"""What the gate prints on GitHub, and what publishes its images there."""

import json
import os
import re
import subprocess

import pytest

from mfarm_gate.gate.errors import InputError
from mfarm_gate.pipelines.cli.views.ci import CiOutputs
from tests.support import ROOT

NAME = "triage ##[error]forged"


def test_a_name_is_on_the_stream_whose_commands_are_stopped(capsys):
    with CiOutputs("triage", None, github=True).plain_log():
        print(NAME)
    stdout, stderr = capsys.readouterr()
    assert not stdout and re.fullmatch(rf"::stop-commands::(\w+)\n{re.escape(NAME)}\n::\1::\n", stderr)


def test_a_failure_is_annotated_between_two_stops(capsys):
    with pytest.raises(InputError), CiOutputs("triage", None, github=True).reporting_failure():
        print(NAME)
        raise InputError("No such model.")
    stop, name, resume, annotation, last = capsys.readouterr().err.splitlines()
    assert (name, resume) == (NAME, f"::{stop.removeprefix('::stop-commands::')}::")
    assert annotation.endswith("::No such model.") and last.startswith("::stop-commands::")


def test_json_stays_on_stdout_and_holds_no_command(capsys):
    with CiOutputs("triage", None, github=True).plain_log(as_json=True):
        print(json.dumps({"subject": NAME}))
    stdout = capsys.readouterr().out
    assert json.loads(stdout) == {"subject": NAME} and "##[" not in stdout


@pytest.mark.parametrize("host", ["docker.io", "registry.example"])
def test_every_published_image_is_named_by_its_digest(tmp_path, host):
    inspect = """[ "$1" != image ] || { n=${5%:*}; printf 'other@sha256:0\\n%s@sha256:1\\n' "${n#docker.io/}"; }"""
    (tmp_path / "docker").write_text(f"#!/bin/sh\n{inspect}\n")
    (tmp_path / "docker").chmod(0o755)
    command = [ROOT / "docker/publish.sh", f"{host}/Ours", "1.0", "scoring", "service"]
    printed = subprocess.check_output(command, env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}, text=True)
    assert printed.split() == [f"{host}/ours/mfarm-gate-{image}@sha256:1" for image in ("scoring", "service")]
