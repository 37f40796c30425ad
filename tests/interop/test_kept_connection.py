"""A kept connection brings a streaming POST just after the signal, with nothing else open."""

import sys
import time
import unittest

from hosts import Hosts
from processes import STOCK_SERVER, Port, Server

SDKS = ["python/openai_kept_connection", "node/openai_kept_connection"]
WHOLE = ["1", "2", "3", "4", "last"]


def chats(server):
    return server.output().count("answering a chat\n")


class KeptConnectionTest(unittest.TestCase):
    def attempt(self, hosts, name, shutdown):
        """Checks the answer, and returns which server gave it."""
        flags = {"framework": "axum", "shutdown": shutdown, "grace_ms": 10_000}
        with (
            Port() as port,
            port.listen() as listener,
            Server(STOCK_SERVER, listener, **flags) as old,
        ):
            client = hosts.prepare(name, port.address)
            before = chats(old)
            with Server(STOCK_SERVER, listener, **flags) as successor:
                client.go_on()
                self.assertTrue(client.wait(lambda: client.notes), client.end)
                old.signal()
                time.sleep(0.05)
                client.go_on()
                self.assertEqual(client.wait_for_end(), ("returned", ""))
                self.assertEqual(client.items, WHOLE)
                self.assertEqual(old.wait(5), 0, old.output())
                runs = ["old"] * (chats(old) - before) + ["successor"] * chats(successor)
        self.assertEqual(len(runs), 1, runs)
        return runs[0]

    def test_answer_is_whole_and_its_handler_runs_once(self):
        with Hosts() as hosts:
            for name in SDKS:
                with self.subTest(name):
                    plain = self.attempt(hosts, name, "framework")
                    ours = [self.attempt(hosts, name, "ours") for _ in range(5)]
                    print(f"\n    {name}: axum {plain}, ours {ours}", end="", file=sys.stderr)
                    # On a busy machine some requests come too late for the old server, and so
                    # prove nothing about it.
                    self.assertIn("old", ours)
