"""Browsers on another origin, against each answer that the crate can give to a GET for events."""

import signal
import time
import unittest
from itertools import product

from parallel import measure
from processes import CORS_SERVER, STOCK_SERVER, Port, Server, wait_for

BROWSERS = ["chromium", "firefox"]
SCHEMES = {"tcp": "http", "tls": "https"}
VERSIONS = {"tcp": "HTTP/1.1", "tls": "HTTP/2.0"}

# The request that meets the situation is the client's first, or a reconnect with Last-Event-ID.
EVENT_SOURCES = list(
    product([f"{browser}/event_source" for browser in BROWSERS], SCHEMES, ["first", "reconnect"])
)

# The server's situations in which it refuses, and the stage that it must then be in.
REFUSALS = {
    "closing": "closing",
    "drained": "drained",
    "predicate": "draining",
    "question-mark": "running",
    "status500": "running",
}


def server(listener, situation, transport, retry_ms=500):
    flags = {"situation": situation, "transport": transport, "retry_ms": retry_ms}
    return Server(CORS_SERVER, listener, **flags)


def outcome(client):
    if client.end == ("raised", "Error: gave up"):
        return "gives up"
    whole = [*map(str, range(1, len(client.items))), "last"]
    return "recovers" if client.items == whole else f"{client.items}, and then {client.end}"


class CrossOriginTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        # The page comes from another port, which makes it another origin.
        with cls.enterClassContext(Port()).listen() as listener:
            cls.page = cls.enterClassContext(Server(STOCK_SERVER, listener, framework="axum"))

    def prepare(self, hosts, port, name, transport):
        url = f"{SCHEMES[transport]}://{port.address}/events"
        return hosts.prepare(name, self.page.address, arguments=[url])

    def connect(self, hosts, port, listener, name, transport, request):
        """Returns a client whose next request goes to whichever server takes over the socket."""
        client = self.prepare(hosts, port, name, transport)
        client.go_on()
        if request == "reconnect":
            with server(listener, "endless", transport) as before:
                client.wait_for_items(3)
                before.stop("ours")
        return client

    def refused(self, hosts, port, situation, name, transport, request):
        """The server refuses until the client has come back for a third time, and then serves."""
        with port.listen() as listener:
            client = self.connect(hosts, port, listener, name, transport, request)
            with server(listener, situation, transport) as refusing:
                wait_for("requests", lambda: client.end or refusing.output().count("GET ") >= 3)
                requests, had_ended = refusing.output().splitlines()[1:], client.end
                refusing.signal(signal.SIGHUP)
                client.wait_for_end()
        return outcome(client), requests, had_ended

    def stopped(self, hosts, port, situation, way, name, transport, request):
        """The server stops while it has the request, and a successor takes over the socket."""
        with port.listen() as listener:
            client = self.connect(hosts, port, listener, name, transport, request)
            with server(listener, situation, transport) as old:
                wait_for("the request", lambda: "GET " in old.output())
                if situation == "endless":
                    client.wait_for_items(len(client.items) + 3)
                old.stop(way)
            with server(listener, "running", transport):
                client.wait_for_end()
        return outcome(client), client.notes.count("shutdown") - (request == "reconnect")

    def restarted(self, hosts, port, seconds, way, name, _run):
        """The port is closed for a while. The server gives no retry hints but the crate's own."""
        client = self.prepare(hosts, port, name, "tcp")
        listener = port.listen()
        with listener, server(listener, "endless", "tcp", retry_ms=None) as old:
            listener.close()
            client.go_on()
            client.wait_for_items(3)
            back_at = time.monotonic() + seconds
            old.stop(way)
        client.wait_for_end(back_at - time.monotonic())
        with port.listen() as listener, server(listener, "running", "tcp"):
            client.wait_for_end()
        return outcome(client)

    def test_event_source_comes_back_after_every_refusal(self):
        cases = [(situation, *source) for situation in REFUSALS for source in EVENT_SOURCES]
        for case, (result, requests, had_ended) in measure(self.refused, cases).items():
            situation, _, transport, _ = case
            with self.subTest(case):
                self.assertIsNone(had_ended, "it was served, or gave up")
                self.assertEqual(result, "recovers")
                # So there was no preflight either, even for Last-Event-ID.
                only = f"GET {VERSIONS[transport]} while {REFUSALS[situation]}"
                self.assertEqual(set(requests), {only})

    def test_request_during_the_start_waits_and_is_then_served(self):
        def run(hosts, port, name, transport):
            with port.listen() as listener, server(listener, "starting", transport) as starting:
                client = self.connect(hosts, port, listener, name, transport, "first")
                had_ended = client.wait_for_end(2)
                starting.signal(signal.SIGHUP)
                client.wait_for_end()
                return had_ended, outcome(client), starting.output().splitlines()[1:]

        names = [f"{browser}/event_source" for browser in BROWSERS]
        for case, result in measure(run, list(product(names, SCHEMES))).items():
            with self.subTest(case):
                requests = [f"GET {VERSIONS[case[1]]} while running"]
                self.assertEqual(result, (None, "recovers", requests))

    def test_preflight_is_served_although_its_request_is_refused(self):
        names = [f"{browser}/fetch_event_source" for browser in BROWSERS]
        cases = list(product(["drained", "predicate"], names, SCHEMES, ["reconnect"]))
        for case, (result, requests, had_ended) in measure(self.refused, cases).items():
            with self.subTest(case):
                self.assertIsNone(had_ended, "it was served, or gave up")
                self.assertEqual(result, "recovers")
                self.assertEqual([each.split()[0] for each in requests[:2]], ["OPTIONS", "GET"])

    def test_event_source_gives_up_at_a_refusal_without_cors_headers(self):
        """This is why a refused GET for events still runs its handler."""

        def run(hosts, port, name, transport, request):
            with port.listen() as listener:
                client = self.connect(hosts, port, listener, name, transport, request)
                with server(listener, "bare-refusal", transport) as refusing:
                    client.wait_for_end()
                    return outcome(client), refusing.output().count("GET ")

        for case, result in measure(run, EVENT_SOURCES).items():
            with self.subTest(case):
                self.assertEqual(result, ("gives up", 1))

    def test_event_source_hears_the_ending_of_an_open_stream_or_a_late_answer(self):
        cases = [(it, "ours", *source) for it in ("endless", "late") for source in EVENT_SOURCES]
        for case, (result, endings) in measure(self.stopped, cases).items():
            with self.subTest(case):
                self.assertEqual((result, endings), ("recovers", 1))

    def test_request_with_no_head_at_the_deadline(self):
        cases = [("silent", way, *source) for way in ("killed", "ours") for source in EVENT_SOURCES]
        results = measure(self.stopped, cases)
        for source in EVENT_SOURCES:
            with self.subTest(source):
                killed, ours = (results["silent", way, *source][0] for way in ("killed", "ours"))
                is_firefox_on_http2 = source[:2] == ("firefox/event_source", "tls")
                self.assertEqual(killed, "gives up" if is_firefox_on_http2 else "recovers")
                self.assertIn(ours, ["recovers", killed])

    def test_restart_that_a_kill_would_survive(self):
        # The crate's retry hints are random, so it takes several runs to meet a short one.
        runs = [("killed", 0), *(("ours", run) for run in range(12))]
        cases = [(2.5, way, "firefox/event_source", run) for way, run in runs]
        for case, result in measure(self.restarted, cases).items():
            with self.subTest(case):
                self.assertEqual(result, "recovers")

    def test_only_firefox_gives_up_at_a_closed_port(self):
        expected = {"chromium/event_source": "recovers", "firefox/event_source": "gives up"}
        cases = list(product([15], ["killed", "ours"], expected, [0]))
        for case, result in measure(self.restarted, cases).items():
            with self.subTest(case):
                self.assertEqual(result, expected[case[2]])
