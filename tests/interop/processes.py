"""Runs servers as child processes on loopback."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

# Seconds to wait for something that should happen. Only a failing test waits this long.
PATIENCE = 30

STOCK_SERVER = "stock-server"
CORS_SERVER = "cors-server"
POOL_SERVER = "pool-server"

# It takes a version, a mode and a URL. These options make a JVM quick to start.
APACHE_CLIENT = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "ApacheClient"]


def wait_for(what, condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {PATIENCE} s for {what}")
        time.sleep(0.02)
    return value


class Port:
    """A context manager. It keeps a port from other programs, also while nobody listens on it."""

    def __enter__(self):
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind(("127.0.0.1", 0))
        self.pair = self._holder.getsockname()
        self.address = "%s:%d" % self.pair
        return self

    def __exit__(self, *_):
        self._holder.close()

    def listen(self):
        return socket.create_server(self.pair, backlog=4096)

    def refuses(self):
        try:
            socket.create_connection(self.pair, PATIENCE).close()
        except ConnectionRefusedError:
            return True
        except ConnectionResetError:
            pass
        return False


class Server:
    """A context manager. `Server("sse", ready_delay=2)` runs the example `sse --ready-delay=2`.

    `on` is a `Port` for it to bind, or a listening socket for it to inherit. A flag that is `True`
    is passed bare, and one that is `None` is left out.
    """

    def __init__(self, program, on=None, env=None, **flags):
        is_example = program not in (STOCK_SERVER, CORS_SERVER, POOL_SERVER)
        folder = Path(os.environ["PROGRAMS"], "examples" if is_example else "")
        self._command = [folder / program]
        for name, value in flags.items():
            if value is not None:
                flag = f"--{name.replace('_', '-')}"
                self._command.append(flag if value is True else f"{flag}={value}")
        self._env = {**os.environ, **(env or {})}
        self._socket = on if isinstance(on, socket.socket) else None
        self.address = on.address if isinstance(on, Port) else "127.0.0.1:0"

    def __enter__(self):
        self._log = tempfile.NamedTemporaryFile()
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self._log.close()

    def start(self):
        """Starts a process, on the port of the one before if there was one."""
        if self._socket:
            fd = self._socket.fileno()
            env = {**self._env, "LISTEN_FDS": "1", "LISTEN_FDS_FIRST_FD": str(fd)}
            how = {"args": self._command, "env": env, "pass_fds": [fd]}
        else:
            how = {"args": [*self._command, f"--listen={self.address}"], "env": self._env}
        with open(self._log.name, "wb") as log:
            self._process = subprocess.Popen(**how, stdout=log, stderr=log)
        self.pid = self._process.pid
        try:
            self.address = wait_for("the server to listen", self._announced_address)
        except BaseException:
            self.kill()
            raise

    def signal(self, number=signal.SIGTERM):
        self._process.send_signal(number)

    def wait(self, seconds=PATIENCE):
        """Returns the exit status. As an orchestrator does, it kills a process that is late."""
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            self.kill()
        return self._process.returncode

    def wait_for_success(self) -> None:
        if self.wait() != 0:
            raise AssertionError(f"the server did not stop by itself: {self.output()}")

    def stop(self, way: str) -> None:
        """Returns once the process has ended. Any way but `killed` lets it shut down."""
        if way == "killed":
            self.kill()
        else:
            self.signal()
            self.wait_for_success()

    def is_running(self):
        return self._process.poll() is None

    def kill(self):
        self._process.kill()
        self._process.wait()

    def output(self):
        return Path(self._log.name).read_text()

    def _announced_address(self):
        if not self.is_running():
            raise AssertionError(f"the server did not start: {self.output()}")
        _, _, rest = self.output().partition("listening on http://")
        address, line_end, _ = rest.partition("\n")
        return line_end and address
