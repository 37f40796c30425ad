"""The MCP SDK's client against rmcp, whose standing GET shares its path with its POSTs."""

import signal
import sys
import time
import unittest
from pathlib import Path

from parallel import measure
from processes import STOCK_SERVER, Server, wait_for

PAGE = Path(__file__).parents[2] / "docs/clients.md"

GRACE = 8
# The SDK reconnects twice, and each time waits 5 s at most.
TIMEOUT = 13


class McpTest(unittest.TestCase):
    def stopped_during_a_call(self, hosts, port, setting):
        """The call has a second left. Its client keeps the session open after it."""
        flags = {"answer": "cued", "grace_ms": GRACE * 1000, "setting": setting}
        with (
            port.listen() as listener,
            Server(STOCK_SERVER, listener, framework="axum", **flags) as server,
        ):
            client = hosts.prepare("node/mcp_staying", port.address)
            client.go_on()
            client.wait_for_items(3)
            signalled = time.monotonic()
            server.signal()
            wait_for("the drain", lambda: "draining\n" in server.output())
            server.signal(signal.SIGHUP)
            status, seconds = server.wait(), time.monotonic() - signalled
            client.go_on()
            client.wait_for_end()
        return client, status, seconds

    def test_stop_waits_for_a_call_but_not_for_a_standing_get_in_an_endless_scope(self):
        results = measure(self.stopped_during_a_call, [("endless-mcp-get",), (None,)])
        for case, (client, status, seconds) in results.items():
            print(f"\n    {case[0]}: exit after {seconds:.2f} s", end="", file=sys.stderr)
            with self.subTest(case):
                self.assertEqual(status, 0)
                whole = [*map(str, range(1, len(client.items))), "last"]
                self.assertEqual(client.items, whole, client.end)
        self.assertLess(results["endless-mcp-get",][2], GRACE / 2)
        self.assertGreaterEqual(results[None,][2], GRACE)

    def cut_call(self, hosts, port, way):
        """Returns the client's notes. A successor takes over the socket, but not the session."""
        with port.listen() as listener:
            with Server(STOCK_SERVER, listener, framework="axum", answer="endless") as old:
                client = hosts.prepare("node/mcp_timed", port.address, timeout_ms=TIMEOUT * 1000)
                client.go_on()
                client.wait_for_items(3)
                old.signal(signal.SIGKILL if way == "killed" else signal.SIGTERM)
                old.wait()
            with Server(STOCK_SERVER, listener, framework="axum"):
                client.wait_for_end()
        return client.notes

    def test_call_that_is_cut_rejects_only_at_its_timeout(self):
        for case, notes in measure(self.cut_call, [("killed",), ("ours",)]).items():
            with self.subTest(case):
                first = {where: rest for where, *rest in reversed(notes)}
                (default, _), (heard_after, _) = first["default"], first["onerror"]
                seconds, message = first["callTool"]
                times = f"onerror after {heard_after:.2f} s, rejected after {seconds:.2f} s"
                print(f"\n    {case[0]}: {times}", end="", file=sys.stderr)
                self.assertLess(heard_after, 4)
                self.assertEqual(message, "MCP error -32001: Request timed out")
                # A timer of Node's may fire a moment early by this clock.
                self.assertGreater(seconds, TIMEOUT - 1)
                self.assertIn(f"{default} s by default", PAGE.read_text())
