"""`client::resume` behind nginx, whose grpc_pass sends a web page while it has no backend."""

import os
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from deploy.nginx import CurrentNginx, Nginx
from processes import Port, Server, wait_for

SUBSCRIBER = Path(os.environ["PROGRAMS"], "examples/grpc-subscriber")


class ResumeBehindNginxTest(unittest.TestCase):
    def follow_through_a_stop_and_a_kill(self, nginx):
        class GrpcPass(nginx):
            configuration = "nginx-grpc.conf"

        server = self.enterContext(Server("grpc", self.enterContext(Port()), grace=0))
        proxy = self.enterContext(GrpcPass(server, server))
        output = self.enterContext(tempfile.NamedTemporaryFile())
        command = [SUBSCRIBER, f"--server=http://{proxy.address}"]
        subscriber = self.enterContext(subprocess.Popen(command, stdout=output, stderr=output))
        self.addCleanup(subscriber.kill)

        def lines():
            text = Path(output.name).read_text()
            self.assertIsNone(subscriber.poll(), text)
            # The last piece is empty, or a line that is still being written.
            return text.split("\n")[:-1]

        def refusals():
            return proxy.log.read_text().count("connect() failed")

        def wait_for_three_more(what, count):
            had = count()
            wait_for(what, lambda: lines() and count() >= had + 3)

        for stop in (signal.SIGTERM, signal.SIGKILL):
            wait_for_three_more("ticks", lambda: len(lines()))
            server.signal(stop)
            server.wait()
            wait_for_three_more("attempts with the backend down", refusals)
            server.start()
        wait_for_three_more("ticks", lambda: len(lines()))

        ticks = lines()
        self.assertEqual(ticks, [f"tick {number + 1}" for number in range(len(ticks))])

    def test_debians_nginx(self):
        self.follow_through_a_stop_and_a_kill(Nginx)

    def test_current_nginx(self):
        self.follow_through_a_stop_and_a_kill(CurrentNginx)
