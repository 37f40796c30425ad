"""Runs HAProxy on loopback with haproxy.cfg, and reads its statistics."""

import csv
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from processes import PATIENCE, wait_for


class HAProxy(ExitStack):
    """A context manager. `instances` maps the names in haproxy.cfg to servers."""

    def __init__(self, instances):
        super().__init__()
        self._addresses = {
            f"INSTANCE_{name.upper()}": server.address for name, server in instances.items()
        }

    def __enter__(self):
        with ExitStack() as started:
            folder = Path(started.enter_context(tempfile.TemporaryDirectory()))
            self._stats, self._log = folder / "stats", folder / "log"
            extra = folder / "stats.cfg"
            extra.write_text(f'global\n    stats socket "{self._stats}"\n')
            settings = Path(__file__).with_name("haproxy.cfg")

            # Bound here and inherited, since HAProxy cannot pick a free port.
            with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
                self.address = f"127.0.0.1:{listener.getsockname()[1]}"
                with self._log.open("wb") as log:
                    self._process = subprocess.Popen(
                        [shutil.which("haproxy"), "-db", "-f", extra, "-f", settings],
                        env={**self._addresses, "FRONTEND": f"fd@{listener.fileno()}"},
                        pass_fds=[listener.fileno()],
                        stdout=log,
                        stderr=log,
                    )
            started.callback(self._process.wait)
            started.callback(self._process.kill)
            wait_for("HAProxy to start", self._answers)
            self.push(started.pop_all())
        return self

    def retries(self):
        """How often an instance did not take a connection, so that HAProxy tried again."""
        backend = self._row("BACKEND")
        return int(backend["wretr"]) + int(backend["wredis"])

    def _answers(self):
        if self._process.poll() is not None:
            raise AssertionError(f"HAProxy did not start: {self._log.read_text()}")
        try:
            return self._row("BACKEND")
        except (FileNotFoundError, ConnectionRefusedError):
            return None

    def _row(self, name):
        with socket.socket(socket.AF_UNIX) as stats:
            stats.settimeout(PATIENCE)
            stats.connect(str(self._stats))
            stats.sendall(b"show stat\n")
            with stats.makefile() as table:
                return {row["svname"]: row for row in csv.DictReader(table)}[name]
