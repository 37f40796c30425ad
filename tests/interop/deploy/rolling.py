"""Replaces instances under load, in three settings, and notes what happens."""

import asyncio
import gc
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import aiohttp

from deploy.figures import Figures, Replacement
from deploy.haproxy import HAProxy
from deploy.nginx import Nginx
from deploy.systemd import Supervisor
from deploy.traffic import EventSource, post_steadily
from processes import PATIENCE, Port, Server, wait_for

CLIENTS = 1000
RESTARTS = 10
KEEP_ALIVE = [True] * 8 + [False] * 2

# The delay is twice what haproxy.cfg needs to notice. Reconnects are scattered by the spread and
# then by retry hints over 4 s, so about half of the even share is due in any 100 ms. That leaves a
# factor of four to the limit, for chance and for stalls of a busy machine.
POLICY = {"ready_delay": 2, "grace": 1, "spread": 2, "flush": 5}
BUDGET = sum(POLICY.values())


def behind_haproxy(example, flags, stop_signal):
    """Returns the figures, and how many connections HAProxy had to retry."""
    with ExitStack() as stack:
        instances = two_instances(stack, example, flags)
        proxy = stack.enter_context(HAProxy(instances))

        def replace_both(_):
            for name, server in instances.items():
                yield stop(server, stop_signal)
                server.start()
                proxy.wait_until_up(name)

        return under_load(proxy.address, replace_both), proxy.retries()


def behind_nginx():
    with ExitStack() as stack:
        flags = {**POLICY, "ready_delay": 0, "accept_only_while_running": True}
        instances = two_instances(stack, "sse", flags)
        proxy = stack.enter_context(Nginx(*instances.values()))

        def replace_both(_):
            for server in instances.values():
                yield stop(server)
                server.start()

        figures = under_load(proxy.address, replace_both)
        if figures.failures:
            lines = proxy.log.read_text().splitlines()
            print(*(line for line in lines if "connect() failed" not in line), sep="\n")
        return figures


def on_one_socket():
    """Successors start by turns before the old process is signalled, and after it has ended."""
    with Supervisor() as supervisor:
        flags = {"grace": 0.5, "spread": 1}
        first = supervisor.start(**flags)

        def restart_often(sources):
            old = first
            for turn in range(RESTARTS):
                wait_for("streams", lambda: sum(s.is_receiving for s in sources) > CLIENTS / 5)
                new = supervisor.start(**flags) if turn % 2 == 0 else None
                yield stop(old)
                old = new or supervisor.start(**flags)

        return under_load(supervisor.address, restart_often)


def two_instances(stack, example, flags):
    ports = {name: stack.enter_context(Port()) for name in "ab"}
    return {name: stack.enter_context(Server(example, ports[name], **flags)) for name in ports}


def stop(server, stop_signal=signal.SIGTERM):
    began = time.monotonic()
    server.signal(stop_signal)
    status = server.wait(BUDGET)
    return Replacement(began, time.monotonic(), status)


def under_load(address, replace):
    """`replace` takes the event sources, and yields a replacement for each stop."""
    with ExitStack() as stack:
        # A collection would pause all the clients together, and bunch their reconnects.
        gc.disable()
        stack.callback(gc.enable)

        threads, done = stack.enter_context(ThreadPoolExecutor(len(KEEP_ALIVE))), threading.Event()
        stack.callback(done.set)
        loads = [threads.submit(post_steadily, address, each, done) for each in KEEP_ALIVE]
        sources = [EventSource(f"http://{address}/events?every_ms=2000") for _ in range(CLIENTS)]
        replacements = asyncio.run(with_subscribers(sources, lambda: list(replace(sources))))
        done.set()
        outcomes = [outcome for load in loads for outcome in load.result()]
        return Figures(replacements, sources, outcomes)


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
