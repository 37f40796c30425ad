"""Connect, grpc-web and gRPC calls that are compressed, or whose messages are JSON."""

import http.client
import signal
import sys
import time
import unittest
from contextlib import closing
from itertools import product

from parallel import measure
from processes import PATIENCE, STOCK_SERVER, Port, Server, wait_for

# connectrpc serves all three protocols under /connect, and tonic-web serves at the root.
PYTHON = {
    "Connect": ("python/connectrpc", {"protocol": "CONNECT"}),
    "grpc-web": ("python/connectrpc", {"protocol": "GRPC_WEB"}),
    "gRPC": ("python/connectrpc", {"protocol": "GRPC"}),
    "tonic-web": ("python/connectrpc", {"protocol": "GRPC_WEB", "path": ""}),
}
CONNECT_WEB = {
    "connect-web, Connect": ("node/connect_binary", {}),
    "connect-web, tonic-web": ("node/grpc_web", {}),
}
JSON = {
    **{
        f"{protocol} in JSON": ("python/connectrpc", {"protocol": protocol, "codec": "json"})
        for protocol in ["CONNECT", "GRPC_WEB", "GRPC"]
    },
    "connect-web, Connect in JSON": ("node/connect_json", {}),
    "connect-web, grpc-web in JSON": ("node/grpc_web_json", {}),
}
CLIENTS = PYTHON | CONNECT_WEB | JSON

# tower-http leaves gRPC alone, and compresses the other two.
WITH_COMPRESSED_BODIES = [name for name in PYTHON | CONNECT_WEB if name != "gRPC"]

# A stream that is not taken for one holds the stop until the deadline.
PROMPT = 4

WAYS = ["killed", "ours"]


def prepare(hosts, port, name):
    client, options = CLIENTS[name]
    return hosts.prepare(client, port.address, **options)


def stopped(hosts, port, name, compress, way):
    """Returns the client, and the seconds from the signal until it and the server had ended."""
    setting = "inner-layer" if way == "inner layer" else None
    flags = {"framework": "axum", "answer": "endless", "compress": compress, "setting": setting}
    with port.listen() as listener, Server(STOCK_SERVER, listener, **flags) as server:
        client = prepare(hosts, port, name)
        client.go_on()
        client.wait_for_items(3)
        signalled = time.monotonic()
        server.stop(way)
        client.wait_for_end()
        return client, time.monotonic() - signalled


def first_bytes(compress, path, content_type):
    """Returns the encodings that a response's headers name, and the first byte of its body."""
    headers = {
        "Content-Type": content_type,
        "Accept-Encoding": "gzip",
        "Connect-Accept-Encoding": "gzip",
        "Grpc-Accept-Encoding": "gzip",
    }
    with (
        Port() as port,
        port.listen() as listener,
        Server(STOCK_SERVER, listener, framework="axum", compress=compress),
        closing(http.client.HTTPConnection(port.address, timeout=PATIENCE)) as connection,
    ):
        connection.request("POST", f"{path}/ticker.Ticker/Ticks", bytes(5), headers)
        with connection.getresponse() as response:
            names = ["content-encoding", "connect-content-encoding", "grpc-encoding"]
            return [name for name in names if response.getheader(name) == "gzip"], response.read(1)


class CompressionTest(unittest.TestCase):
    def assert_unavailable_promptly(self, results):
        for case, (client, seconds) in results.items():
            with self.subTest(case):
                self.assertEqual(client.notes, ["UNAVAILABLE"], client.end)
                # Some clients also say UNAVAILABLE when a connection fails.
                self.assertIn("shutdown in progress", client.end[1])
                self.assertLess(seconds, PROMPT)

    def test_servers_compress_as_the_other_tests_assume(self):
        compressed_flag, gzip_magic = b"\x01", b"\x1f"
        for path, content_type, header in [
            ("/connect", "application/connect+proto", "connect-content-encoding"),
            ("/connect", "application/grpc-web+proto", "grpc-encoding"),
            ("", "application/grpc-web+proto", "grpc-encoding"),
        ]:
            with self.subTest(path=path, content_type=content_type):
                marks = first_bytes("messages", path, content_type)
                self.assertEqual(marks, ([header], compressed_flag))
                headers, first = first_bytes("bodies", path, content_type)
                self.assertIn("content-encoding", headers)
                self.assertEqual(first, gzip_magic)

    def test_stream_of_compressed_messages_gets_unavailable(self):
        cases = list(product(PYTHON, ["messages"], ["ours"]))
        self.assert_unavailable_promptly(measure(stopped, cases))

    def test_compressed_body_gets_unavailable_from_a_layer_inside_the_compression(self):
        cases = list(product(WITH_COMPRESSED_BODIES, ["bodies"], ["inner layer"]))
        self.assert_unavailable_promptly(measure(stopped, cases))

    def test_compressed_body_is_otherwise_broken_as_by_a_kill(self):
        results = measure(stopped, list(product(WITH_COMPRESSED_BODIES, ["bodies"], WAYS)))
        for name in WITH_COMPRESSED_BODIES:
            with self.subTest(name):
                (killed, _), (ours, seconds) = (results[name, "bodies", way] for way in WAYS)
                print(f"\n    {name}: {ours.notes} in {seconds:.2f} s", end="", file=sys.stderr)
                self.assertEqual(ours.end[0], "raised")
                self.assertEqual(ours.notes, killed.notes, (ours.end, killed.end))
                self.assertLess(seconds, PROMPT)


class RefusalTest(unittest.TestCase):
    def refused(self, hosts, port, name):
        """The server is drained, so its port is open and it refuses a stream with no message."""
        flags = {"framework": "axum", "answer": "late"}
        with port.listen() as listener, Server(STOCK_SERVER, listener, **flags) as server:
            client = prepare(hosts, port, name)
            server.signal(signal.SIGUSR1)
            wait_for("the drain", lambda: "draining\n" in server.output())
            client.go_on()
            client.wait_for_end()
        return client

    def test_refusal_of_a_call_in_json_shows_as_unavailable(self):
        for case, client in measure(self.refused, [(name,) for name in JSON]).items():
            with self.subTest(case):
                self.assertEqual((client.items, client.notes), ([], ["UNAVAILABLE"]), client.end)
                self.assertIn("shutdown in progress", client.end[1])
