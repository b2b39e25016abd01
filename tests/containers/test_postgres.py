"""The guard's lock, on the stack's own PostgreSQL."""

import secrets

from mfarm_gate.gate.config import DockerSettings
from mfarm_gate.gate.registry.plugin import registry_store
from tests.support import races, server


def test_a_rename_waits_for_an_alias_that_is_being_checked(engine, site, monkeypatch):
    port, password = server.free_port(), secrets.token_hex(12)
    database = engine.containers.run(
        DockerSettings().image_name.replace("scoring", "postgres"),
        environment={"POSTGRES_PASSWORD": password},
        ports={5432: ("127.0.0.1", port)},
        detach=True,
    )
    try:
        assert any(b"ready to accept connections" in line for line in database.logs(stream=True))
        monkeypatch.setenv("GATE_CONFIG", str(site.config))
        store = registry_store(f"postgresql+psycopg2://mlflow:{password}@127.0.0.1:{port}/mlflow")
        races.assert_rename_waits(store, site.prefix, monkeypatch)
    finally:
        database.remove(force=True, v=True)
