"""What became of a client, and which outcome is worse than which."""

from dataclasses import dataclass

RANKS = {
    "served": 5,
    "recovers": 4,
    "error": 3,
    "times out": 2,
    "crashes": 1,
    "hangs": 1,
    "loses its place": 0,
    "looks complete": 0,
}


@dataclass
class Outcome:
    name: str
    # The first close code, gRPC status or `shutdown` event that the client showed.
    note: str | None
    # Whether the server that was stopped exited by itself, with status 0.
    has_exited: bool
    # For a failing test to print.
    evidence: str

    def is_worse_than_any(self, *others):
        return any(RANKS[self.name] < RANKS[other.name] for other in others)


def judge(row, client, needed_successor, has_exited):
    how, message = client.end or (None, "")
    if how == "returned" and client.items[-1:] == ["last"]:
        name = "recovers" if needed_successor else "served"
        if row.first_id is not None or not needed_successor:
            first_id = row.first_id or 1
            ids = range(first_id, first_id + len(client.items) - 1)
            name = name if client.items[:-1] == list(map(str, ids)) else "loses its place"
    elif how == "raised" and "Request timed out" in message:
        name = "times out"
    else:
        name = {"returned": "looks complete", "raised": "error", "crashed": "crashes"}.get(how)
    evidence = f"{len(client.items)} items ending {client.items[-2:]}, {how} {message[:200]!r}"
    return Outcome(name or "hangs", next(iter(client.notes), None), has_exited, evidence)
