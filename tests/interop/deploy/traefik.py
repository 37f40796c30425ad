"""Runs Traefik on loopback with traefik.yml."""

from pathlib import Path

from deploy.proxy import Proxy

HEALTH_CHECK = ["healthCheck: { path: /readyz, interval: 500ms, timeout: 2s }"]


class Traefik(Proxy):
    """Its API, dashboard and certificate resolvers are off unless they are asked for."""

    configuration = "traefik.yml"

    def command(self, folder: Path, site: str) -> list[str | Path]:
        # Under its own name, Traefik would take the file for its static configuration.
        routes = folder / "routes.yml"
        routes.write_text(site)
        return [
            "traefik-current",
            "--global.checkNewVersion=false",
            "--global.sendAnonymousUsage=false",
            f"--entryPoints.public.address={self.address}",
            f"--providers.file.filename={routes}",
            "--providers.file.watch=false",
        ]
