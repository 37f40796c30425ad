"""Client libraries that keep their connections, through a stop. The tests print their figures."""

import sys
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from deploy.back_to_back import CLIENTS, EAGER_CLIENTS, failures
from hosts import Hosts
from parallel import measure
from processes import STOCK_SERVER, Port, Server
from table.cases import endless_stream, old_server, stop
from table.rows import Row

SDKS = ["python/openai_kept_connection", "node/openai_kept_connection"]
WHOLE = ["1", "2", "3", "4", "last"]


def chats(server):
    return server.output().count("answering a chat\n")


class PostJustAfterTheSignalTest(unittest.TestCase):
    """A kept connection brings a streaming POST, with nothing else open."""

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


class BackToBackTest(unittest.TestCase):
    def assert_each_client_moves(self, clients, stops, every_ms, subscriber):
        failed = []
        for name, command in clients.items():
            failed += [(name, it) for it in failures(command, stops, every_ms, subscriber)]
        print(f"\n    {len(failed)} failed in {stops * len(clients)} stops", file=sys.stderr)
        # A busy machine may stall a client until its connection is closed as idle, just as it sends
        # on it. That can cost a request on each of the two connections that fetch uses by turns.
        self.assertLessEqual(len(failed), 2, failed)
        for name, failure in failed:
            self.assertRegex(failure, "disconnected|closed|reset|ECONNRESET|EOF", name)

    def test_answers_that_are_ready_at_once(self):
        self.assert_each_client_moves(CLIENTS, stops=15, every_ms=0, subscriber=False)

    def test_answers_that_take_a_moment_beside_a_subscriber(self):
        clients = {**CLIENTS, **EAGER_CLIENTS}
        self.assert_each_client_moves(clients, stops=2, every_ms=20, subscriber=True)

    def test_answers_whose_handler_thinks_first(self):
        # undici uses two connections by turns. Under any server, it may send on the idle one just
        # as that is closed.
        cases = {name: (command, 0) for name, command in EAGER_CLIENTS.items()}
        cases["undici.request"] = (CLIENTS["undici.request"], 2)
        stops, runs = 5, {}
        with ThreadPoolExecutor(2 * len(cases)) as threads:
            for name, (command, _) in cases.items():
                trial = partial(failures, command, stops, 0, subscriber=False, think_ms=200)
                runs[name] = threads.submit(trial), threads.submit(trial, plain=True)
        for name, (_, most_failures) in cases.items():
            with self.subTest(name):
                ours, plain = (run.result() for run in runs[name])
                figures = f"{len(ours)} failed in {stops} stops; with plain axum, {len(plain)}"
                print(f"\n    {name}: {figures}", file=sys.stderr)
                self.assertLessEqual(len(ours), most_failures, ours)


class StreamBegunDuringTheStopTest(unittest.TestCase):
    """Its head tells the client not to keep the connection, which must not hide the break."""

    NAMES = [
        "python/aiohttp",
        "python/apache_4",
        "python/apache_5",
        "python/undici",
        "node/fetch_post",
        "python/httpx_sse_post",
        "python/go",
    ]

    @staticmethod
    def read_until_cut(hosts, port, name):
        row = Row(name, name)
        with (
            port.listen() as listener,
            old_server(row, "ours", listener, answer="endless", grace_ms=4000) as server,
        ):
            client = hosts.prepare(name, port.address)
            with endless_stream(row, port):
                stop(server, "ours")
                client.go_on()
                client.wait_for_items(3)
                server.wait_for_success()
            return client.wait_for_end(10) or ("hangs", "")

    def test_the_cut_is_an_error(self):
        ends = measure(self.read_until_cut, [(name,) for name in self.NAMES])
        for (name,), (how, message) in ends.items():
            with self.subTest(name):
                self.assertEqual(how, "raised", message)
