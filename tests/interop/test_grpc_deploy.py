"""Two gRPC backends and no proxy, replaced in turn while clients balance between them."""

import sys
import time
import unittest

from hosts import Hosts
from processes import STOCK_SERVER, Port, Server

CLIENTS = [
    "python/grpcio_pick_first",
    "python/grpcio_round_robin",
    "node/grpc_js_pick_first",
    "node/grpc_js_round_robin",
]


def values(client, kind):
    return [value for each, value in client.items if each == kind]


class GrpcDeployTest(unittest.TestCase):
    def start(self, port):
        with port.listen() as listener:
            flags = {"framework": "tonic", "answer": "endless", "grace_ms": 3000}
            return self.enterContext(Server(STOCK_SERVER, listener, **flags))

    def wait_until_in_use(self, clients, server):
        """A client that still backs off from one backend has nowhere to go if the other stops."""
        for name, client in clients.items():
            if name.endswith("round_robin"):
                reply = ["reply", str(server.pid)]
                self.assertTrue(client.wait(lambda: reply in client.items), (name, client.end))

    def wait_until_streaming(self, clients):
        for name, client in clients.items():
            had = len(values(client, "tick"))
            self.assertTrue(client.wait(lambda: len(values(client, "tick")) > had + 5), name)

    def test_no_unary_call_fails_and_streams_resume(self):
        ports = [self.enterContext(Port()) for _ in "ab"]
        servers = [self.start(port) for port in ports]
        hosts = self.enterContext(Hosts())
        addresses = ",".join(port.address for port in ports)
        clients = {name: hosts.prepare(name, addresses) for name in CLIENTS}
        for client in clients.values():
            client.go_on()
        for server in servers:
            self.wait_until_in_use(clients, server)

        for port, old in zip(ports, servers):
            self.wait_until_streaming(clients)
            signalled = time.monotonic()
            old.signal()
            self.assertEqual(old.wait(), 0, old.output())
            self.assertGreater(time.monotonic() - signalled, 2.9, "no stream held the drain open")
            self.wait_until_in_use(clients, self.start(port))
        self.wait_until_streaming(clients)

        for name, client in clients.items():
            with self.subTest(name):
                client.go_on()
                self.assertEqual(client.wait_for_end(), ("returned", ""))
                replies, failures, ticks = (values(client, k) for k in ("reply", "failure", "tick"))
                counts = f"{len(replies)} replies, {len(failures)} failed"
                print(f"\n    {name}: {counts}", file=sys.stderr)
                self.assertEqual(failures, [])
                self.assertGreater(len(replies), 100)
                self.assertIn("UNAVAILABLE", client.notes)
                self.assertEqual(ticks, list(range(1, len(ticks) + 1)))
