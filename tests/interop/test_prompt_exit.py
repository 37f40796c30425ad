"""Stock libraries and their clients do not hold up a stop."""

import http.client
import json
import sys
import time
import unittest
from contextlib import closing

from hosts import Hosts
from processes import PATIENCE, STOCK_SERVER, Port, Server

STREAMING = [
    "node/graphql_ws",
    "node/socket_io",
    "python/websockets_loop",
    "node/apollo",
    "python/ollama",
    "node/grpc_web",
    "node/connect_json",
    "node/graphql_sse_single",
]

INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "0"},
    },
}
INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
CALL = {
    "jsonrpc": "2.0",
    "id": 2,
    "method": "tools/call",
    "params": {"name": "count", "_meta": {"progressToken": 1}},
}


class PromptExitTest(unittest.TestCase):
    def start(self, **flags):
        with self.enterContext(Port()).listen() as listener:
            return self.enterContext(Server(STOCK_SERVER, listener, framework="axum", **flags))

    def seconds_to_exit(self, server):
        signalled = time.monotonic()
        server.signal()
        self.assertEqual(server.wait(), 0, server.output())
        return time.monotonic() - signalled

    def test_streams_of_every_kind_end_at_once(self):
        with Hosts() as hosts:

            def attempt():
                server = self.start(answer="endless", setting="ndjson,multipart")
                clients = [hosts.prepare(name, server.address) for name in STREAMING]
                for client in clients:
                    client.go_on()
                for client in clients:
                    client.wait_for_items(3)
                return self.seconds_to_exit(server)

            times = sorted(attempt() for _ in range(5))
        print("\n    seconds to exit:", *(f"{each:.2f}" for each in times), file=sys.stderr)
        # A busy machine may slow some runs, but none may have waited for the 5 s flush timeout.
        # A body that is broken pauses for 0.25 s first.
        self.assertLess(times[2], 0.75)
        self.assertLess(times[-1], 4)

    def exchange(self, server, *request):
        """Makes one request on a connection of its own, and closes that."""
        with closing(http.client.HTTPConnection(server.address, timeout=PATIENCE)) as connection:
            connection.request(*request)
            response = connection.getresponse()
            return response, response.read()

    def test_finished_socket_io_handshake_holds_nothing(self):
        server = self.start(grace_ms=20_000)
        _, body = self.exchange(server, "GET", "/socket.io/?EIO=4&transport=polling")
        self.assertIn(b'"sid"', body)
        self.assertLess(self.seconds_to_exit(server), 4, server.output())

    def test_finished_mcp_requests_hold_nothing(self):
        server = self.start(answer="endless", grace_ms=20_000)
        headers = {
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        }
        response, _ = self.exchange(server, "POST", "/mcp", json.dumps(INITIALIZE), headers)
        headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
        response, _ = self.exchange(server, "POST", "/mcp", json.dumps(INITIALIZED), headers)
        self.assertEqual(response.status, 202)

        # rmcp keeps the tool running, and with it the request's parts, after its caller has gone.
        with closing(http.client.HTTPConnection(server.address, timeout=PATIENCE)) as connection:
            connection.request("POST", "/mcp", json.dumps(CALL), headers)
            with connection.getresponse() as response:
                self.assertIn(b"notifications/progress", response.read(200))
        self.assertLess(self.seconds_to_exit(server), 4, server.output())

    def assert_reconnect_loop_does_not_spin(self, server, endless_path):
        holder = http.client.HTTPConnection(server.address, timeout=PATIENCE)
        self.enterContext(closing(holder)).request("GET", endless_path)
        self.enterContext(holder.getresponse())
        with Hosts() as hosts:
            client = hosts.prepare("python/websockets_loop", server.address)
            server.signal()
            client.go_on()
            self.assertEqual(server.wait(), 0, server.output())
            self.assertTrue(client.wait(lambda: client.notes), client.end)
        # The loop notes each connection that was closed on it, and backs off after other failures.
        print(f"\n    connections in a drain of 3 s: {len(client.notes)}", file=sys.stderr)
        self.assertLessEqual(len(client.notes), 9)
        self.assertEqual(client.notes[0], "1012")

    def test_websockets_loop_does_not_spin_against_a_plain_handler(self):
        server = self.start(answer="endless", grace_ms=3000)
        self.assert_reconnect_loop_does_not_spin(server, "/endless")

    def test_websockets_loop_does_not_spin_against_the_sse_example(self):
        server = self.enterContext(Server("sse", self.enterContext(Port()), grace=2, spread=1))
        self.assert_reconnect_loop_does_not_spin(server, "/events")
