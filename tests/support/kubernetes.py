"""A real Kubernetes API server on loopback. It admits Pods, and runs none."""

from contextlib import contextmanager, suppress

import requests
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.server import background, free_port, wait_for

TOKEN = "test-admin"


@contextmanager
def api_server(folder, etcd, apiserver):
    """Yields a function that sends one request as the cluster's administrator."""
    key = ec.generate_private_key(ec.SECP256R1())
    text = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.TraditionalOpenSSL, pem.NoEncryption())
    (folder / "key").write_bytes(text)
    (folder / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    etcd_options = {"listen-client-urls": store, "advertise-client-urls": store, "listen-peer-urls": peer}
    options = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "cert-dir": "certificates",
        "token-auth-file": "tokens",
        "service-account-issuer": "test",
        "service-account-key-file": "key",
        "service-account-signing-key-file": "key",
        "endpoint-reconciler-type": "none",
        "disable-admission-plugins": "ServiceAccount",  # no controller is there to make the default one
    }

    def send(method, path, body=None, kind="json"):
        return requests.request(
            method,
            f"https://127.0.0.1:{port}{path}",
            json=body,
            headers={"Authorization": f"Bearer {TOKEN}", "Content-Type": f"application/{kind}"},
            verify=str(folder / "certificates/apiserver.crt"),
            timeout=30,
        )

    def is_ready():
        assert process.poll() is None, (folder / "api.log").read_text()[-500:]
        with suppress(OSError):
            return send("GET", "/readyz").ok

    with (
        background([etcd, *(f"--{name}={value}" for name, value in etcd_options.items())], folder / "etcd.log"),
        background(
            [apiserver, *(f"--{name}={value}" for name, value in options.items())], folder / "api.log"
        ) as process,
    ):
        wait_for(is_ready, 180, "the Kubernetes API server")
        yield send
