"""Runs a proxy on loopback, with all its files in a temporary folder."""

import os
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from processes import Port, Server, wait_for


class Proxy(ExitStack):
    """A context manager, in front of two servers.

    A subclass names its configuration, and says how to run it. `without` lists pieces of that file
    to leave out, for the tests that show why they are there.
    """

    configuration: str

    def __init__(self, a: Server, b: Server, without: Iterable[str] = ()) -> None:
        super().__init__()
        site = Path(__file__).with_name(self.configuration).read_text()
        for setting in without:
            assert setting in site, setting
            site = site.replace(setting, "")
        self._site = site.replace("INSTANCE_A", a.address).replace("INSTANCE_B", b.address)

    def command(self, folder: Path, site: str) -> list[str | Path]:
        """Writes what the program needs to the folder, and returns the command that runs it."""
        raise NotImplementedError

    def complaints(self) -> str:
        """The end of its log, without the refused connections that every closed port causes."""
        lines = self.log.read_text().splitlines()
        return "\n".join([line for line in lines if "connect() failed" not in line][-10:])

    def __enter__(self) -> Self:
        with ExitStack() as started:
            folder = Path(started.enter_context(tempfile.TemporaryDirectory()))
            port = started.enter_context(Port())
            self.address, self.log = port.address, folder / "log"
            command = self.command(folder, self._site.replace("FRONTEND", self.address))

            # With no other variables, it keeps its state here, and finds no proxy or collector.
            env = {"HOME": str(folder), "PATH": os.environ["PATH"]}
            with self.log.open("ab") as log:
                process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
            started.callback(process.wait)
            started.callback(process.kill)
            wait_for(f"{command[0]} to start", lambda: process.poll() or not port.refuses())
            if process.poll() is not None:
                raise AssertionError(f"{command[0]} did not start: {self.log.read_text()}")
            self.push(started.pop_all())
        return self
