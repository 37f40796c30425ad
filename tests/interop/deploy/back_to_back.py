"""One client that sends streamed POSTs back to back, while its server is replaced many times."""

import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from processes import APACHE_CLIENT, PATIENCE, POOL_SERVER, Port, Server, wait_for

HERE = Path(__file__).parent
NODE_ASKER = Path(os.environ["NODE_CLIENTS"], "asker.mjs")

# Each command is given the URL.
CLIENTS = {
    "httpx": [sys.executable, HERE / "asker.py", "httpx"],
    "requests": [sys.executable, HERE / "asker.py", "requests"],
    "fetch": ["node", NODE_ASKER, "fetch"],
    "undici.request": ["node", NODE_ASKER, "undici"],
    "Go": [Path(os.environ["PROGRAMS"], "go-asker")],
}
# These reuse a connection in spite of `Keep-Alive: timeout=0`, and of a close that has arrived.
EAGER_CLIENTS = {
    "aiohttp": [sys.executable, HERE / "asker.py", "aiohttp"],
    "Apache HttpClient 4": [*APACHE_CLIENT, "4", "ask"],
    "Apache HttpClient 5": [*APACHE_CLIENT, "5", "ask"],
}

EVENTS = 3


def failures(
    command: Sequence[str | os.PathLike],
    stops: int,
    every_ms: int,
    subscriber: bool,
    think_ms: int = 0,
    **flags: object,
) -> list[str]:
    """Returns the requests that failed. The client must reach each successor, on one socket."""
    with ExitStack() as stack:
        port = stack.enter_context(Port())
        listener = stack.enter_context(port.listen())
        log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log")
        url = f"http://{port.address}/answer?count={EVENTS}&every_ms={every_ms}&think_ms={think_ms}"
        old = stack.enter_context(Server(POOL_SERVER, listener, **flags))
        with log.open("wb") as output:
            client = stack.enter_context(subprocess.Popen([*command, url], stdout=output))
        stack.callback(client.kill)

        def wait_for_an_answer_from(server: Server) -> None:
            line = "answered" + f" data: {server.pid}" * EVENTS + "\n"
            wait_for("the client to reach the server", lambda: line in log.read_text())

        wait_for_an_answer_from(old)
        for _ in range(stops):
            with ExitStack() as others:
                if subscriber:
                    subscription = socket.create_connection(port.pair, PATIENCE)
                    others.enter_context(subscription)
                    subscription.sendall(b"GET /events?every_ms=500 HTTP/1.1\r\nhost: a\r\n\r\n")
                    subscription.recv(1)
                new = stack.enter_context(Server(POOL_SERVER, listener, **flags))
                time.sleep(random.uniform(0, (think_ms + EVENTS * every_ms) / 1000))
                old.signal()
                wait_for_an_answer_from(new)
            old.wait_for_success()
            old = new
        lines = log.read_text().splitlines()
    return [line for line in lines if line.startswith("failed") or line.count("data:") != EVENTS]
