"""Replaces two instances in turn behind HAProxy, under load, and notes what happens."""

import asyncio
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import aiohttp

from clients import EventSource, request_steadily
from figures import Figures, Replacement
from haproxy import HAProxy
from servers import PATIENCE, Server

CLIENTS = 1000

# The delay is twice what haproxy.cfg needs to notice. Reconnects are scattered by the spread and
# then by retry hints over 4 s, so about half of the even share is due in any 100 ms. That leaves a
# factor of four to the limit, for chance and for stalls of a busy machine.
POLICY = {"ready_delay": 2, "grace": 1, "spread": 2, "flush": 5}
BUDGET = sum(POLICY.values())


def rolling_deploy(example, flags, stop_signal):
    with ExitStack() as stack:
        # A collection would pause all the clients together, and bunch their reconnects.
        gc.disable()
        stack.callback(gc.enable)

        instances = {name: stack.enter_context(Server(example, **flags)) for name in "ab"}
        proxy = stack.enter_context(HAProxy(instances))

        threads, stop = stack.enter_context(ThreadPoolExecutor(4)), threading.Event()
        stack.callback(stop.set)
        loads = [
            threads.submit(request_steadily, proxy.address, keep_alive, stop)
            for keep_alive in (True, True, False, False)
        ]
        url = f"http://{proxy.address}/events?every_ms=2000"
        sources = [EventSource(url) for _ in range(CLIENTS)]

        def replace_all():
            return [replace(name, instances[name], proxy, stop_signal) for name in instances]

        replacements = asyncio.run(with_subscribers(sources, replace_all))
        stop.set()
        outcomes = [outcome for load in loads for outcome in load.result()]
        return Figures(replacements, sources, outcomes, proxy.retries(), POLICY["spread"])


def replace(name, server, proxy, stop_signal):
    began = time.monotonic()
    server.signal(stop_signal)
    status = server.wait(BUDGET)
    exited = time.monotonic()
    server.start()
    proxy.wait_until_up(name)
    return Replacement(began, exited, status)


async def with_subscribers(sources, action):
    """Runs `action` once every source is receiving, and carries on until they are again."""
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
    async with session, asyncio.TaskGroup() as group:
        tasks = []
        for source in sources:
            tasks.append(group.create_task(source.run(session)))
            # So that their events do not all fall due together.
            await asyncio.sleep(0.002)
        await settle(sources)
        result = await asyncio.to_thread(action)
        await settle(sources)
        for task in tasks:
            task.cancel()
    return result


async def settle(sources):
    async with asyncio.timeout(PATIENCE):
        while not all(source.is_receiving or source.gave_up for source in sources):
            await asyncio.sleep(0.1)
