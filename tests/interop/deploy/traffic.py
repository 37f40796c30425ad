"""The traffic of a rolling deploy: resuming event streams, and POSTs."""

import asyncio
import http.client
import time
from contextlib import closing
from dataclasses import dataclass

import aiohttp

from processes import PATIENCE

# Seconds after which the POSTs stop even if nobody has told them to.
LONGEST_LOAD = 300


@dataclass
class Break:
    """A stream ended. `was_told` means a `shutdown` event and a clean end, or Close 1012."""

    at: float
    was_told: bool
    due_at: float
    reconnected_at: float | None = None


class EventSource:
    """Reconnects as a browser's does, and notes what happens to it."""

    def __init__(self, url):
        self.ids = []
        self.breaks = []
        self.is_receiving = False
        self.gave_up = False
        self._url = url
        self._retry = 3.0
        self._last_event = None

    async def run(self, session):
        while True:
            self._last_event = None
            try:
                await self._connect(session)
                was_told = self._last_event == "shutdown"
            except aiohttp.ClientError:
                was_told = False
            self.is_receiving = False
            if self.gave_up:
                return
            now = time.monotonic()
            self.breaks.append(Break(now, was_told, now + self._retry))
            await asyncio.sleep(self._retry)
            self.breaks[-1].reconnected_at = time.monotonic()

    async def _connect(self, session):
        headers = {"Accept": "text/event-stream", "Cache-Control": "no-cache"}
        headers["User-Agent"] = "Mozilla/5.0"
        if self.ids:
            headers["Last-Event-ID"] = str(self.ids[-1])
        async with session.get(self._url, headers=headers) as response:
            if (response.status, response.content_type) != (200, "text/event-stream"):
                self.gave_up = True
                return
            fields = {}
            async for line in response.content:
                if line == b"\n":
                    self._dispatch(fields)
                    fields = {}
                else:
                    name, _, value = line.decode().removesuffix("\n").partition(":")
                    fields[name] = value.removeprefix(" ")

    def _dispatch(self, fields):
        if "retry" in fields:
            self._retry = int(fields["retry"]) / 1000
        if "data" in fields:
            self._last_event = fields.get("event", "message")
            if self._last_event == "message":
                self.ids.append(int(fields["id"]))
                self.is_receiving = True


def post_steadily(address, keep_alive, stop):
    """Posts up to 25 times a second. Returns 200 for each right echo, or else what went wrong.

    This uses http.client because it never retries, which would hide a failure.
    """
    outcomes = []
    deadline = time.monotonic() + LONGEST_LOAD
    with closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:
        while not stop.wait(0.04) and time.monotonic() < deadline:
            body = b"order %d" % len(outcomes)
            try:
                connection.request("POST", "/echo", body)
                response = connection.getresponse()
                reply = (response.status, response.read())
                outcomes.append(200 if reply == (200, body) else repr(reply))
            except (OSError, http.client.HTTPException) as error:
                outcomes.append(repr(error))
            if not keep_alive or outcomes[-1] != 200:
                connection.close()
    return outcomes
