"""Runs nginx on loopback with nginx.conf."""

import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from processes import Port, wait_for

# One process in the foreground, which keeps all its files in its own folder.
FRAME = """
daemon off;
master_process off;
pid pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path body;
    fastcgi_temp_path fastcgi;
    proxy_temp_path proxy;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    {site}
}}
"""

# Leaving out all of these leaves nginx's defaults.
SETTINGS = [
    "max_fails=0",
    "proxy_http_version 1.1;",
    'proxy_set_header Connection "";',
    "proxy_buffering off;",
]


class Nginx(ExitStack):
    """A context manager, in front of two servers."""

    def __init__(self, a, b, without=()):
        super().__init__()
        site = Path(__file__).with_name("nginx.conf").read_text()
        for setting in without:
            assert setting in site, setting
            site = site.replace(setting, "")
        self._site = site.replace("INSTANCE_A", a.address).replace("INSTANCE_B", b.address)

    def __enter__(self):
        with ExitStack() as started:
            folder = Path(started.enter_context(tempfile.TemporaryDirectory()))
            port = started.enter_context(Port())
            self.address = port.address
            settings, log = folder / "nginx.conf", folder / "log"
            settings.write_text(FRAME.format(site=self._site.replace("FRONTEND", self.address)))

            self.log = log
            process = subprocess.Popen(["nginx", "-p", folder, "-c", settings, "-e", log])
            started.callback(process.wait)
            started.callback(process.kill)
            wait_for("nginx to start", lambda: process.poll() is not None or not port.refuses())
            if process.poll() is not None:
                raise AssertionError(f"nginx did not start: {log.read_text()}")
            self.push(started.pop_all())
        return self
