"""Runs Caddy on loopback with the Caddyfile."""

from pathlib import Path

from deploy.proxy import Proxy

# Caddy takes a site's address as a name to match, and would listen on every interface.
GLOBAL_OPTIONS = """{
	default_bind 127.0.0.1
	admin off
	auto_https off
	persist_config off
}
"""

HEALTH_CHECK = ["health_uri /readyz", "health_interval 500ms", "health_timeout 2s"]


class Caddy(Proxy):
    """It has no update check or telemetry to turn off."""

    configuration = "Caddyfile"

    def command(self, folder: Path, site: str) -> list[str | Path]:
        settings = folder / "Caddyfile"
        settings.write_text(GLOBAL_OPTIONS + site)
        return ["caddy-current", "run", "--config", settings]
