"""`max_lifetime` behind a balancer that sees only connections."""

import subprocess
import sys
import tempfile
import time
import unittest
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from deploy.pools import PoolingHAProxy
from deploy.rolling import two_instances
from processes import POOL_SERVER, wait_for

SUBSCRIBERS = 40
LIFETIME = 1
SCRIPT = Path(__file__).with_name("deploy") / "subscribers.mjs"


class TcpHAProxy(PoolingHAProxy):
    configuration = "haproxy-tcp.cfg"


class RebalancingTest(unittest.TestCase):
    def restart_one_of_two(self, stack, version, **flags):
        """Returns a function that counts the subscribers of the other server, and of that one."""
        a, b = two_instances(stack, POOL_SERVER, {"grace_ms": 0, **flags}).values()
        proxy = stack.enter_context(TcpHAProxy(a, b))
        log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log")
        url = f"http://{proxy.address}/events?every_ms=500"
        with log.open("wb") as output:
            command = ["node", SCRIPT, version, url, str(SUBSCRIBERS)]
            clients = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        stack.callback(stack.enter_context(clients).kill)

        def load():
            latest = dict(line.split() for line in log.read_text().split("\n")[:-1])
            counts = Counter(map(int, latest.values()))
            return counts[a.pid], counts[b.pid]

        wait_for("both servers to be used", lambda: sum(load()) == SUBSCRIBERS and all(load()))
        b.signal()
        self.assertEqual(b.wait(), 0, b.output())
        wait_for("everyone to move", lambda: load() == (SUBSCRIBERS, 0))
        b.start()
        return load

    def test_load_evens_out_after_a_restart(self):
        for version in ("1.1", "2"):
            with self.subTest(version), ExitStack() as stack:
                load = self.restart_one_of_two(stack, version, max_lifetime_ms=LIFETIME * 1000)
                began = time.monotonic()

                def if_even(load=load):
                    return min(counts := load()) >= SUBSCRIBERS * 0.45 and counts

                counts = wait_for("the load to even out", if_even)
                seconds = time.monotonic() - began
                print(f"\n    HTTP/{version}: {counts} after {seconds:.1f} s", file=sys.stderr)
                # One lifetime is enough. The rest is for a busy machine.
                self.assertLess(seconds, 5 * LIFETIME)

    def test_without_a_lifetime_the_restarted_server_stays_empty(self):
        for version in ("1.1", "2"):
            with self.subTest(version), ExitStack() as stack:
                load = self.restart_one_of_two(stack, version)
                time.sleep(2 * LIFETIME)
                self.assertEqual(load(), (SUBSCRIBERS, 0))
