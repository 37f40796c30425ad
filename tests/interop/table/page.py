"""Writes outcomes as docs/clients.md shows them."""

from table.rows import ROWS

COLUMNS = {
    "killed": "Killed",
    "framework": "Framework's own",
    "ours": "This crate",
    "setting": "With its setting",
}


def line(cells):
    return "| " + " | ".join(cells) + " |"


def table(outcomes):
    """`outcomes` maps a row and a way to an outcome."""

    def cell(row, way):
        outcome = outcomes.get((row, way))
        if outcome is None:
            return ""
        if way == "setting":
            return f"{outcome.name}, with `{row.setting}`"
        if way == "ours" and outcome.is_worse_than(*baselines(outcomes, row)):
            return f"**{outcome.name}**"
        # A kill shows as a reset or as an end of file, by chance, so only our codes are kept.
        if way == "ours" and outcome.note:
            return f"{outcome.name} ({outcome.note})"
        return outcome.name

    head = [line(["Client", *COLUMNS.values()]), "|---" * (len(COLUMNS) + 1) + "|"]
    return head + [line([row.title, *(cell(row, way) for way in COLUMNS)]) for row in ROWS]


def baselines(outcomes, row):
    return outcomes[row, "killed"], outcomes[row, "framework"]


def table_under(heading, page):
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return [each for each in section.splitlines() if each.startswith("|")]
