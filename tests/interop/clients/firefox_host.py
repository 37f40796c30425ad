"""Runs page_clients.mjs in Firefox, a tab for each case. hosts.py describes the lines."""

import asyncio
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from firefox import Firefox, FirefoxError, launch

BUNDLE = Path(os.environ["NODE_CLIENTS"], "page_clients.bundle.js").read_text()

RUN = """(send, order) => {
  const [client, rest] = JSON.parse(order);
  const tell = (...report) => send(JSON.stringify(report));
  return clients[client](tell, ...rest).then(
    () => tell("end", ["returned", ""]),
    error => tell("end", ["raised", String(error)]),
  );
}"""


def tell(case: int, what: str, value: object) -> None:
    print(json.dumps([case, what, value]), flush=True)


async def run(
    firefox: Firefox,
    go_on: asyncio.Event,
    case: int,
    client: str,
    address: str,
    scheme: str = "http",
    arguments: Sequence[str] = (),
) -> None:
    try:
        tab = await firefox.command("browsingContext.create", type="tab", background=True)
        page = tab["context"]
        url = f"{scheme}://{address}/"
        await firefox.command("browsingContext.navigate", context=page, url=url, wait="complete")
        in_page = {"target": {"context": page}, "awaitPromise": True}
        await firefox.command("script.evaluate", expression=BUNDLE, **in_page)
        tell(case, "ready", True)
        await go_on.wait()
        send = {"type": "channel", "value": {"channel": str(case)}}
        order = {"type": "string", "value": json.dumps([client, arguments])}
        await firefox.command(
            "script.callFunction", functionDeclaration=RUN, arguments=[send, order], **in_page
        )
        await firefox.command("browsingContext.close", context=page)
    except FirefoxError as error:
        tell(case, "end", ["crashed", str(error)])


async def main() -> None:
    async with launch(lambda case, report: tell(int(case), *json.loads(report))) as firefox:
        signals, tasks = {}, []
        while line := await asyncio.to_thread(sys.stdin.readline):
            order = json.loads(line)
            if "client" in order:
                go_on = signals[order["case"]] = asyncio.Event()
                tasks.append(asyncio.create_task(run(firefox, go_on, **order)))
            else:
                signals[order["case"]].set()
        for task in tasks:
            task.cancel()


asyncio.run(main())
