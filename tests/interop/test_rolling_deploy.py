"""Rolling deploys behind each proxy, and on one socket. Each prints its figures."""

import signal
import sys
import unittest
from contextlib import ExitStack

from deploy.caddy import Caddy
from deploy.figures import Figures, Replacement
from deploy.nginx import MOST_RESETS, CurrentNginx, Nginx
from deploy.rolling import CLIENTS, POLICY, SOCKETS, behind, behind_haproxy, on_one_socket
from deploy.systemd import Supervisor
from deploy.traefik import Traefik
from deploy.traffic import Break, EventSource


def show(*figures):
    print(*figures, sep="\n", file=sys.stderr)


class RollingDeployTest(unittest.TestCase):
    def assert_nobody_noticed(self, figures, replacements, log=None, bad_gateways=0):
        self.assertEqual([each.status for each in figures.replacements], [0] * replacements)
        self.assertEqual(figures.never_moved, 0)
        self.assertEqual(figures.gave_up, 0)
        self.assertEqual((figures.lost, figures.repeated), (0, 0))
        # A refused connection counts here too.
        self.assertEqual(figures.untold, 0)
        self.assertGreater(figures.requests, 200)
        self.assertEqual(figures.wrong_closes, 0)
        self.assertGreater(figures.answers, 100)
        failed = figures.failures + figures.bad_answers
        self.assertEqual([each[:4] for each in failed], ["(502"] * bad_gateways, (failed, log))

    def assert_nothing_is_lost_behind(self, kind):
        figures, proxy = behind(self.enterContext(ExitStack()), kind, POLICY)
        show(figures)
        self.assert_nobody_noticed(figures, 2, proxy.complaints())

    def assert_nothing_is_lost_on_a_held_socket_behind(self, nginx):
        supervisor = self.enterContext(Supervisor())
        proxy = self.enterContext(nginx(supervisor, supervisor))
        figures = on_one_socket(supervisor, proxy.address, restarts=4)
        show(figures)
        self.assert_nobody_noticed(figures, 4, proxy.complaints())

    def assert_only_the_systems_resets_are_lost_behind(self, nginx):
        figures, proxy = behind(self.enterContext(ExitStack()), nginx, {**POLICY, "ready_delay": 0})
        show(figures)
        resets = proxy.posts_reset_as_a_port_closed()
        self.assert_nobody_noticed(figures, 2, proxy.complaints(), bad_gateways=resets)
        self.assertLessEqual(resets, MOST_RESETS, proxy.complaints())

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

    def test_on_one_socket_behind_debians_nginx_nothing_is_lost(self):
        self.assert_nothing_is_lost_on_a_held_socket_behind(Nginx)

    def test_on_one_socket_behind_a_current_nginx_nothing_is_lost(self):
        self.assert_nothing_is_lost_on_a_held_socket_behind(CurrentNginx)

    def test_debians_nginx_moves_on_from_a_closed_port(self):
        self.assert_only_the_systems_resets_are_lost_behind(Nginx)

    def test_a_current_nginx_moves_on_from_a_closed_port(self):
        self.assert_only_the_systems_resets_are_lost_behind(CurrentNginx)

    def test_behind_traefik_nothing_is_lost(self):
        self.assert_nothing_is_lost_behind(Traefik)

    def test_behind_caddy_nothing_is_lost(self):
        self.assert_nothing_is_lost_behind(Caddy)

    def test_on_one_socket_nothing_is_lost(self):
        supervisor = self.enterContext(Supervisor())
        figures = on_one_socket(supervisor, supervisor.address, restarts=10)
        show(figures)
        self.assert_nobody_noticed(figures, replacements=10)
