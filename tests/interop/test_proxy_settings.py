"""The settings that docs/proxies.md shows are those that the deploys run, and they are needed."""

import http.client
import re
import select
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from deploy import caddy, traefik
from deploy.answers import CUT, WHOLE, ask_steadily
from deploy.nginx import MOST_RESETS, CurrentNginx, Nginx
from deploy.rolling import two_instances, wait_until_in_use
from processes import PATIENCE, Port

HERE = Path(__file__).parent

# By the language of the page's code block.
CONFIGURATIONS = {
    "caddyfile": "Caddyfile",
    "haproxy": "haproxy.cfg",
    "nginx": "nginx.conf",
    "yaml": "traefik.yml",
}

UPGRADE = [
    "proxy_set_header Upgrade $http_upgrade;",
    "proxy_set_header Connection $connection_upgrade;",
]


class NotesItsClients(BaseHTTPRequestHandler):
    """Answers every POST with 204, and keeps a connection for as long as its client allows."""

    protocol_version = "HTTP/1.1"

    def handle(self):
        self.server.clients.append(self.client_address)
        super().handle()

    def do_POST(self):
        self.send_response_only(204)
        # hyper says this too. Unless it is told, nginx keeps even a connection that it asked to
        # have closed, and may send the next POST on it.
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()


class ManualTest(unittest.TestCase):
    def test_each_configuration_on_the_page_is_part_of_one_that_is_run(self):
        page = (HERE.parents[1] / "docs/proxies.md").read_text()
        blocks = re.findall(r"^```(\S*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
        shown = [(language, text) for language, text in blocks if language != "sh"]
        self.assertCountEqual([language for language, _ in shown], CONFIGURATIONS)
        for language, text in shown:
            self.assertIn(text, (HERE / "deploy" / CONFIGURATIONS[language]).read_text())


class SettingsTest(unittest.TestCase):
    def start(self, kind, without=(), **flags):
        """Returns a proxy, and the first of the two servers behind it."""
        a, b = two_instances(self.enterContext(ExitStack()), "sse", flags).values()
        proxy = self.enterContext(kind(a, b, without=without))
        wait_until_in_use(proxy, a)
        return proxy, a

    def post(self, proxy, path="/echo"):
        with closing(http.client.HTTPConnection(proxy.address, timeout=PATIENCE)) as connection:
            connection.request("POST", path)
            return connection.getresponse().status

    def test_without_a_health_check_a_closed_port_is_a_bad_gateway(self):
        for kind, check in (
            (caddy.Caddy, caddy.HEALTH_CHECK),
            (traefik.Traefik, traefik.HEALTH_CHECK),
        ):
            with self.subTest(kind.__name__):
                proxy, server = self.start(kind, without=check, ready_delay=2)
                server.signal()
                self.assertEqual(server.wait(), 0, server.output())
                # Caddy picks a server at random.
                self.assertEqual({self.post(proxy) for _ in range(40)}, {200, 502})

    def test_nginx_passes_no_websocket_without_the_upgrade_headers(self):
        for kind in (Nginx, CurrentNginx):
            with self.subTest(kind.__name__):
                proxy, _ = self.start(kind, without=UPGRADE)
                with self.assertRaises(InvalidStatus) as refusal:
                    connect(f"ws://{proxy.address}/ws", proxy=None).close()
                self.assertEqual(refusal.exception.response.status_code, 400)

    def connections_for_six_posts(self, without):
        with ThreadingHTTPServer(("127.0.0.1", 0), NotesItsClients) as server:
            server.address, server.clients = f"127.0.0.1:{server.server_port}", []
            threading.Thread(target=server.serve_forever).start()
            try:
                with CurrentNginx(server, server, without=without) as proxy:
                    self.assertEqual([self.post(proxy) for _ in range(6)], [204] * 6)
            finally:
                server.shutdown()
        return len(server.clients)

    def test_current_nginx_keeps_its_connections_unless_the_map_says_close(self):
        self.assertLess(self.connections_for_six_posts(without=UPGRADE), 6)
        self.assertEqual(self.connections_for_six_posts(without=[]), 6)

    def test_nginx_does_not_send_a_post_again_that_a_closing_port_reset(self):
        for kind in (Nginx, CurrentNginx):
            with self.subTest(kind.__name__), ExitStack() as stack:
                port = stack.enter_context(Port())
                proxy = stack.enter_context(kind(port, port))
                threads = stack.enter_context(ThreadPoolExecutor(1))
                with port.listen() as listener:
                    # The server reads this POST and hangs up, which must not count as a reset.
                    status = threads.submit(self.post, proxy)
                    with listener.accept()[0] as connection:
                        connection.recv(4096)
                    self.assertEqual(status.result(), 502)

                    # This one is never accepted, so the system resets it when the port closes.
                    status = threads.submit(self.post, proxy)
                    select.select([listener], [], [], PATIENCE)
                    # nginx rejects these bad paths itself. It has one thread, so by the time that
                    # it has answered them, it has sent the POST above.
                    for _ in range(3):
                        self.assertEqual(self.post(proxy, "no-slash"), 400)
                self.assertEqual(status.result(), 502)
                # The closed port refuses this one, which puts the time of the close in the log.
                self.assertEqual(self.post(proxy), 502)
                self.assertEqual(proxy.posts_reset_as_a_port_closed(), 1, proxy.log.read_text())

    def long_answers_behind_nginx(self, **flags):
        """Answers take three quarters of the grace period, and no spread gives them longer."""
        proxy, server = self.start(CurrentNginx, grace=3, **flags)
        done = threading.Event()
        with ThreadPoolExecutor(80) as threads:
            try:
                how = (ask_steadily, proxy.address, 2.25, False, done)
                askers = [threads.submit(*how) for _ in range(80)]
                # By then every client has begun.
                time.sleep(2.5)
                server.signal()
                self.assertEqual(server.wait(), 0, server.output())
            finally:
                done.set()
        outcomes = [outcome for asker in askers for outcome in asker.result()]
        bad_gateways = [outcome for outcome in outcomes if outcome.startswith("(502")]
        resets = proxy.posts_reset_as_a_port_closed()
        self.assertEqual(len(bad_gateways), resets, proxy.complaints())
        self.assertLessEqual(resets, MOST_RESETS, proxy.complaints())
        return set(outcomes) - set(bad_gateways)

    def test_answers_longer_than_half_the_grace_period_need_the_port_closed_at_once(self):
        self.assertEqual(self.long_answers_behind_nginx(), {WHOLE, CUT})
        self.assertEqual(self.long_answers_behind_nginx(accept_only_while_running=True), {WHOLE})
