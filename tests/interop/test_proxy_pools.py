"""Proxies that keep idle connections, through a stop. Each test prints its figures."""

import sys
import unittest
from concurrent.futures import ThreadPoolExecutor

from deploy.nginx import MOST_RESETS
from deploy.pools import POSTS, PROXIES, lost_answers


class ProxyPoolsTest(unittest.TestCase):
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
