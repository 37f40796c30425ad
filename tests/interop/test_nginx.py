"""What nginx does with its default settings, and so why nginx.conf changes some."""

import http.client
import socket
import tempfile
import unittest
from contextlib import closing

from deploy.nginx import SETTINGS, Nginx
from hosts import Hosts
from processes import PATIENCE, STOCK_SERVER, Port, Server, wait_for

SDKS = ["python/openai", "node/openai", "python/anthropic", "node/anthropic"]


class NginxTest(unittest.TestCase):
    def request(self, proxy, method, path):
        connection = http.client.HTTPConnection(proxy.address, timeout=PATIENCE)
        self.enterContext(closing(connection)).request(method, path)
        return self.enterContext(connection.getresponse())

    def cut_stream(self, without):
        """Returns what a client had read of a POST's event stream when it got an error."""
        with self.enterContext(Port()).listen() as listener:
            flags = {"framework": "axum", "answer": "endless", "grace_ms": 500}
            server = self.enterContext(Server(STOCK_SERVER, listener, **flags))
        proxy = self.enterContext(Nginx(server, server, without=without))
        response = self.request(proxy, "POST", "/events")
        self.assertEqual(response.status, 200)

        server.signal()
        with self.assertRaises(http.client.IncompleteRead) as cut:
            response.read()
        self.assertEqual(server.wait(), 0, server.output())
        return cut.exception.partial.decode()

    def test_cut_stream_is_an_error_at_the_client_by_default(self):
        self.cut_stream(without=SETTINGS)

    def test_cut_stream_keeps_its_events_with_the_manuals_settings(self):
        received = self.cut_stream(without=[])
        self.assertRegex(received, r"\A(id: \d+\ndata: \d+\n\n)+:.*\nretry: \d+\n\Z")

    def sdks_reading_through_a_unix_socket(self, hosts):
        """nginx speaks HTTP/1.0 to the server, and a Unix socket has no reset to show a cut with."""
        folder = self.enterContext(tempfile.TemporaryDirectory())
        with socket.create_server(f"{folder}/socket", family=socket.AF_UNIX) as listener:
            flags = {"framework": "axum", "transport": "unix", "answer": "endless"}
            server = self.enterContext(Server(STOCK_SERVER, listener, **flags))
        proxy = self.enterContext(Nginx(server, server, without=["proxy_http_version 1.1;"]))
        clients = {name: hosts.prepare(name, proxy.address) for name in SDKS}
        for client in clients.values():
            client.go_on()
            client.wait_for_items(3)
        return server, clients

    def test_sdks_raise_at_a_cut_that_a_unix_socket_cannot_show(self):
        hosts = self.enterContext(Hosts())
        server, clients = self.sdks_reading_through_a_unix_socket(hosts)
        server.kill()
        for name in ("python/openai", "node/openai"):
            self.assertEqual(clients[name].wait_for_end(), ("returned", ""), "a kill shows after all")

        server, clients = self.sdks_reading_through_a_unix_socket(hosts)
        server.signal()
        for name, client in clients.items():
            how, message = client.wait_for_end()
            self.assertEqual(how, "raised", name)
            self.assertRegex(message, r"\AAPI(Status)?Error: .*shutdown in progress", name)
        self.assertEqual(server.wait(), 0, server.output())

    def statuses_while_the_second_instance_is_down(self, without):
        ports = [self.enterContext(Port()) for _ in "ab"]
        a, b = [self.enterContext(Server("sse", port)) for port in ports]
        proxy = self.enterContext(Nginx(a, b, without=without))
        for server, port in zip((a, b), ports):
            server.signal()
            self.assertEqual(server.wait(), 0, server.output())
            wait_for("the port to close", port.refuses)
            statuses = {self.request(proxy, "POST", "/echo").status for _ in range(4)}
            server.start()
        return statuses

    def test_restarted_instance_is_shunned_unless_max_fails_is_zero(self):
        self.assertEqual(self.statuses_while_the_second_instance_is_down(["max_fails=0"]), {502})
        self.assertEqual(self.statuses_while_the_second_instance_is_down([]), {200})
