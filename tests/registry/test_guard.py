"""The plugin in a real MLflow server, on SQLite."""

import json
import shutil

import pytest
from mlflow.exceptions import MlflowException

from gate.registry.plugin import registry_store
from tests.support import cli, server
from tests.support.watching import request


@pytest.fixture(scope="module")
def guarded_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    with server.running(folder, env={"GATE_CONFIG": str(folder / "site/gate.yaml")}) as uri:
        yield folder, uri


@pytest.fixture
def client(guarded_server, site):
    folder, uri = guarded_server
    (folder / "site").unlink(missing_ok=True)
    (folder / "site").symlink_to(site.folder)
    with server.using(uri) as made:
        yield made


def refusal(call, *args):
    with pytest.raises(MlflowException) as raised:
        call(*args)
    assert raised.value.get_http_status_code() == 403
    return raised.value.message


def test_only_an_approved_version_takes_a_protected_alias_or_a_stage(client, site):
    good, bad = site.register(), site.register("always-yes")
    assert "has no signed verdict" in refusal(client.set_registered_model_alias, good.name, "champion", "1")
    assert site.audit(good).actions == ["The alias 'approved' now points at version 1."]
    site.audit(bad)
    client.set_model_version_tag(bad.name, "2", "gate_verdict", "approved")
    for alias in ("champion", "Champion", "APPROVED"):
        assert "It was blocked" in refusal(client.set_registered_model_alias, bad.name, alias, "2")
    for stage in ("Production", "staging"):
        assert "It was blocked" in refusal(client.transition_model_version_stage, bad.name, "2", stage)

    client.set_registered_model_alias(bad.name, "challenger", "2")
    client.transition_model_version_stage(bad.name, "2", "Archived")
    client.set_registered_model_alias(good.name, "champion", "1")
    client.transition_model_version_stage(good.name, "1", "Production")
    assert client.get_registered_model(good.name).aliases == {"approved": "1", "champion": "1", "challenger": "2"}
    cli("revoke", good, "--reason", "Recalled.")
    assert "Recalled." in refusal(client.set_registered_model_alias, good.name, "champion", "1")


def test_the_ui_s_own_route_gets_the_reason(client, site):
    body = json.dumps({"name": site.register().name, "alias": "champion", "version": "1"}).encode()
    url = f"{client.tracking_uri}/ajax-api/2.0/mlflow/registered-models/alias"
    status, text = request(url, body, {"Content-Type": "application/json"})
    assert (status, "has no valid approval" in json.loads(text)["message"]) == (403, True)


def test_a_free_model_cannot_carry_its_alias_into_a_governed_name(client, site):
    free = client.create_registered_model(f"free-{site.prefix}").name
    client.create_model_version(free, "s3://models/1")
    client.set_registered_model_alias(free, "champion", "1")
    assert "First remove: champion" in refusal(client.rename_registered_model, free, site.prefix)
    client.delete_registered_model_alias(free, "champion")
    client.rename_registered_model(free, site.prefix)


def test_report_only_allows_and_logs(client, site, guarded_server):
    site.configure("guard: report-only")
    client.set_registered_model_alias(site.register().name, "champion", "1")
    log = (guarded_server[0] / "server.log").read_text()
    assert f"would refuse the alias 'champion': models:/{site.prefix}/1" in log


@pytest.mark.parametrize(
    "fault",
    [
        lambda site: site.config.unlink(),
        lambda site: (site.folder / "quick.yaml").write_text("format: ["),
        lambda site: shutil.rmtree(site.folder / "keys"),
    ],
)
def test_a_broken_set_up_refuses(client, site, fault):
    version = site.register()
    fault(site)
    assert "cannot tell" in refusal(client.set_registered_model_alias, version.name, "champion", "1")


def test_without_gate_config_the_store_is_mlflow_s_own(guarded_server):
    assert type(registry_store(f"sqlite:///{guarded_server[0]}/mlflow.db")).__module__.startswith("mlflow.")
