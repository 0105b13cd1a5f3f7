"""The package registries that the user's own settings name. It blocks."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from tui.runtime.protocol.policy import canonical_host
from tui.runtime.sandbox.host_files import folder_from, read_settings
from tui.runtime.util import network_log

# A registry's name, the variables that choose its hosts, and the files below home that do.
_SETTINGS = {
    "Python": ("PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_DEFAULT_INDEX UV_INDEX UV_INDEX_URL",
               "{config}/pip/pip.conf .pip/pip.conf /etc/pip.conf {config}/uv/uv.toml"),
    "npm": ("NPM_CONFIG_REGISTRY npm_config_registry YARN_REGISTRY", ".npmrc .yarnrc .yarnrc.yml"),
    "Rust": ("", "{cargo}/config.toml"),
    "Go": ("GOPROXY", "{config}/go/env"),
}  # fmt: skip
_URL = re.compile(r"https?://[^\s\"',|]+")
_NOT_A_SOURCE = re.compile(r"(?im)^\s*([#;]|(https?[-_]?)?proxy\b).*")


def registry_of(host: str) -> tuple[str, tuple[str, ...]]:
    """The name of the registry that this host serves, and all of its hosts with their ports."""
    config, cargo = folder_from("XDG_CONFIG_HOME", ".config"), folder_from("CARGO_HOME", ".cargo")
    for name, (variables, files) in _SETTINGS.items():
        paths = (Path.home() / file.format(config=config, cargo=cargo) for file in files.split())
        texts = [
            *(os.environ.get(each, "") for each in variables.split()),
            *map(read_settings, paths),
        ]
        found: dict[tuple[str, int], None] = {}
        for url in _URL.findall(_NOT_A_SOURCE.sub("", "\n".join(texts))):
            with suppress(ValueError):
                parts = urlsplit(url)
                port = parts.port or (443 if parts.scheme == "https" else 80)
                found[canonical_host(parts.hostname or ""), port] = None
        if any(each == host for each, _ in found):
            return name, tuple(network_log.address(*each) for each in found)
    return "", ()


def is_in_hosts_file(host: str) -> bool:
    return host in re.sub("#.*", "", read_settings(Path("/etc/hosts"))).lower().split()
