"""`asker.py LIBRARY URL` sends POSTs back to back on a kept connection, until it is killed.

It prints a line when another process answers, and one for each failure.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable

Poster = Callable[[], Awaitable[tuple[int, str]]]


def aiohttp_poster(url: str) -> Poster:
    import aiohttp

    session = aiohttp.ClientSession()

    async def post() -> tuple[int, str]:
        async with session.post(url, json="question") as response:
            return response.status, await response.text()

    return post


def poster(library: str, url: str) -> Poster:
    if library == "aiohttp":
        return aiohttp_poster(url)
    if library == "httpx":
        import httpx

        client = httpx.Client(trust_env=False, verify=False)
    else:
        import requests

        client = requests.Session()
        client.trust_env = False

    async def post() -> tuple[int, str]:
        response = client.post(url, json="question")
        return response.status_code, response.text

    return post


async def main() -> None:
    post, last = poster(*sys.argv[1:]), None
    while True:
        try:
            status, text = await post()
        except Exception as error:
            print("failed", repr(error), flush=True)
            continue
        if status != 200:
            print("failed", status, flush=True)
        elif text != last:
            print("answered", *text.split(), flush=True)
            last = text


if __name__ == "__main__":
    asyncio.run(main())
