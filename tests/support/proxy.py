"""Stands between the gate and a real MLflow server, and fails as a test tells it to."""

import http.client
import json
import re
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Exchange(BaseHTTPRequestHandler):
    """One request. A fault answers it, forwards it, or does neither, which drops the connection."""

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with suppress(OSError):
            self.server.fault(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    @property
    def write(self):
        """What it writes, in words that are the same in every audit; empty for a read."""
        if self.command == "GET" or self.path.endswith("/search"):
            return ""
        if self.command == "PUT":
            return f"upload {self.path.rsplit('/', 1)[1]}"
        sent = json.loads(self.body or "{}")
        what = re.sub(r"\..*", "", sent.get("key", "")) + " running" * (sent.get("value") == "running")
        return f"{self.path.split('/mlflow/')[1]} {what or 'metrics' * ('metrics' in sent)}".strip()

    def ask(self):
        with closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
            upstream.request(self.command, self.path, self.body, dict(self.headers))
            reply = upstream.getresponse()
            return reply.status, reply.read(), reply.getheader("Content-Type", "text/plain")

    def answer(self, status, content=b"", kind="text/plain", cut=False):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if cut else content)

    def forward(self):
        self.answer(*self.ask())

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    def __init__(self, uri):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.upstream, self.uri = uri.removeprefix("http://"), f"http://127.0.0.1:{self.server_port}"
        self.fault, self.healed = Exchange.forward, threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def heal(self):
        """Drops what a fault has held, and forwards from now on."""
        self.healed.set()
        self.fault, self.healed = Exchange.forward, threading.Event()

    def __exit__(self, *details):
        self.heal()
        self.shutdown()
        super().__exit__(*details)
