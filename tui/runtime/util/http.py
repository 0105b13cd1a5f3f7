"""The one way that koda's own process makes HTTP requests, so that each is in the log."""

import os
from typing import Any

import httpx2

from tui import __version__
from tui.runtime.util import network_log


def target(url: httpx2.URL) -> str:
    return network_log.address(url.host, url.port or (443 if url.scheme == "https" else 80))


def client(origin: str, **options: Any) -> httpx2.AsyncClient:
    async def log(request: httpx2.Request) -> None:
        network_log.record(origin, target(request.url))

    for name in ("all_proxy", "https_proxy", "http_proxy"):
        for variable in (name, name.upper()):
            # GNOME writes socks:// for SOCKS 5, and httpx refuses to start with that spelling.
            if (value := os.environ.get(variable, "")).startswith("socks://"):
                os.environ[variable] = value.replace("socks", "socks5", 1)
    made = httpx2.AsyncClient(**options)
    made.headers["user-agent"] = f"koda/{__version__}"
    made.event_hooks["request"].append(log)
    return made
