"""The streamed answers of a rolling deploy: POSTs that take a while, and cannot be resumed."""

import random
import threading
import time

import httpx

from deploy.traffic import LONGEST_LOAD
from processes import PATIENCE

WHOLE = "whole"
CUT = "cut"

# The pace of the examples' /answer.
WORDS_A_SECOND = 10


def ask_steadily(
    address: str, seconds: float, keep_alive: bool, stop: threading.Event
) -> list[str]:
    """Asks for one answer of that length after another. Returns WHOLE, CUT or the fault of each.

    This uses httpx as the SDKs for language models do, but without their retries.
    """
    words = [f"word{number}" for number in range(round(seconds * WORDS_A_SECOND))]
    limits = httpx.Limits(max_keepalive_connections=1 if keep_alive else 0)
    # Loading the system's certificates is slow, and there is no TLS here.
    settings = {"limits": limits, "timeout": PATIENCE, "trust_env": False, "verify": False}
    outcomes = []
    deadline = time.monotonic() + LONGEST_LOAD
    with httpx.Client(base_url=f"http://{address}", **settings) as client:
        # The clients start apart, so that answers begin at every moment of a shutdown.
        stop.wait(random.uniform(0, seconds))
        while not stop.wait(0.04) and time.monotonic() < deadline:
            outcomes.append(ask(client, words))
    return outcomes


def ask(client: httpx.Client, words: list[str]) -> str:
    try:
        with client.stream("POST", "/answer", content=" ".join(words)) as response:
            try:
                body = response.read().decode()
            except httpx.TransportError:
                return CUT
    except httpx.TransportError as error:
        return repr(error)
    reply = (response.status_code, body)
    return WHOLE if reply == (200, "".join(f"data: {word}\n\n" for word in words)) else repr(reply)
