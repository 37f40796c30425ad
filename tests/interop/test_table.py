"""Other people's clients against a server that is killed, stopped by its framework, or by us."""

import sys
import unittest
from pathlib import Path

from parallel import measure
from table.cases import new_while_draining, open_at_the_close, under_way
from table.page import WAYS, column_of, outcome_column, table
from table.rows import ROWS

PAGE = Path(__file__).parents[2] / "docs/clients.md"

# Ours come first, so that the other cases run while an undeclared stream waits for the deadline.
CASES = [(row, way) for way in reversed(WAYS) for row in ROWS]


class TableTest(unittest.TestCase):
    maxDiff = None

    @classmethod
    def setUpClass(cls):
        cls.columns = {}

    @classmethod
    def tearDownClass(cls):
        print("", *table(cls.columns), sep="\n", file=sys.stderr)

    def check(self, outcomes, columns):
        self.columns.update(columns)
        page = PAGE.read_text()
        for row in ROWS:
            with self.subTest(row.title):
                killed, framework, ours = (outcomes[row, way] for way in WAYS)
                evidence = "".join(f"\n{way}: {outcomes[row, way].evidence}" for way in WAYS)
                self.assertFalse(ours.is_worse_than_any(killed, framework), evidence)
                self.assertTrue(ours.has_exited, evidence)
                for heading, column in columns.items():
                    shown = column_of(page, heading).get(row.title)
                    self.assertEqual(shown, column[row.title], f"the page differs{evidence}")
        for heading, column in columns.items():
            self.assertEqual(column_of(page, heading).keys(), column.keys())

    def test_answer_under_way(self):
        outcomes = measure(under_way, CASES)
        self.check(outcomes, {"Under way": outcome_column(outcomes)})
        for row in ROWS:
            with self.subTest(row.title):
                exited = [way for way in WAYS if outcomes[row, way].has_exited]
                self.assertEqual(exited, ["ours"])

    def test_open_at_the_close(self):
        outcomes = measure(open_at_the_close, CASES)
        self.check(outcomes, {"Open at the close": outcome_column(outcomes)})

    def test_request_new_while_draining(self):
        outcomes = measure(new_while_draining, CASES)
        self.check(outcomes, {"New while draining": outcome_column(outcomes)})
