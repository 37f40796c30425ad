"""Writes outcomes as docs/clients.md shows them, and reads them back.

A column is a dict from a row's title to the text of its cell.
"""

from table.rows import LINES, ROWS

WAYS = ["killed", "framework", "ours"]


def outcome_column(outcomes):
    """`outcomes` maps a row and a way to an outcome."""

    def cell(killed, framework, ours):
        name = f"**{ours.name}**" if ours.is_worse_than_any(killed, framework) else ours.name
        # A kill shows as a reset or as an end of file, by chance, so only our codes are kept.
        note = f" ({ours.note})" if ours.note else ""
        return f"{killed.name} / {framework.name} / {name}{note}"

    return {row.title: cell(*(outcomes[row, way] for way in WAYS)) for row in ROWS}


def table(columns):
    """`columns` maps a heading to a column. A line whose variants differ is written for each."""

    def line(cells):
        return "| " + " | ".join(cells) + " |"

    lines = (
        line([label, *(column[row.title] for column in columns.values())])
        for label, rows in LINES.items()
        for row in rows
    )
    return [line(["Clients", *columns]), "|---" * (len(columns) + 1) + "|", *dict.fromkeys(lines)]


def column_of(page, heading):
    text = page[page.index("| Clients |") :].partition("\n\n")[0]
    head, _, *lines = (each.strip("| ").split(" | ") for each in text.splitlines())
    return {row.title: cells[head.index(heading)] for cells in lines for row in LINES[cells[0]]}
