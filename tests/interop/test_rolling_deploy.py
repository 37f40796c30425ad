"""A rolling deploy behind HAProxy, with the crate and without. Both print their figures."""

import signal
import sys
import unittest

from deploy import CLIENTS, POLICY, rolling_deploy


class RollingDeployTest(unittest.TestCase):
    def test_with_the_crate_nothing_is_lost_and_reconnects_are_spread(self):
        figures = rolling_deploy("sse", POLICY, signal.SIGTERM)
        print(figures, file=sys.stderr)

        self.assertEqual(figures.never_moved, 0)
        self.assertEqual(figures.gave_up, 0)
        self.assertEqual((figures.lost, figures.repeated), (0, 0))
        self.assertEqual(figures.untold, 0)
        self.assertGreater(figures.requests, 200)
        self.assertEqual(figures.failures, [])
        # Otherwise HAProxy's retries could hide a listener that closed too soon.
        self.assertEqual(figures.proxy_retries, 0)
        for wave in figures.waves:
            self.assertEqual(wave.status, 0)
            self.assertGreater(wave.clients, CLIENTS * 0.4)
            self.assertLessEqual(wave.busiest, 2 * wave.even_share)
            # The retry hints alone would meet that limit, so the spread has a check of its own.
            self.assertGreater(wave.seconds_closing, POLICY["spread"] / 2)

    def test_without_the_crate_instances_are_killed_and_clients_stampede(self):
        # The baseline, which also shows that the measures above can fail.
        figures = rolling_deploy("baseline", {}, signal.SIGINT)
        print(figures, file=sys.stderr)

        self.assertGreaterEqual(figures.untold, CLIENTS)
        for wave in figures.waves:
            self.assertEqual(wave.status, -signal.SIGKILL)
            self.assertGreater(wave.busiest, 2 * wave.even_share)
            self.assertLess(wave.seconds_closing, POLICY["spread"] / 2)
