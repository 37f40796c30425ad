"""Runs nginx on loopback with nginx.conf."""

import re
from datetime import datetime, timedelta

from deploy.proxy import Proxy

# One process in the foreground, which keeps all its files in its own folder. It never changes
# its user, but looks one up, and conda-forge's default group is not on Debian.
FRAME = """
daemon off;
master_process off;
user nobody nogroup;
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
    "proxy_set_header Upgrade $http_upgrade;",
    "proxy_set_header Connection $connection_upgrade;",
    "proxy_buffering off;",
]

# How many POSTs a test may lose to the race that `posts_reset_as_a_port_closed` describes. Nearly
# every run loses none, and a server that stopped accepting too soon would lose many.
MOST_RESETS = 3

ERROR = re.compile(
    r"^(?P<time>\S+ \S+) \[error\] .*? failed \(\d+: (?P<cause>[^)]+)\) while (?P<step>\w+ \w+)"
    r'.* request: "(?P<method>\w+) .* upstream: "http://(?P<server>[^/]+)',
    re.MULTILINE,
)


class Nginx(Proxy):
    """Debian's."""

    configuration = "nginx.conf"
    program = "nginx"

    def command(self, folder, site):
        settings = folder / "nginx.conf"
        settings.write_text(FRAME.format(site=site))
        return [self.program, "-p", folder, "-c", settings, "-e", self.log]

    def posts_reset_as_a_port_closed(self) -> int:
        """Counts the POSTs that got 502 because their connection was made as the port closed.

        The system resets a connection that arrives between a server's last accept and its close.
        nginx cannot know that nobody read the request, so it does not send a POST again. Such a
        reset comes together with that server's first refusal, and the log counts whole seconds.
        """
        closed_at, resets = {}, []
        for error in ERROR.finditer(self.log.read_text()):
            time = datetime.fromisoformat(error["time"].replace("/", "-"))
            if error["cause"] == "Connection refused":
                closed_at.setdefault(error["server"], time)
            elif (
                error["method"] == "POST"
                and error["cause"] in ("Connection reset by peer", "Broken pipe")
                and error["step"] in ("sending request", "reading response")
            ):
                resets.append((error["server"], time))
        return sum(
            server in closed_at and abs(time - closed_at[server]) <= timedelta(seconds=1)
            for server, time in resets
        )


class CurrentNginx(Nginx):
    """conda-forge's, which by default speaks HTTP/1.1 to the servers and keeps its connections."""

    program = "nginx-current"
