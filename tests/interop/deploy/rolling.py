"""Replaces instances under load, behind a proxy or on one socket, and notes what happens."""

import asyncio
import gc
import http.client
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import aiohttp

from deploy.answers import ask_steadily
from deploy.figures import Figures, Replacement
from deploy.haproxy import HAProxy
from deploy.sockets import WebSocket
from deploy.traffic import EventSource, post_steadily
from processes import PATIENCE, Port, Server, wait_for

CLIENTS = 1000
SOCKETS = 200
KEEP_ALIVE = [True] * 8 + [False] * 2
ANSWERS_KEEP_ALIVE = [True, False] * 10

# The delay is twice what haproxy.cfg needs to notice. Reconnects are scattered by the spread and
# then by retry hints over 4 s, so about half of the even share is due in any 100 ms. That leaves a
# factor of four to the limit, for chance and for stalls of a busy machine.
POLICY = {"ready_delay": 2, "grace": 2, "spread": 2, "flush": 5}
BUDGET = sum(POLICY.values())

# An answer that begins as the port closes has half the grace period. The rest is left for noise.
ANSWER_SECONDS = 0.45 * POLICY["grace"]


def behind_haproxy(example, flags, stop_signal):
    """Returns the figures, and how many connections HAProxy had to retry."""
    with ExitStack() as stack:
        instances = two_instances(stack, example, flags)
        proxy = stack.enter_context(HAProxy(instances))
        return replace_both(proxy, instances.values(), stop_signal), proxy.retries()


def behind(stack, kind, flags):
    """Returns the figures and the proxy, which lasts as long as `stack`. `kind` is its class."""
    servers = two_instances(stack, "sse", flags).values()
    proxy = stack.enter_context(kind(*servers))
    return replace_both(proxy, servers), proxy


def replace_both(proxy, servers, stop_signal=signal.SIGTERM):
    def in_turn(_):
        for server in servers:
            yield stop(server, stop_signal)
            server.start()
            wait_until_in_use(proxy, server)

    for server in servers:
        wait_until_in_use(proxy, server)
    return under_load(proxy.address, in_turn)


def wait_until_in_use(proxy, server):
    def is_answered_by_it():
        with closing(http.client.HTTPConnection(proxy.address, timeout=PATIENCE)) as connection:
            connection.request("GET", "/process")
            return connection.getresponse().read() == b"process %d\n" % server.pid

    wait_for("the proxy to use the instance", is_answered_by_it)


def on_one_socket(supervisor, address, restarts):
    """Successors start by turns before the old process is signalled, and after it has ended.

    Clients connect to `address`, which is the supervisor's own or that of a proxy in front of it.
    """
    flags = {"grace": POLICY["grace"], "spread": 1}
    first = supervisor.start(**flags)

    def restart_often(sources):
        old = first
        for turn in range(restarts):
            wait_for("streams", lambda: sum(s.is_receiving for s in sources) > CLIENTS / 5)
            new = supervisor.start(**flags) if turn % 2 == 0 else None
            yield stop(old)
            old = new or supervisor.start(**flags)

    return under_load(address, restart_often)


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

        threads = stack.enter_context(ThreadPoolExecutor(len(KEEP_ALIVE + ANSWERS_KEEP_ALIVE)))
        done = threading.Event()
        stack.callback(done.set)
        loads = [threads.submit(post_steadily, address, each, done) for each in KEEP_ALIVE]
        askers = [
            threads.submit(ask_steadily, address, ANSWER_SECONDS, each, done)
            for each in ANSWERS_KEEP_ALIVE
        ]
        sources = [EventSource(f"http://{address}/events?every_ms=2000") for _ in range(CLIENTS)]
        sockets = [WebSocket(f"ws://{address}/ws?every_ms=500") for _ in range(SOCKETS)]
        run = with_subscribers(sources, sockets, lambda: list(replace(sources)))
        replacements = asyncio.run(run)
        done.set()
        outcomes = [outcome for load in loads for outcome in load.result()]
        answers = [outcome for asker in askers for outcome in asker.result()]
        return Figures(replacements, sources, outcomes, sockets, answers)


async def with_subscribers(sources, sockets, action):
    """Runs `action` once every client is receiving, and carries on until they are again."""
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
    async with session, asyncio.TaskGroup() as group:
        tasks = [group.create_task(socket.run()) for socket in sockets]
        began = time.monotonic()
        for number, source in enumerate(sources):
            tasks.append(group.create_task(source.run(session)))
            # So that their events do not all fall due together. A busy machine must be able to catch
            # up, or a pause for each would add up to minutes.
            if (early := began + number * 0.002 - time.monotonic()) > 0:
                await asyncio.sleep(early)
        await settle(sources + sockets)
        result = await asyncio.to_thread(action)
        await settle(sources + sockets)
        for task in tasks:
            task.cancel()
    return result


async def settle(sources):
    async with asyncio.timeout(PATIENCE):
        while not all(source.is_receiving or source.gave_up for source in sources):
            await asyncio.sleep(0.1)
