"""A WebSocket behind nginx, which closes its client's connection as soon as the server closes."""

import asyncio
import re
import unittest
from contextlib import ExitStack, suppress

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from deploy.nginx import CurrentNginx, Nginx
from processes import PATIENCE, POOL_SERVER, Server

CLIENTS = 12
SECONDS_BEHIND = 0.6


async def keep_sending(socket):
    with suppress(ConnectionClosed):
        while True:
            await socket.send("still here")
            await asyncio.sleep(0.02)


async def read_to_the_end(socket):
    """Returns the numbers of the messages, and the code of the server's Close if one came."""
    numbers = []
    try:
        while True:
            numbers.append(int(await socket.recv()))
    except ConnectionClosed as closed:
        return numbers, closed.rcvd and closed.rcvd.code


async def fall_behind_at_a_stop(proxy, server):
    url = f"ws://{proxy.address}/ws?every_ms=20"
    async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as group:
        # With no limit on its queue, the library never pauses or resumes reading by itself.
        sockets = [await connect(url, proxy=None, max_queue=None) for _ in range(CLIENTS)]
        for socket in sockets:
            group.create_task(keep_sending(socket))
            socket.transport.pause_reading()
        # These are the messages that are still unread at the stop.
        await asyncio.sleep(0.2)
        server.signal()
        await asyncio.sleep(SECONDS_BEHIND)
        for socket in sockets:
            socket.transport.resume_reading()
        return await asyncio.gather(*map(read_to_the_end, sockets))


class SlowWebSocketTest(unittest.TestCase):
    def test_a_client_that_is_behind_gets_every_message_and_then_1012(self):
        for kind in (Nginx, CurrentNginx):
            with self.subTest(kind.__name__), ExitStack() as stack:
                server = stack.enter_context(Server(POOL_SERVER, grace_ms=0))
                proxy = stack.enter_context(kind(server, server))
                ends = asyncio.run(fall_behind_at_a_stop(proxy, server))
                self.assertEqual(server.wait(), 0, server.output())

                self.assertEqual([code for _, code in ends], [CloseCode.SERVICE_RESTART] * CLIENTS)
                sent = [int(count) for count in re.findall(r"sent (\d+) messages", server.output())]
                self.assertGreater(min(sent), 0)
                received = [numbers for numbers, _ in ends]
                self.assertCountEqual(received, [list(range(count)) for count in sent])
