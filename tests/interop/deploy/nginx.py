"""Runs nginx on loopback with nginx.conf."""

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


class Nginx(Proxy):
    """Debian's."""

    configuration = "nginx.conf"
    program = "nginx"

    def command(self, folder, site):
        settings = folder / "nginx.conf"
        settings.write_text(FRAME.format(site=site))
        return [self.program, "-p", folder, "-c", settings, "-e", self.log]


class CurrentNginx(Nginx):
    """conda-forge's, which by default speaks HTTP/1.1 to the servers and keeps its connections."""

    program = "nginx-current"
