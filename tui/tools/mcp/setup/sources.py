"""Where an install step downloads from, worked out before it runs so that the user can see it."""

import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tui.runtime.sandbox.view.environment import registry_settings
from tui.runtime.util.text import read_settings

SYSTEM_NPMRC = (Path("/etc/npmrc"), Path("/usr/etc/npmrc"), Path("/usr/local/etc/npmrc"))
SYSTEM_UV_TOML = Path("/etc/uv/uv.toml")
_VARIABLE = re.compile(
    r"NPM_CONFIG_REGISTRY|UV_(DEFAULT_INDEX|(EXTRA_)?INDEX(_URL)?|NATIVE_TLS|SYSTEM_CERTS"
    r"|HTTP_(TIMEOUT|RETRIES))",
    re.IGNORECASE,
)
_URL = re.compile(r"(https?)://(?:[^/\s]*@)?([\w.-]+)(?::(\d{1,5}))?", re.IGNORECASE)
_NPM_SETTING = re.compile(r"^[ \t]*((?:@\S+:)?registry)[ \t]*=(.*)", re.MULTILINE)
_REPLACES_THE_DEFAULT = re.compile(
    r"(--|npm_config_|uv_)?(registry|default.index|index.url)|-i", re.IGNORECASE
)
Setting = tuple[str, str]  # an option, a variable or a key, and its value


@dataclass(frozen=True)
class Sources:
    hosts: tuple[tuple[str, int], ...]  # that the entry or the user's settings name
    default: str  # the installer's built-in registry in words, unless a setting replaces it

    def __str__(self) -> str:
        named = [host if port == 443 else f"{host}:{port}" for host, port in self.hosts]
        return " and ".join(filter(None, (*named, self.default)))


def settings_in(folder: Path) -> dict[str, str]:
    """The variables, and copies of the files, that choose the user's mirrors. No login is kept."""
    chosen = {name: value for name, value in os.environ.items() if _VARIABLE.fullmatch(name)}
    bare = {name: re.sub(r"(?<=://)[^/\s]*@", "", value) for name, value in chosen.items()}
    return bare | registry_settings(folder)


def npm_sources(given: Sequence[Setting]) -> Sources:
    variables, text = _users("npm", "NPM_CONFIG_USERCONFIG")
    text = "\n".join((text, *map(read_settings, SYSTEM_NPMRC)))
    return _sources([*given, *variables, *_NPM_SETTING.findall(text)], "npm's public registry")


def uv_sources(given: Sequence[Setting]) -> Sources:
    variables, text = _users("uv", "UV_CONFIG_FILE")
    try:
        table: Any = tomllib.loads(text or read_settings(SYSTEM_UV_TOML))
        filed = [(key, str(table[key])) for key in ("index-url", "extra-index-url") if key in table]
        for index in table.get("index", ()):
            filed.append(("default-index" if index.get("default") else "index", index["url"]))
    except (ValueError, LookupError, TypeError, AttributeError):
        filed = []  # uv stops at such a file, and says what is wrong with it
    return _sources([*given, *variables, *filed], "PyPI")


def _users(installer: str, file_variable: str) -> tuple[list[Setting], str]:
    """The variables and the file that the installer will be given."""
    with TemporaryDirectory() as folder:
        env = settings_in(Path(folder))
        text = read_settings(Path(env.pop(file_variable, "")))
    return [each for each in sorted(env.items()) if each[0].lower().startswith(installer)], text


def _sources(settings: Sequence[Setting], default: str) -> Sources:
    hosts = [
        (host.lower(), int(port or (443 if scheme.lower() == "https" else 80)))
        for _, value in settings
        for scheme, host, port in _URL.findall(str(value))
    ]
    is_replaced = any(value and _REPLACES_THE_DEFAULT.fullmatch(name) for name, value in settings)
    return Sources(tuple(dict.fromkeys(hosts)), "" if is_replaced else default)
