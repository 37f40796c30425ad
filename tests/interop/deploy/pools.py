"""Stops one of two instances behind a proxy that has a pool of idle connections to each."""

import asyncio
import random
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import aiohttp

from deploy.answers import CUT, WHOLE
from deploy.nginx import CurrentNginx
from deploy.proxy import Proxy
from deploy.rolling import two_instances
from processes import PATIENCE, POOL_SERVER, Server

# The answers take 1.2 s, and begin all through the 3 s of grace and a little after it.
POSTS = 110
SECONDS_APART = 0.03
EVENTS = 13

# This fills each instance's pool with a connection for every POST that it will get.
BURST = 160


class PoolingHAProxy(Proxy):
    configuration = "haproxy-pool.cfg"

    def command(self, folder: Path, site: str) -> list[str | Path]:
        settings = folder / "haproxy.cfg"
        settings.write_text(site)
        return ["haproxy", "-db", "-f", settings]


class PoolingNginx(CurrentNginx):
    configuration = "nginx-pool.conf"


PROXIES = {
    "nginx": PoolingNginx,
    "HAProxy": partial(PoolingHAProxy, without=["proto h2"]),
    "HAProxy with HTTP/2": PoolingHAProxy,
}


def lost_answers(kind: Callable[..., Proxy], subscriber: bool, **flags: object) -> list[str]:
    """Returns CUT or the fault of each answer that did not arrive whole."""
    with ExitStack() as stack:
        a, b = two_instances(stack, POOL_SERVER, flags).values()
        proxy = stack.enter_context(kind(a, b))
        outcomes = asyncio.run(post_through_a_stop(proxy, a, subscriber))
        a.wait_for_success()
    return [outcome for outcome in outcomes if outcome != WHOLE]


async def post_through_a_stop(proxy: Proxy, server: Server, subscriber: bool) -> list[str]:
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    timeout = aiohttp.ClientTimeout(total=PATIENCE)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        if subscriber:
            subscription = await session.get(f"http://{server.address}/events?every_ms=100")
        slow = f"http://{proxy.address}/slow"
        await asyncio.gather(*(session.get(slow, raise_for_status=True) for _ in range(BURST)))

        server.signal()
        # Plain axum closes idle connections at the signal, and a POST may meet that moment too.
        await asyncio.sleep(random.uniform(0, SECONDS_APART))
        asking = []
        for _ in range(POSTS):
            asking.append(asyncio.create_task(ask(session, proxy)))
            await asyncio.sleep(SECONDS_APART)
        outcomes = await asyncio.gather(*asking)
        if subscriber:
            # Plain axum would wait for it for ever.
            subscription.close()
    return outcomes


async def ask(session: aiohttp.ClientSession, proxy: Proxy) -> str:
    url = f"http://{proxy.address}/answer?count={EVENTS}&every_ms=100"
    try:
        async with session.post(url, data="question") as response:
            if response.status != 200:
                return str(response.status)
            return WHOLE if (await response.text()).count("data:") == EVENTS else CUT
    except aiohttp.ClientPayloadError:
        return CUT
    except aiohttp.ClientError as error:
        return repr(error)
