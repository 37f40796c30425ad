"""Turns what the clients of a rolling deploy noted into figures."""

from bisect import bisect_left
from dataclasses import dataclass

from deploy.answers import WHOLE

WINDOW = 0.1


@dataclass
class Replacement:
    began: float
    exited: float
    status: int


class Wave:
    """The clients that one replacement moved."""

    def __init__(self, replacement, replacements, sources, spread):
        def cause(at):
            # The nearest exit, since a busy client may notice a break after the next signal.
            return min(replacements, key=lambda other: abs(other.exited - at))

        def during(source):
            return [b for b in source.breaks if cause(b.at) is replacement]

        self.clients = sum(1 for source in sources if during(source))
        self.even_share = self.clients * WINDOW / spread

        breaks = [b for source in sources for b in during(source)]
        ends = sorted(b.at for b in breaks)
        # Without the first and last tenth, so that a straggler cannot pass for a spread.
        self.seconds_closing = ends[len(ends) * 9 // 10] - ends[len(ends) // 10]

        def busiest(time_of):
            # The window slides, and counts the other wave's reconnects too where they overlap.
            everyone = sorted(time_of(b) for source in sources for b in source.breaks)
            return max(
                bisect_left(everyone, time_of(b) + WINDOW) - bisect_left(everyone, time_of(b))
                for b in breaks
            )

        self.busiest = busiest(lambda b: b.reconnected_at)
        # A stall of the clients' process bunches their reconnects, but not when they were due.
        self.most_due = busiest(lambda b: b.due_at)

    def __str__(self):
        return (
            f"    {self.clients} clients, 80% closed within {self.seconds_closing:.2f} s; "
            f"busiest 100 ms: {self.busiest} reconnects, "
            f"{self.busiest / self.even_share:.2f} of the even share of {self.even_share:.1f}"
        )


class Figures:
    def __init__(self, replacements, sources, outcomes, sockets=(), answers=()):
        self.replacements, self._sources = replacements, sources
        everyone = [*sources, *sockets]
        self.events = sum(len(s.ids) for s in everyone)
        self.lost = sum(max(s.ids, default=0) - len(set(s.ids)) for s in everyone)
        self.repeated = sum(len(s.ids) - len(set(s.ids)) for s in everyone)
        self.gave_up = sum(source.gave_up for source in sources)
        self.never_moved = sum(not s.breaks for s in everyone)
        self.breaks = sum(len(source.breaks) for source in sources)
        self.untold = sum(not b.was_told for source in sources for b in source.breaks)
        self.closes = sum(len(socket.breaks) for socket in sockets)
        self.wrong_closes = sum(not b.was_told for socket in sockets for b in socket.breaks)
        self.answers = len(answers)
        self.bad_answers = [answer for answer in answers if answer != WHOLE]
        self.requests = len(outcomes)
        self.failures = [outcome for outcome in outcomes if outcome != 200]

    def waves(self, spread):
        return [Wave(each, self.replacements, self._sources, spread) for each in self.replacements]

    def __str__(self):
        exits = (f"{each.status} in {each.exited - each.began:.1f} s" for each in self.replacements)
        lines = [
            f"events: {self.events}, {self.lost} lost, {self.repeated} repeated",
            f"streams: {self.breaks} ended, {self.untold} with no shutdown event",
            f"clients that gave up: {self.gave_up}",
            f"WebSockets: {self.closes} ended, {self.wrong_closes} with no Close 1012",
            f"streamed answers: {self.answers}, {len(self.bad_answers)} failed or cut",
            f"POSTs: {self.requests}, {len(self.failures)} failed",
            f"exit statuses: {', '.join(exits)}",
        ]
        return "".join(f"\n    {line}" for line in lines)
