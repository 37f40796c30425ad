"""Runs many cases at once, each with a port of its own."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from hosts import Hosts
from processes import Port

# Most of a case is spent waiting.
CASES_AT_ONCE = 16

Result = TypeVar("Result")


def measure(run: Callable[..., Result], cases: Sequence[tuple]) -> dict[tuple, Result]:
    """Maps each case to `run(hosts, port, *case)`."""
    # The ports outlast the hosts, so a client that is still retrying can reach nobody else.
    with ExitStack() as ports, Hosts() as hosts, ThreadPoolExecutor(CASES_AT_ONCE) as threads:
        running = {
            case: threads.submit(run, hosts, ports.enter_context(Port()), *case) for case in cases
        }
    for case, result in running.items():
        if result.exception():
            raise AssertionError(f"{case}: could not run") from result.exception()
    return {case: result.result() for case, result in running.items()}
