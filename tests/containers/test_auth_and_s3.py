import secrets

import pytest
from mlflow.exceptions import MlflowException

from mfarm_gate.gate.registry.embedded import register_folder
from tests.support import cli, server
from tests.support.watching import request


def test_an_audit_against_basic_auth_s3_and_the_guard(engine, tool, site, models, tmp_path, monkeypatch):
    port, password, secret = server.free_port(), secrets.token_hex(12), secrets.token_hex(12)
    (tmp_path / "s3/models").mkdir(parents=True)
    (tmp_path / "auth.ini").write_text(
        f"[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///{tmp_path}/auth.db\nadmin_username = gate\n"
        f"admin_password = {password}\nauthorization_function = mlflow.server.auth:authenticate_request_basic_auth\n"
    )
    for name, value in {
        "MLFLOW_S3_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "gate",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_REQUEST_CHECKSUM_CALCULATION": "when_required",
        "MLFLOW_TRACKING_USERNAME": "gate",
        "MLFLOW_TRACKING_PASSWORD": password,
    }.items():
        monkeypatch.setenv(name, value)
    s3 = [tool("rclone"), "serve", "s3", tmp_path / "s3", "--addr", f"127.0.0.1:{port}", "--auth-key", f"gate,{secret}"]
    options = ["--app-name", "basic-auth", "--no-serve-artifacts", "--default-artifact-root", "s3://models/mlflow"]
    env = {
        "GATE_CONFIG": str(site.config),
        "MLFLOW_AUTH_CONFIG_PATH": str(tmp_path / "auth.ini"),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(16),
    }
    with (
        server.background(s3, tmp_path / "s3.log"),
        server.running(tmp_path, *options, env=env) as uri,
        server.using(uri) as client,
    ):
        assert request(f"{uri}/api/2.0/mlflow/registered-models/search")[0] == 401
        version = register_folder(site.prefix, models.fair)
        assert version.source.startswith("s3://")
        with pytest.raises(MlflowException, match="mfarm-gate refuses"):
            client.set_registered_model_alias(version.name, "champion", "1")
        result = cli("audit", version, "--runner", "docker")
        assert result.exit_code == 0, result.output
        assert cli("promote", version, "--alias", "champion").exit_code == 0
        assert list(tmp_path.glob("s3/models/**/report.html"))

        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "wrong")
        assert "Check MLFLOW_TRACKING_USERNAME" in cli("verify", version).stderr
