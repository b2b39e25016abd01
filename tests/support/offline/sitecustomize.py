"""In every Python process that has this folder on its path: stops all traffic but loopback's, unsent, and notes it."""

import sys
from pathlib import Path

LOG = Path("network.log").absolute()
LOOPBACK = (None, "", "localhost", "127.0.0.1", "::1")


def watch(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in LOOPBACK:
        with LOG.open("a") as log:
            log.write(f"{host}\n")
        raise OSError(f"{host} is not loopback")


sys.addaudithook(watch)
