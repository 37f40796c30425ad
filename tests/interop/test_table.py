"""Other people's clients against a server that is killed, stopped by its framework, or by us."""

import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from hosts import Hosts
from processes import Port
from table.cases import new_while_draining, open_at_the_close
from table.page import COLUMNS, baselines, table, table_under
from table.rows import ROWS, SETTINGS

PAGE = Path(__file__).parents[2] / "docs/clients.md"

# Most of a case is spent waiting.
CASES_AT_ONCE = 16


def measure(situation):
    cases = [(row, way) for way in COLUMNS for row in ROWS if way != "setting" or row.setting]
    # The ports outlast the hosts, so a client that is still retrying can reach nobody else.
    with ExitStack() as ports, Hosts() as hosts, ThreadPoolExecutor(CASES_AT_ONCE) as threads:
        running = {
            case: threads.submit(situation, hosts, ports.enter_context(Port()), *case)
            for case in cases
        }
    for (row, way), result in running.items():
        if result.exception():
            raise AssertionError(f"{row.title}, {way}: could not run") from result.exception()
    return {case: result.result() for case, result in running.items()}


class TableTest(unittest.TestCase):
    maxDiff = None

    def check(self, heading, situation):
        outcomes, page = measure(situation), PAGE.read_text()
        print("", *table(outcomes), sep="\n", file=sys.stderr)

        for row in ROWS:
            with self.subTest(row.title):
                best = outcomes[row, "setting" if row.setting else "ours"]
                self.assertFalse(best.is_worse_than(*baselines(outcomes, row)), best)
                if row.setting:
                    self.assertIn(f"| `{row.setting}` | `{SETTINGS[row.setting]}` |", page)

        shown = table_under(heading, page)
        evidence = [
            f"{row.title}, {way}: {outcomes[row, way].evidence}"
            for row, measured in zip(ROWS, table(outcomes)[2:])
            for way in COLUMNS
            if measured not in shown and (row, way) in outcomes
        ]
        self.assertEqual(shown, table(outcomes), "\n".join(["the page differs", *evidence]))

    def test_open_at_the_close(self):
        self.check("Open at the close", open_at_the_close)

    def test_new_while_draining(self):
        self.check("New while draining", new_while_draining)
