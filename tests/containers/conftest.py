import shutil

import pytest

from mfarm_gate.gate.config import DockerSettings
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.runners.container import LABEL, ContainerRunner, open_engine
from tests.support import lacking


@pytest.fixture
def engine():
    """A client of the Docker engine. Afterwards, no scoring container may be running."""
    try:
        ContainerRunner(DockerSettings()).require_ready()
    except InputError as error:
        lacking(str(error))
    client = open_engine()
    client.scoring = lambda **options: client.containers.list(filters={"label": LABEL}, ignore_removed=True, **options)
    yield client
    assert not client.scoring()


@pytest.fixture
def tool():
    return lambda name: shutil.which(name) or lacking(f"{name} is not on PATH; .ci/tools.txt lists the tools")
