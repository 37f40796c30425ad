"""Plays systemd's part for the restart example: holds the socket, and hears what processes say."""

import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path

from processes import PATIENCE, Port, Server


class Supervisor(ExitStack):
    """A context manager."""

    def __enter__(self):
        port = self.enter_context(Port())
        self.address = port.address
        self._listener = self.enter_context(port.listen())
        self._inboxes = {}
        return self

    def start(self, **flags):
        """Starts a process, and returns it once it has said READY."""
        path = str(Path(self.enter_context(tempfile.TemporaryDirectory()), "notify"))
        inbox = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        inbox.bind(path)
        inbox.settimeout(PATIENCE)
        server = Server("restart", self._listener, env={"NOTIFY_SOCKET": path}, **flags)
        self._inboxes[self.enter_context(server)] = inbox
        if (message := self.next_message(server)) != "READY=1":
            raise AssertionError(f"expected READY=1, got {message}")
        return server

    def next_message(self, server):
        return self._inboxes[server].recv(4096).decode().strip()
