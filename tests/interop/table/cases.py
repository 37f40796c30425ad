"""The situations of the table. Each takes a row and a way to stop, and returns an outcome.

The ways are `killed`, `framework` and `ours`.
"""

import queue
import signal
import subprocess
import time
from contextlib import contextmanager

import grpc

import ticker
from processes import STOCK_SERVER, Server, wait_for
from table.outcomes import judge

# Seconds from the signal until the successor listens, when a client comes during the drain. The
# LLM SDKs stop retrying after 1.5 s and the AI SDK after 6 s, so this is clear of both.
DRAIN = 10

# Seconds from the signal until a server is killed, while an answer is under way. It is the default
# of `docker stop`.
STOP_TIMEOUT = 10


def server(row, listener, **flags):
    return Server(STOCK_SERVER, listener, framework=row.framework, transport=row.transport, **flags)


def old_server(row, way, listener, **flags):
    shutdown = "ours" if way == "ours" else "framework"
    return server(row, listener, shutdown=shutdown, setting=row.setting, **flags)


def prepare(hosts, port, row):
    options = {"scheme": "https"} if row.transport == "tls" else {}
    return hosts.prepare(row.client, port.address, **options)


def stop(server, way):
    if way == "killed":
        server.kill()
    else:
        server.signal()
        wait_for("the drain", lambda: "draining\n" in server.output())


def exits_by(server, deadline):
    """Returns whether it exited by itself. If not, it is killed."""
    return server.wait(max(deadline - time.monotonic(), 0)) == 0


def exits(server, way, deadline):
    """The framework's own shutdown waits for ever on an endless stream, so only it has a deadline."""
    return server.wait() == 0 if way == "ours" else exits_by(server, deadline)


def under_way(hosts, port, row, way):
    """The answer has a second left, of three of grace. Another client's stream is endless."""
    with port.listen() as listener:
        with old_server(row, way, listener, answer="cued", grace_ms=3000) as old:
            client = prepare(hosts, port, row)
            with endless_stream(row, port):
                client.go_on()
                client.wait_for_items(3)
                stop(old, way)
                deadline = time.monotonic() + STOP_TIMEOUT
                old.signal(signal.SIGHUP)
                has_exited = exits_by(old, deadline)
            # What a busy host has yet to report must not be credited to the successor.
            if way != "killed" and client.wait_for_end(deadline - time.monotonic()):
                return judge(row, client, needed_successor=False, has_exited=has_exited)
        with server(row, listener):
            client.wait_for_end()
    return judge(row, client, needed_successor=True, has_exited=has_exited)


def open_at_the_close(hosts, port, row, way):
    """The socket stays open between the servers, so a quick reconnect cannot race the successor."""
    with port.listen() as listener:
        with old_server(row, way, listener, answer="endless", grace_ms=300) as old:
            client = prepare(hosts, port, row)
            client.go_on()
            client.wait_for_items(3)
            stop(old, way)
            has_exited = exits(old, way, time.monotonic() + 1)
        with server(row, listener):
            client.wait_for_end()
    return judge(row, client, needed_successor=True, has_exited=has_exited)


def new_while_draining(hosts, port, row, way):
    """Another client's stream holds the drain open. The port closes when the server closes it."""
    listener = port.listen()
    with listener, old_server(row, way, listener, grace_ms=DRAIN * 1000) as old:
        listener.close()
        client = prepare(hosts, port, row)
        with endless_stream(row, port):
            stop(old, way)
            deadline = time.monotonic() + DRAIN
            if way != "ours" or row.framework != "axum":
                wait_for("the port to close", port.refuses)
            client.go_on()
            has_ended = client.wait_for_end(deadline - time.monotonic())
            if not has_ended:
                exits(old, way, deadline)
        has_exited = exits(old, way, deadline)
    if not has_ended:
        with port.listen() as listener, server(row, listener):
            client.wait_for_end()
    return judge(row, client, needed_successor=not has_ended, has_exited=has_exited)


@contextmanager
def endless_stream(row, port):
    if row.framework == "axum":
        url = f"{'https' if row.transport == 'tls' else 'http'}://{port.address}/endless"
        command = ["curl", "--disable", "--silent", "--no-buffer", "--insecure", url]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as curl:
            try:
                if not curl.stdout.readline():
                    raise AssertionError(f"could not read {url}")
                yield
            finally:
                curl.kill()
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
