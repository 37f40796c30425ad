"""Runs page_clients.mjs in Chromium, a page for each case. hosts.py describes the lines."""

import asyncio
import json
import os
import sys
from pathlib import Path

from playwright.async_api import Error, async_playwright

from chromium import launch_options

BUNDLE = Path(os.environ["NODE_CLIENTS"], "page_clients.bundle.js")

RUN = """([client, rest]) => clients[client](tell, ...rest).then(
  () => tell("end", ["returned", ""]),
  error => tell("end", ["raised", String(error)]),
)"""


async def run(browser, go_on, case, client, address, scheme="http", arguments=()):
    def tell(what, value):
        print(json.dumps([case, what, value]), flush=True)

    try:
        # The servers sign their own certificates.
        page = await browser.new_page(ignore_https_errors=True)
        await page.expose_function("tell", tell)
        await page.goto(f"{scheme}://{address}/")
        await page.add_script_tag(path=BUNDLE)
        tell("ready", True)
        await go_on.wait()
        await page.evaluate(RUN, [client, list(arguments)])
        await page.close()
    except Error as error:
        tell("end", ["crashed", str(error)])


async def main():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(**launch_options())
        signals, tasks = {}, []
        while line := await asyncio.to_thread(sys.stdin.readline):
            order = json.loads(line)
            if "client" in order:
                go_on = signals[order["case"]] = asyncio.Event()
                tasks.append(asyncio.create_task(run(browser, go_on, **order)))
            else:
                signals[order["case"]].set()
        await browser.close()


asyncio.run(main())
