"""The two situations of the table. Each takes a row and a way to stop, and returns an outcome.

The ways are `killed`, `framework`, `ours`, and `setting` for ours with the row's setting.
"""

import http.client
import queue
import time
from contextlib import closing, contextmanager

import grpc

import ticker
from processes import PATIENCE, STOCK_SERVER, Server, wait_for
from table.outcomes import judge

# Seconds from the signal until the successor listens, when a client comes during the drain. The
# LLM SDKs stop retrying after 1.5 s and the AI SDK after 6 s, so this is clear of both.
DRAIN = 10


def old_server(row, way, listener, **flags):
    return Server(
        STOCK_SERVER,
        listener,
        framework=row.framework,
        shutdown="ours" if way in ("ours", "setting") else "framework",
        setting=row.setting if way == "setting" else None,
        **flags,
    )


def stop(server, way):
    if way == "killed":
        server.kill()
    else:
        server.signal()
        wait_for("the drain", lambda: "draining\n" in server.output())


def await_exit(server, way, deadline):
    """The framework's own shutdown waits for ever on an endless stream, so it is killed."""
    if way in ("ours", "setting"):
        if server.wait() != 0:
            raise AssertionError(f"the server did not stop by itself: {server.output()}")
    else:
        server.wait(max(deadline - time.monotonic(), 0))


def open_at_the_close(hosts, port, row, way):
    """The socket stays open between the servers, so a quick reconnect cannot race the successor."""
    with port.listen() as listener:
        with old_server(row, way, listener, answer="endless", grace_ms=300) as old:
            client = hosts.prepare(row.client, port.address)
            client.go_on()
            client.wait_for_items(3)
            stop(old, way)
            await_exit(old, way, time.monotonic() + 1)
        with Server(STOCK_SERVER, listener, framework=row.framework):
            client.wait_for_end()
    return judge(row, client, needed_successor=True)


def new_while_draining(hosts, port, row, way):
    """Another client's stream holds the drain open. The port closes when the server closes it."""
    listener = port.listen()
    with listener, old_server(row, way, listener, grace_ms=DRAIN * 1000) as old:
        listener.close()
        client = hosts.prepare(row.client, port.address)
        with endless_stream(row.framework, port):
            stop(old, way)
            deadline = time.monotonic() + DRAIN
            if way in ("killed", "framework") or row.framework != "axum":
                wait_for("the port to close", port.refuses)
            client.go_on()
            if client.wait_for_end(deadline - time.monotonic()):
                return judge(row, client, needed_successor=False)
            await_exit(old, way, deadline)
    with port.listen() as listener, Server(STOCK_SERVER, listener, framework=row.framework):
        client.wait_for_end()
    return judge(row, client, needed_successor=True)


@contextmanager
def endless_stream(framework, port):
    if framework == "axum":
        with closing(http.client.HTTPConnection(port.address, timeout=PATIENCE)) as connection:
            connection.request("GET", "/endless")
            with connection.getresponse() as response:
                response.readline()
                yield
    else:
        notes = queue.SimpleQueue()
        with grpc.insecure_channel(port.address) as channel:
            notes.put(ticker.Note())
            call = ticker.chat(channel, iter(notes.get, None))
            try:
                next(call)
                yield
            finally:
                notes.put(None)
