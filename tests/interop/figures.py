"""Turns what the clients of a rolling deploy noted into figures."""

from bisect import bisect_left
from dataclasses import dataclass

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

        self.status = replacement.status
        self.seconds_to_exit = replacement.exited - replacement.began
        self.clients = sum(1 for source in sources if during(source))
        self.even_share = self.clients * WINDOW / spread

        breaks = [b for source in sources for b in during(source)]
        ends = sorted(b.at for b in breaks)
        # Without the first and last tenth, so that a straggler cannot pass for a spread.
        self.seconds_closing = ends[len(ends) * 9 // 10] - ends[len(ends) // 10]

        # The window slides, and counts the other wave's reconnects too where they overlap.
        everyone = sorted(b.reconnected_at for source in sources for b in source.breaks)
        self.busiest = max(
            bisect_left(everyone, b.reconnected_at + WINDOW)
            - bisect_left(everyone, b.reconnected_at)
            for b in breaks
        )


class Figures:
    def __init__(self, replacements, sources, outcomes, proxy_retries, spread):
        self.waves = [Wave(each, replacements, sources, spread) for each in replacements]
        self.events = sum(len(source.ids) for source in sources)
        self.lost = sum(max(s.ids, default=0) - len(set(s.ids)) for s in sources)
        self.repeated = sum(len(s.ids) - len(set(s.ids)) for s in sources)
        self.gave_up = sum(source.gave_up for source in sources)
        self.never_moved = sum(not source.breaks for source in sources)
        self.untold = sum(not b.was_told for source in sources for b in source.breaks)
        self.requests = len(outcomes)
        self.failures = [outcome for outcome in outcomes if outcome != 200]
        self.proxy_retries = proxy_retries

    def __str__(self):
        lines = [
            f"events: {self.events}, {self.lost} lost, {self.repeated} repeated",
            f"clients: {self.gave_up} gave up; {self.untold} streams broke with no shutdown event",
            f"requests: {self.requests}, {len(self.failures)} failed",
            f"connections that HAProxy retried: {self.proxy_retries}",
        ]
        lines += [
            f"instance: status {wave.status} after {wave.seconds_to_exit:.1f} s; "
            f"{wave.clients} clients, 80% closed within {wave.seconds_closing:.2f} s; "
            f"busiest 100 ms: {wave.busiest} reconnects, "
            f"{wave.busiest / wave.even_share:.2f} of the even share of {wave.even_share:.1f}"
            for wave in self.waves
        ]
        return "".join(f"\n    {line}" for line in lines)
