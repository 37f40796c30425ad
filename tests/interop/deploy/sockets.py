"""The WebSockets of a rolling deploy."""

import asyncio
import random
import time

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake
from websockets.frames import CloseCode

from deploy.traffic import Break
from processes import PATIENCE


class WebSocket:
    """Reconnects from the last id that it saw, and notes what happens as `EventSource` does."""

    def __init__(self, url: str) -> None:
        self.ids: list[int] = []
        self.breaks: list[Break] = []
        self.is_receiving = False
        self.gave_up = False
        self._url = url

    async def run(self) -> None:
        while True:
            was_told = await self._follow() == CloseCode.SERVICE_RESTART
            self.is_receiving = False
            now, pause = time.monotonic(), random.uniform(0.5, 1.5)
            self.breaks.append(Break(now, was_told, now + pause))
            await asyncio.sleep(pause)

    async def _follow(self) -> int | None:
        """Returns the code of the server's Close frame, if the socket opened and one came."""
        url = f"{self._url}&after={self.ids[-1] if self.ids else 0}"
        try:
            async with connect(url, proxy=None, open_timeout=PATIENCE) as socket:
                while True:
                    message = await socket.recv(decode=True)
                    self.ids.append(int(message.removeprefix("event ")))
                    self.is_receiving = True
        except ConnectionClosed as closed:
            return closed.rcvd.code if closed.rcvd else None
        except (OSError, InvalidHandshake):
            return None
