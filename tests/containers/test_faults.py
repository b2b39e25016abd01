"""The part of the fault drill that needs the real container."""

import time
from contextlib import suppress

from docker.errors import APIError

from tests.support import server
from tests.support.bad_answers import FAULTS
from tests.support.drill import FULL


def test_the_container_is_killed(engine, drill):
    for verdict in drill.until("exit 3", 15, 1):
        clean, case = drill.clean(verdict, "docker"), drill.case(verdict)
        process = case.start(runner="docker")
        (container,) = server.wait_for(engine.scoring, 120, "the container")
        time.sleep(drill.random.uniform(0, clean.scoring_seconds))
        with suppress(APIError):  # it has ended
            container.kill()
        case.holds(case.finish(process), "The scoring container was killed", "docker")


def test_the_container_s_output_is_wrong(engine, drill):
    drill.clean("approved", "docker")
    for fault in FAULTS if FULL else drill.random.sample(list(FAULTS), 1):
        case = drill.case("approved")
        code = case.finish(case.start(runner="docker", after_scoring=fault))
        assert code == 3
        case.holds(code, FAULTS[fault], "docker")
