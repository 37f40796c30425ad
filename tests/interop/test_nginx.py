"""What nginx does with its default settings, and so why nginx.conf changes some."""

import http.client
import unittest
from contextlib import closing

from deploy.nginx import SETTINGS, Nginx
from processes import PATIENCE, STOCK_SERVER, Port, Server, wait_for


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
