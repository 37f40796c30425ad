"""Starts Firefox, and speaks WebDriver BiDi to it.

Playwright wants a Firefox of its own making, and the tests want the one that people use.
"""

import asyncio
import itertools
import json
import os
import subprocess
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import websockets

from processes import wait_for

# Firefox talks to the tests' servers and to nobody else.
QUIET = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.startup.page": 0,
    "browser.topsites.contile.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    # The tests name no host, so whatever this list misses cannot look one up either.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
}

# Many cases run at once, in tabs. fetch-event-source would disconnect while its tab is hidden, and
# a process for each tab is more than a small machine can start in time.
MANY_TABS = {
    "dom.ipc.processCount": 1,
    "dom.ipc.processCount.webIsolated": 1,
    "dom.ipc.processPrelaunch.enabled": False,
    "layout.testing.top-level-always-active": True,
}


class FirefoxError(Exception):
    """Firefox has refused a command, or a script has thrown."""


class Firefox:
    """A session. `on_message` gets the name and the text of what a script sends on a channel."""

    def __init__(
        self, socket: websockets.ClientConnection, on_message: Callable[[str, str], None]
    ) -> None:
        self._socket, self._on_message = socket, on_message
        self._ids = itertools.count()
        self._replies: dict[int, asyncio.Future] = {}
        self._reader = asyncio.create_task(self._read())

    async def command(self, method: str, **params: object) -> dict[str, Any]:
        number = next(self._ids)
        waiting = self._replies[number] = asyncio.get_running_loop().create_future()
        await self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        await asyncio.wait([waiting, self._reader], return_when=asyncio.FIRST_COMPLETED)
        reply = waiting.result() if waiting.done() else {"message": "Firefox has gone"}
        if "result" not in reply or reply["result"].get("type") == "exception":
            raise FirefoxError(f"{method}: {reply}")
        return reply["result"]

    async def _read(self) -> None:
        async for text in self._socket:
            message = json.loads(text)
            if message.get("method") == "script.message":
                self._on_message(message["params"]["channel"], message["params"]["data"]["value"])
            elif "id" in message:
                self._replies.pop(message["id"]).set_result(message)


@asynccontextmanager
async def launch(on_message: Callable[[str, str], None]) -> AsyncIterator[Firefox]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        preferences = QUIET | MANY_TABS
        lines = (f'user_pref("{name}", {json.dumps(it)});\n' for name, it in preferences.items())
        Path(folder, "user.js").write_text("".join(lines))
        flags = ["--headless", "--no-remote", "--remote-debugging-port=0", "--profile", folder]
        log = Path(folder, "log")
        with log.open("wb") as output:
            process = subprocess.Popen(
                [os.environ["FIREFOX"], *flags],
                env={**os.environ, "HOME": folder, "MOZ_CRASHREPORTER_DISABLE": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            url = wait_for("Firefox to start", lambda: announced_url(log))
            async with websockets.connect(f"{url}/session", ping_interval=None) as socket:
                firefox = Firefox(socket, on_message)
                # The servers sign their own certificates.
                capabilities = {"alwaysMatch": {"acceptInsecureCerts": True}}
                await firefox.command("session.new", capabilities=capabilities)
                await firefox.command("session.subscribe", events=["script.message"])
                yield firefox
        finally:
            process.kill()
            process.wait()


def announced_url(log: Path) -> str:
    url, line_end, _ = log.read_text().partition("BiDi listening on ")[2].partition("\n")
    return line_end and url
