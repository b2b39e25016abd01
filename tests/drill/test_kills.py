"""85 of the drill's 100 kills at random moments. The container's 15 are in tests/containers/test_faults.py."""

import time

from tests.support import server


def test_the_audit_is_killed(drill):
    for number, verdict in enumerate(drill.until("exit -9", 55, 3)):
        runner = "local" if number % 7 == 5 else None  # with the scorer in a child process
        clean, case = drill.clean(verdict, runner), drill.case(verdict)
        process, started = case.start(runner=runner), time.monotonic()
        process.join(drill.random.uniform(0, clean.seconds))
        if not process.is_alive():  # the machine is quicker than it was
            clean.seconds = time.monotonic() - started
        process.kill()
        case.holds(case.finish(process))


def test_the_audit_is_cancelled(drill):
    for verdict in drill.rounds(10, 2):
        seconds, case = drill.clean(verdict).seconds, drill.case(verdict)
        process = case.start()
        time.sleep(drill.random.uniform(0.2, seconds))
        process.terminate()
        case.holds(case.finish(process), "stopped before it finished")


def test_the_watcher_is_killed(drill):
    seconds = max(drill.clean(verdict).seconds for verdict in ("approved", "blocked"))
    for verdict in drill.rounds(30, 2):
        case = drill.case(verdict, earlier="broken")
        args = ["watch", "--since", "2020-01-01", "--interval", 0.5, "--port"]
        first = drill.launch([*args, server.free_port()], case.log)
        time.sleep(drill.random.uniform(0, seconds + 1))
        first.kill()
        first.join()
        drill.tally[f"killed at '{case.tags['gate_verdict']}'"] += 1
        case.is_safe()

        second = drill.launch([*args, port := server.free_port()], case.log)
        server.wait_for(lambda: server.answers(f"http://127.0.0.1:{port}/health"), 120, "its start")
        server.wait_for(lambda: case.tags["gate_verdict"] == verdict, 120, "the verdict")  # noqa: B023
        second.terminate()
        assert case.finish(second) == 0
        case.is_cleared()
        case.is_whole()
        assert len(case.statements()) == 1
