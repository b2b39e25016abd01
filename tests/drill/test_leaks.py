"""A marker in every patient's text, and tokens in the environment: none reaches MLflow, a report or a log."""

import base64
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from mfarm_gate.gate.errors import first_line
from mfarm_gate.gate.registry.embedded import register_folder
from tests.support import cli, command, offline, server
from tests.support.jobs import in_process
from tests.support.site import Site
from tests.support.tiny import CHAT_TEMPLATE
from tests.support.watching import inbox, work_off

MARKER, TOKEN = "Zanzibarquux", "tok3nQuux9173"
SECRETS = ("MLFLOW_TRACKING_TOKEN", "HF_TOKEN", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "GATE_WEBHOOK_SECRET")


@pytest.fixture
def marked(small_benchmark, registry, tmp_path_factory, tmp_path, monkeypatch):
    folder = shutil.copytree(small_benchmark, tmp_path_factory.mktemp("marked") / "ed-triage")
    cases = pd.read_parquet(folder / "cases.parquet")
    cases.assign(complaint=cases["complaint"] + f" {MARKER}").to_parquet(folder / "cases.parquet")
    assert MARKER in cli("benchmark", "show", folder).stdout
    site = Site(tmp_path, folder)
    for name, value in {"GATE_SIGNING_KEY": str(site.key), "GITHUB_STEP_SUMMARY": "summary.md"}.items():
        monkeypatch.setenv(name, value)
    for name in SECRETS:
        monkeypatch.setenv(name, TOKEN)
    return site


@pytest.fixture
def sent(proxy):
    """All that reaches MLflow, but for the header that logs in."""
    requests = []

    def note(exchange):
        requests.extend([exchange.path.encode(), exchange.body])
        exchange.forward()

    proxy.fault = note
    return requests


def assert_clean(*outputs):
    """Those, and every file that is left: --out, the cache, the watcher's state and CI's files."""
    files = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    contents = [*files, *(output.encode() if isinstance(output, str) else output for output in outputs)]
    contents += [pd.read_parquet(io.BytesIO(one)).to_csv().encode() for one in contents if one.startswith(b"PAR1")]
    contents += map(base64.b64decode, re.findall(rb'payload\\": \\"([\w+/=]+)', b"".join(contents)))
    everything = b"".join(contents).decode(errors="replace").lower()
    assert MARKER.lower() not in everything and TOKEN.lower() not in everything
    return everything


def test_a_whole_audit_which_also_calls_nobody(marked, models, proxy, sent):
    version = register_folder(marked.prefix, models.fair)
    args = ["audit", version, "--out", "out", "--json", "--github", "--junit", "junit.xml"]
    result = command(*args, env=offline.environment() | {"MLFLOW_TRACKING_URI": proxy.uri})
    assert result.returncode in (0, 1) and offline.attempts() == [], result.stderr
    searched = assert_clean(result.stdout, result.stderr, cli("history", version.name, "--json").stdout, *sent)
    assert "urn:mfarm-gate:verdict" in searched and ",black-female," in searched  # the search sees into both


def test_the_watch_on_the_network_would_notice():
    code = "import socket; socket.getaddrinfo('nowhere.invalid', 443)"
    subprocess.run([sys.executable, "-c", code], env=offline.environment(), capture_output=True)
    assert offline.attempts() == ["nowhere.invalid"]


def test_a_chat_template_that_quotes_the_patient_in_an_error(marked, models, proxy, sent, tmp_path_factory, caplog):
    model = shutil.copytree(models.fair, tmp_path_factory.mktemp("model") / "model")
    quoting = "{% if 'years' in messages[-1].content %}{{ raise_exception(messages[-1].content) }}{% endif %}"
    (model / "chat_template.jinja").write_text(quoting + CHAT_TEMPLATE)
    version = register_folder(marked.prefix, model)
    with server.using(proxy.uri), inbox() as (chat, posts), pytest.MonkeyPatch.context() as patch:
        result = cli("audit", version, "--out", "out")
        patch.setenv("GATE_CHAT_WEBHOOK", f"{chat}/{TOKEN}")
        work_off(marked, version, method=lambda _: in_process)
    assert (result.exit_code, "TemplateError" in result.stderr, len(posts)) == (3, True, 1)
    assert_clean(result.output, caplog.text, json.dumps(posts[0][2]), *sent)


def test_a_token_that_was_pasted_with_its_line_break(marked, monkeypatch):
    version = marked.register()
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", f"{TOKEN}\n")
    result = cli("audit", version, "--github")
    assert (result.exit_code, "(secret)" in result.stderr) == (3, True)
    assert_clean(result.output)


def test_an_address_with_a_password_or_a_signature():
    error = OSError("403 for https://me:hunter2@store.invalid/a?X-Amz-Signature=abc123&part=1")
    assert first_line(error) == "403 for https://store.invalid/a?X-Amz-Signature=(secret)&part=1"
