"""The watcher's HTTP side: MLflow's webhook, and a health endpoint.

A webhook only wakes the poll. Its body is never acted on, so a repeat or a test event starts nothing.
"""

import base64
import hmac
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from mfarm_gate.gate import limits
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.registry.client import connect, mlflow_errors, pages

_HOOK_NAME = "mfarm-gate"
_MAX_AGE = 300  # seconds


def make_app(secret: str, wake: Callable[[], None], health: Callable[[], dict[str, Any]]) -> Starlette:
    """Makes the app: a signed POST to /webhook calls `wake`, and /health shows what `health` gives."""

    async def webhook(request: Request) -> Response:
        body = b""
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > limits.WEBHOOK_BYTES:
                    return PlainTextResponse(f"The body is over {limits.WEBHOOK_BYTES:,} bytes.", 413)
        except ClientDisconnect:
            return Response(status_code=400)
        if refusal := _refusal(secret, request.headers, body):
            return PlainTextResponse(refusal, 401)
        wake()
        return PlainTextResponse("Accepted.", 202)

    def report(_: Request) -> Response:
        state = health()
        return JSONResponse(state, 200 if state["healthy"] else 503)

    return Starlette(routes=[Route("/webhook", webhook, methods=["POST"]), Route("/health", report)])


def _refusal(secret: str, headers: Mapping[str, str], body: bytes) -> str | None:
    """Says why a delivery is refused, or gives None if it is sound."""
    delivery = headers.get("x-mlflow-delivery-id", "")
    timestamp = headers.get("x-mlflow-timestamp", "")
    digest = hmac.digest(secret.encode(), f"{delivery}.{timestamp}.".encode() + body, "sha256")
    expected = b"v1," + base64.b64encode(digest)
    if not hmac.compare_digest(expected, headers.get("x-mlflow-signature", "").encode()):
        return "The signature is wrong."
    if not timestamp.isdecimal() or abs(time.time() - int(timestamp)) > _MAX_AGE:
        return f"The timestamp is over {_MAX_AGE} seconds off."
    return None


@contextmanager
def serving(app: Starlette, host: str, port: int) -> Iterator[None]:
    """Serves the app in a thread until the block ends."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port.") from None
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off", limit_concurrency=100))
    thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(2)
        listening.close()


def register_hook(url: str, secret: str) -> None:
    """Creates this watcher's hook, or brings it up to date."""
    client = connect()
    events = ["model_version.created", "model_version_alias.created"]
    with mlflow_errors("register the webhook"):
        for hook in pages(client.list_webhooks):
            if (hook.name, hook.url) == (_HOOK_NAME, url):
                client.update_webhook(hook.webhook_id, events=events, secret=secret, status="ACTIVE")
                return
        client.create_webhook(_HOOK_NAME, url, events, secret=secret)
