"""The real `mfarm-gate watch` in its own process, with only the scoring replaced."""

import json
import sys
import threading
import urllib.error
import urllib.request
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from mfarm_gate.gate.config import load_config
from mfarm_gate.pipelines.watch.queue import Queue
from mfarm_gate.pipelines.watch.worker import Worker
from tests.support import ROOT, server
from tests.support.site import scripted


def request(url, body=None, headers=None):
    """The status and the text; 0 if nothing answers."""
    try:
        with urllib.request.urlopen(urllib.request.Request(url, body, headers or {}), timeout=20) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


@contextmanager
def watcher(site, *options, env=None, port=None):
    port, log = port or server.free_port(), site.folder / "watch.log"
    args = [sys.executable, "-m", "tests.support.watching", "watch", "--port", port, "--interval", 1, *options]
    with server.background(args, log, {"PYTHONPATH": str(ROOT)} | (env or {})) as process:
        process.url = f"http://127.0.0.1:{port}"
        process.health = lambda: json.loads(request(f"{process.url}/health")[1])
        server.wait_for(lambda: process.poll() is not None or request(f"{process.url}/health")[0] == 200, 120, "health")
        yield process


@contextmanager
def inbox(status=204):
    """A loopback server that keeps what is posted to it: its URL, and (path, headers, JSON) for each."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.path, self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{listening.server_port}", received
        listening.shutdown()


def work_off(site, *versions, method=lambda _: scripted, until=None):
    """Runs one worker until the versions are finished."""
    stopping = threading.Event()
    with closing(Queue(site.folder / "state")) as queue:
        for version in versions:
            queue.add(version)
        thread = threading.Thread(target=Worker(queue, load_config, method, stopping, 2, 0.2).run)
        thread.start()
        try:
            server.wait_for(until or (lambda: queue.counts()["done"] == len(set(versions))), 120, "the worker")
        finally:
            stopping.set()
            thread.join()


def step_once(site, version, method=lambda _: scripted):
    """Takes one step of a worker on the version, in this thread. Returns the queue's counts after it."""
    with closing(Queue(site.folder / "state")) as queue:
        queue.add(version)
        assert Worker(queue, load_config, method, threading.Event(), 2, 0)._step(), "no version was due"
        return queue.counts()


def audit_runs(client, name):
    experiment = client.get_experiment_by_name("mfarm-gate")
    runs = client.search_runs([experiment.experiment_id], max_results=5000) if experiment else []
    return [run for run in runs if run.data.tags.get("gate_model") == name]


if __name__ == "__main__":
    from mfarm_gate.gate.runners import choose
    from mfarm_gate.pipelines import cli

    choose.choose_runner = lambda *_, **__: scripted
    cli.main()
