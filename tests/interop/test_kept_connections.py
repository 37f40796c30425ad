"""Clients and proxies that keep their connections, through a stop. Each test prints its figures."""

import sys
import unittest
from concurrent.futures import ThreadPoolExecutor

from deploy.back_to_back import CLIENTS, GO_CLIENT, failures
from deploy.nginx import MOST_RESETS
from deploy.pools import POSTS, PROXIES, lost_answers


class BackToBackTest(unittest.TestCase):
    def assert_each_client_moves(self, stops, every_ms, subscriber):
        failed = []
        for name, command in CLIENTS.items():
            failed += [(name, it) for it in failures(command, stops, every_ms, subscriber)]
        print(f"\n    {len(failed)} failed in {stops * len(CLIENTS)} stops", file=sys.stderr)
        # A busy machine may stall a client until its connection is closed as idle, just as it sends
        # on it. That can cost a request on each of the two connections that fetch uses by turns.
        self.assertLessEqual(len(failed), 2, failed)
        for name, failure in failed:
            self.assertRegex(failure, "disconnected|closed|reset|ECONNRESET", name)

    def test_answers_that_are_ready_at_once(self):
        self.assert_each_client_moves(stops=15, every_ms=0, subscriber=False)

    def test_answers_that_take_a_moment_beside_a_subscriber(self):
        self.assert_each_client_moves(stops=2, every_ms=20, subscriber=True)

    def test_go_moves_too_but_may_send_before_it_looks_for_the_close(self):
        failed = failures(GO_CLIENT, stops=30, every_ms=0, subscriber=False)
        print(f"\n    {len(failed)} failed in 30 stops", file=sys.stderr)
        self.assertLessEqual(len(failed), 10, failed)
        for failure in failed:
            self.assertRegex(failure, "Post .*(EOF|closed|reset|broken pipe)")


class PoolsTest(unittest.TestCase):
    def assert_no_answer_is_cut_or_refused(self, subscriber):
        for name, kind in PROXIES.items():
            with self.subTest(name), ThreadPoolExecutor(1) as threads:
                plain = threads.submit(lost_answers, kind, subscriber, plain=True)
                lost = lost_answers(kind, subscriber)
                figures = f"{len(lost)} of {POSTS} lost; with plain axum, {len(plain.result())}"
                print(f"\n    {name}: {figures}", file=sys.stderr)
                # With any server, a POST gets 502 if it meets the close of its connection or port.
                for each in (lost, plain.result()):
                    self.assertEqual(each, ["502"] * len(each))
                    self.assertLessEqual(len(each), MOST_RESETS)

    def test_with_a_subscriber_open(self):
        self.assert_no_answer_is_cut_or_refused(subscriber=True)

    def test_with_nothing_open(self):
        self.assert_no_answer_is_cut_or_refused(subscriber=False)
