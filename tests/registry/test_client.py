import pytest

from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.registry.client import _refuse_hosted
from tests.support import cli


@pytest.mark.parametrize(
    ("uri", "name"),
    [
        ("databricks", "Databricks"),
        ("databricks://profile", "Databricks"),
        ("azureml://registry.invalid/mlflow/v1.0/subscriptions/1", "Azure ML"),
    ],
)
def test_a_hosted_registry_that_cannot_work_is_refused_before_any_request(monkeypatch, uri, name):
    monkeypatch.setattr("mlflow.MlflowClient", lambda: pytest.fail("it connected"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    result = cli("history", "triage")
    assert (result.exit_code, f"MLFLOW_TRACKING_URI names {name}" in result.stderr) == (2, True)


@pytest.mark.parametrize("uri", ["databricks-uc", "uc:http://localhost:8080"])
def test_so_is_unity_catalog_beside_an_open_tracking_server(monkeypatch, uri):
    monkeypatch.setattr("mlflow.MlflowClient", lambda: pytest.fail("it connected"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", uri)
    assert "MLFLOW_REGISTRY_URI names" in cli("history", "triage").stderr


def test_a_hosted_address_is_told_by_its_domain_alone():
    with pytest.raises(InputError, match="Databricks"):
        _refuse_hosted("https://adb-1.2.azuredatabricks.net/", "MLFLOW_TRACKING_URI")
    for uri in ("http://databricks-migration:5000", "https://mlflow.example.org/my.databricks.com", "sqlite:///uc.db"):
        _refuse_hosted(uri, "MLFLOW_TRACKING_URI")
