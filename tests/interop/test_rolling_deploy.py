"""Rolling deploys behind each proxy, and on one socket. Each prints its figures."""

import signal
import sys
import unittest

from deploy.caddy import Caddy
from deploy.figures import Figures, Replacement
from deploy.nginx import CurrentNginx, Nginx
from deploy.rolling import CLIENTS, POLICY, RESTARTS, SOCKETS, behind, behind_haproxy, on_one_socket
from deploy.traefik import Traefik
from deploy.traffic import Break, EventSource


def show(*figures):
    print(*figures, sep="\n", file=sys.stderr)


class RollingDeployTest(unittest.TestCase):
    def assert_nobody_noticed(self, figures, replacements):
        self.assertEqual([each.status for each in figures.replacements], [0] * replacements)
        self.assertEqual(figures.never_moved, 0)
        self.assertEqual(figures.gave_up, 0)
        self.assertEqual((figures.lost, figures.repeated), (0, 0))
        # A refused connection counts here too.
        self.assertEqual(figures.untold, 0)
        self.assertGreater(figures.requests, 200)
        self.assertEqual(figures.failures, [])
        self.assertEqual(figures.wrong_closes, 0)
        self.assertGreater(figures.answers, 100)
        self.assertEqual(figures.bad_answers, [])

    def assert_nothing_is_lost_behind(self, proxy, flags):
        figures = behind(proxy, flags)
        show(figures)
        self.assert_nobody_noticed(figures, replacements=2)

    def test_behind_haproxy_nothing_is_lost_and_reconnects_are_spread(self):
        figures, retries = behind_haproxy("sse", POLICY, signal.SIGTERM)
        waves = figures.waves(POLICY["spread"])
        show(figures, *waves, f"    connections that HAProxy retried: {retries}")

        self.assert_nobody_noticed(figures, replacements=2)
        # Otherwise HAProxy's retries could hide a listener that closed too soon.
        self.assertEqual(retries, 0)
        for wave in waves:
            self.assertGreater(wave.clients, CLIENTS * 0.4)
            self.assertLessEqual(wave.most_due, 2 * wave.even_share)
            # The retry hints alone would meet that limit, so the spread has a check of its own.
            self.assertGreater(wave.seconds_closing, POLICY["spread"] / 2)

    def test_without_the_crate_instances_are_killed_and_streams_break(self):
        figures, retries = behind_haproxy("baseline", {}, signal.SIGINT)
        waves = figures.waves(POLICY["spread"])
        show(figures, *waves, f"    connections that HAProxy retried: {retries}")

        self.assertEqual([each.status for each in figures.replacements], [-signal.SIGKILL] * 2)
        self.assertGreaterEqual(figures.untold, CLIENTS)
        self.assertGreaterEqual(figures.wrong_closes, SOCKETS)

    def test_a_stampede_is_beyond_the_limits(self):
        # With made-up times, because a busy machine slows real clients and so flattens their wave.
        sources = [EventSource("unused") for _ in range(500)]
        for number, source in enumerate(sources):
            source.breaks.append(Break(at := number / 2000, False, at + 3, at + 3))
        [wave] = Figures([Replacement(0, 0, 0)], sources, []).waves(POLICY["spread"])
        self.assertGreater(wave.most_due, 2 * wave.even_share)
        self.assertLess(wave.seconds_closing, POLICY["spread"] / 2)

    def test_behind_debians_nginx_nothing_is_lost(self):
        self.assert_nothing_is_lost_behind(Nginx, {**POLICY, "ready_delay": 0})

    def test_behind_a_current_nginx_nothing_is_lost(self):
        self.assert_nothing_is_lost_behind(CurrentNginx, {**POLICY, "ready_delay": 0})

    def test_behind_traefik_nothing_is_lost(self):
        self.assert_nothing_is_lost_behind(Traefik, POLICY)

    def test_behind_caddy_nothing_is_lost(self):
        self.assert_nothing_is_lost_behind(Caddy, POLICY)

    def test_on_one_socket_nothing_is_lost(self):
        figures = on_one_socket()
        show(figures)
        self.assert_nobody_noticed(figures, replacements=RESTARTS)
