"""Runs an example server as a child process."""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

# Seconds to wait for something that should happen. Only a failing test waits this long.
PATIENCE = 30


def wait_for(what, condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {PATIENCE} s for {what}")
        time.sleep(0.02)
    return value


class Server:
    """A context manager. `Server("sse", ready_delay=2)` runs `sse --ready-delay=2`."""

    def __init__(self, example, **flags):
        self._command = [Path(os.environ["EXAMPLES"], example)]
        self._command += [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        self.address = "127.0.0.1:0"

    def __enter__(self):
        self._log = tempfile.NamedTemporaryFile()
        self.start()
        return self

    def __exit__(self, *_):
        self._kill()
        self._log.close()

    def start(self):
        """Starts a process, on the port of the one before if there was one."""
        with open(self._log.name, "wb") as log:
            self._process = subprocess.Popen(
                [*self._command, f"--listen={self.address}"], stdout=log, stderr=log
            )
        try:
            self.address = wait_for("the server to listen", self._announced_address)
        except BaseException:
            self._kill()
            raise

    def signal(self, number=signal.SIGTERM):
        self._process.send_signal(number)

    def wait(self, seconds=PATIENCE):
        """Returns the exit status. As an orchestrator does, it kills a process that is late."""
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            self._kill()
        return self._process.returncode

    def output(self):
        return Path(self._log.name).read_text()

    def _announced_address(self):
        if self._process.poll() is not None:
            raise AssertionError(f"the server did not start: {self.output()}")
        _, _, rest = self.output().partition("listening on http://")
        address, line_end, _ = rest.partition("\n")
        return line_end and address

    def _kill(self):
        self._process.kill()
        self._process.wait()
