"""The restart example, its unit files, and systemd's own tools."""

import http.client
import os
import select
import subprocess
import tempfile
import time
import unittest
from contextlib import closing
from pathlib import Path

from deploy.systemd import Supervisor
from processes import PATIENCE, Port, wait_for

UNITS = Path(__file__).parents[2] / "examples/restart"
PROGRAM = Path(os.environ["PROGRAMS"], "examples/restart")


class RestartExampleTest(unittest.TestCase):
    def send(self, address, path):
        connection = http.client.HTTPConnection(address, timeout=PATIENCE)
        self.enterContext(closing(connection)).request("GET", path)
        return connection

    def test_systemd_accepts_the_unit_files(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name in ("feed.socket", "feed@.service"):
            # systemd checks that the program exists, and it is not installed here.
            unit = (UNITS / name).read_text().replace("/usr/local/bin/feed", str(PROGRAM))
            (folder / name).write_text(unit)
        # Without that option, a misspelt setting is a warning and the status is 0.
        command = ["systemd-analyze", "verify", "--recursive-errors=no"]
        units = [folder / "feed.socket", folder / "feed@green.service"]
        result = subprocess.run([*command, *units], capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertNotIn("feed", result.stderr)

    def test_takes_a_socket_from_systemds_own_launcher(self):
        port = self.enterContext(Port())
        command = ["systemd-socket-activate", "--listen", port.address, PROGRAM]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = self.enterContext(subprocess.Popen(command, **quiet))
        self.addCleanup(process.kill)
        wait_for("the socket", lambda: not port.refuses())

        reply = self.send(port.address, "/").getresponse().read()
        self.assertEqual(reply, b"process %d\n" % process.pid)
        process.terminate()
        self.assertEqual(process.wait(PATIENCE), 0)

    def test_draining_process_leaves_new_clients_to_its_successor(self):
        supervisor = self.enterContext(Supervisor())
        old = supervisor.start(grace=18, flush=1)
        subscriber = self.send(supervisor.address, "/events")
        self.enterContext(subscriber.getresponse())
        old.signal()
        self.assertEqual(supervisor.next_message(old), "STOPPING=1")

        def unanswered_request():
            connection = self.send(supervisor.address, "/")
            return None if select.select([connection.sock], [], [], 1)[0] else connection

        waiting = wait_for("the old process to stop accepting", unanswered_request)
        new = supervisor.start()
        self.assertEqual(waiting.getresponse().read(), b"process %d\n" % new.pid)
        self.assertTrue(old.is_running(), "it should be draining, and not simply gone")
        subscriber.close()
        self.assertEqual(old.wait(), 0, old.output())

    def test_client_that_connected_just_before_the_stop_may_be_slow_to_ask(self):
        supervisor = self.enterContext(Supervisor())
        old = supervisor.start(grace=18, flush=1)
        self.enterContext(self.send(supervisor.address, "/events").getresponse())
        slow = http.client.HTTPConnection(supervisor.address, timeout=PATIENCE)
        self.enterContext(closing(slow)).connect()
        old.signal()
        # This is more than an idle connection gets, and half of what a new one does.
        time.sleep(0.5)
        slow.request("GET", "/")
        self.assertEqual(slow.getresponse().read(), b"process %d\n" % old.pid)

    def test_says_what_is_missing_when_started_by_hand(self):
        result = subprocess.run([PROGRAM], capture_output=True, text=True, timeout=PATIENCE)
        self.assertEqual(result.returncode, 1)
        self.assertIn("no socket was passed in", result.stderr)
