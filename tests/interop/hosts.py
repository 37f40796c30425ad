"""Drives the programs that run other people's clients: one for each language, many cases at once.

A host reads orders, one JSON object a line:

    {"case": 1, "client": "openai", "address": "127.0.0.1:4000"}    prepare the client
    {"case": 1}                                                      go on

The first may add `scheme`, for curl or a page, `arguments` for a function in a page, and any other
option that its client takes.

It writes `[case, what, value]` lines, where `what` is:

    ready   the client is prepared, and waits to be told to go on
    item    the client's library handed this to the application
    note    the close code, gRPC status or `shutdown` event that the library showed
    end     `[how, message]`; how is `returned`, `raised`, or `crashed` for a type or parse error
"""

import itertools
import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from processes import PATIENCE

CLIENTS = Path(__file__).with_name("clients")

# Covers a client's longest back-off.
CLIENT_PATIENCE = 2 * PATIENCE
# Importing the SDKs takes seconds of processor time, and so minutes on a very busy machine.
START_PATIENCE = 10 * PATIENCE


def command(language):
    return {
        "python": [sys.executable, CLIENTS / "python_host.py"],
        "chromium": [sys.executable, CLIENTS / "chromium_host.py"],
        "firefox": [sys.executable, CLIENTS / "firefox_host.py"],
        "node": ["node", Path(os.environ["NODE_CLIENTS"], "node_host.mjs")],
        "rust": [Path(os.environ["PROGRAMS"], "tonic-client")],
    }[language]


class Client:
    """What one client has reported so far."""

    def __init__(self, go_on):
        self.go_on = go_on
        self.is_ready = False
        self.items = []
        self.notes = []
        self.end = None
        self._changed = threading.Condition()

    def wait(self, condition, seconds=CLIENT_PATIENCE):
        """Returns whether the condition came true, before the client ended or time ran out."""
        with self._changed:
            self._changed.wait_for(lambda: condition() or self.end, seconds)
            return bool(condition())

    def wait_for_items(self, count):
        if not self.wait(lambda: len(self.items) >= count):
            raise AssertionError(f"expected {count} items, got {self.items} and then {self.end}")

    def wait_for_end(self, seconds=CLIENT_PATIENCE):
        self.wait(lambda: self.end, seconds)
        return self.end

    def record(self, what, value):
        with self._changed:
            match what:
                case "ready":
                    self.is_ready = True
                case "item":
                    self.items.append(value)
                case "note":
                    self.notes.append(value)
                case "end":
                    self.end = self.end or tuple(value)
            self._changed.notify_all()


class Hosts(ExitStack):
    """A context manager that starts each language's host when it is first needed."""

    def __init__(self):
        super().__init__()
        self._lock = threading.Lock()
        self._hosts = {}
        self._clients = defaultdict(dict)
        self._cases = itertools.count()

    def prepare(self, name, address, **options):
        """`name` is like `python/openai`. `options` are added to the order."""
        language, name = name.split("/")
        with self._lock:
            if language not in self._hosts:
                self._hosts[language] = self._start(language)
            host, case = self._hosts[language], next(self._cases)
            client = self._clients[host][case] = Client(lambda: self._order(host, case=case))
        self._order(host, case=case, client=name, address=address, **options)
        if not client.wait(lambda: client.is_ready, START_PATIENCE):
            raise AssertionError(f"{language}/{name} did not get ready: {client.end}")
        return client

    def _order(self, host, **order):
        with self._lock:
            print(json.dumps(order), file=host.stdin, flush=True)

    def _start(self, language):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        host = self.enter_context(subprocess.Popen(command(language), **pipes))
        reader = threading.Thread(target=self._read, args=[host])
        reader.start()
        self.callback(self._stop, host, reader)
        return host

    def _read(self, host):
        for line in host.stdout:
            case, what, value = json.loads(line)
            self._clients[host][case].record(what, value)
        for client in list(self._clients[host].values()):
            client.record("end", ["crashed", "its host has exited"])

    def _stop(self, host, reader):
        host.stdin.close()
        try:
            status = host.wait(PATIENCE)
        finally:
            host.kill()
            reader.join()
        if status != 0:
            raise AssertionError(f"{host.args} failed with status {status}")
