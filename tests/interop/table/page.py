"""Writes outcomes as docs/clients.md shows them, and reads them back.

A column is a dict from a row's title to the text of its cell.
"""

from table.rows import ROWS

WAYS = ["killed", "framework", "ours"]


def outcome_column(outcomes):
    """`outcomes` maps a row and a way to an outcome."""

    def cell(killed, framework, ours):
        name = f"**{ours.name}**" if ours.is_worse_than_any(killed, framework) else ours.name
        # A kill shows as a reset or as an end of file, by chance, so only our codes are kept.
        note = f" ({ours.note})" if ours.note else ""
        return f"{killed.name} / {framework.name} / {name}{note}"

    return {row.title: cell(*(outcomes[row, way] for way in WAYS)) for row in ROWS}


def exit_column(outcomes):
    def cell(row):
        return " / ".join("yes" if outcomes[row, way].has_exited else "no" for way in WAYS)

    return {row.title: cell(row) for row in ROWS}


def table(columns):
    """`columns` maps a heading to a column. Clients whose cells are all alike share a line."""

    def line(cells):
        return "| " + " | ".join(cells) + " |"

    groups = {}
    for row in ROWS:
        cells = tuple(column[row.title] for column in columns.values())
        groups.setdefault(cells, []).append(row.title)
    head = [line(["Clients", *columns]), "|---" * (len(columns) + 1) + "|"]
    return head + [line(["; ".join(titles), *cells]) for cells, titles in groups.items()]


def column_of(page, heading):
    text = page[page.index("| Clients |") :].partition("\n\n")[0]
    head, _, *lines = (each.strip("| ").split(" | ") for each in text.splitlines())
    return {title: cells[head.index(heading)] for cells in lines for title in cells[0].split("; ")}
