"""Which hosts make up one package registry, so that one answer can cover them all.

No host is built in. They come from the user's own settings, and from the registry itself, whose
index says where its downloads are.
"""

import os
import re
import shutil
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import SplitResult, urljoin, urlsplit

from tui.runtime.protocol.policy import canonical_host
from tui.runtime.sandbox.host_files import folder_from
from tui.runtime.util import network_log
from tui.runtime.util.text import read_settings

MAX_HOPS = 3  # from an index to a link in it, and on through a redirect


@dataclass(frozen=True)
class _Kind:
    name: str
    variables: str  # those that choose its hosts
    files: str  # the same for files, which are below home unless the path is absolute
    programs: str = ""  # those that use it
    page: str = ""  # below the index, a page that links to a download
    usual_index: str = ""  # the index's path where no setting gives it


_KINDS = (
    _Kind(
        "Python", "PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_DEFAULT_INDEX UV_INDEX UV_INDEX_URL",
        "{config}/pip/pip.conf .pip/pip.conf /etc/pip.conf {config}/uv/uv.toml",
        "pip pip3 pipx pipenv uv uvx poetry pdm hatch tox nox pre-commit", "pip/", "/simple",
    ),
    _Kind(
        "npm", "NPM_CONFIG_REGISTRY npm_config_registry YARN_REGISTRY",
        ".npmrc .yarnrc .yarnrc.yml", "npm npx pnpm yarn bun bunx", "npm/latest",
    ),
    _Kind("Rust", "", "{cargo}/config.toml", "cargo", "config.json"),
    _Kind("Go", "GOPROXY", "{config}/go/env"),
)  # fmt: skip
_URL = re.compile(r"https?://[^\s\"',|]+")
_NOT_A_SOURCE = re.compile(r"(?im)^\s*([#;]|(https?[-_]?)?proxy\b).*")
_REDIRECT = re.compile(r"\AHTTP/1\.[01] 30\d(?:.+\n)+?(?i:location): *(\S+)")
_DOWNLOAD = re.compile(
    r'(?:href=|"tarball": *)"([^"\s#]+\.(?:whl|tgz|tar\.gz))[#"]|"dl": *"([^"\s]+)"'
)


def _endpoint(url: SplitResult) -> tuple[str, int] | None:
    with suppress(ValueError, KeyError):
        usual = {"http": 80, "https": 443}[url.scheme]
        return canonical_host(url.hostname or ""), url.port or usual
    return None


def _defaults_of_go(workspace: Path | None) -> str:
    """They are in a file of its installation, which counts only if the agent can't write it."""
    go = shutil.which("go")
    file = Path(go).resolve().parent.parent / "go.env" if go else None
    if not (go and file and workspace) or any(
        p.is_relative_to(workspace) for p in (Path(go), file)
    ):
        return ""
    return read_settings(file).replace("\nGOSUMDB=", "\nGOSUMDB=https://")


def _indexes(kind: _Kind, workspace: Path | None) -> Iterator[tuple[tuple[str, int], str]]:
    """The host and port, and the path, of each index that the user's settings name."""
    config, cargo = folder_from("XDG_CONFIG_HOME", ".config"), folder_from("CARGO_HOME", ".cargo")
    files = (Path.home() / file.format(config=config, cargo=cargo) for file in kind.files.split())
    texts = [os.environ.get(each, "") for each in kind.variables.split()]
    urls = _URL.findall(_NOT_A_SOURCE.sub("", "\n".join([*texts, *map(read_settings, files)])))
    if kind.name == "Go" and not urls:
        urls = _URL.findall(_NOT_A_SOURCE.sub("", _defaults_of_go(workspace)))
    for url in urls:
        with suppress(ValueError):
            if endpoint := _endpoint(parts := urlsplit(url)):
                yield endpoint, parts.path


def registry_of(host: str, workspace: Path | None = None) -> tuple[str, tuple[str, ...]]:
    """The name of the registry that this host serves, and its hosts with their ports. Blocking."""
    for kind in _KINDS:
        found = dict(_indexes(kind, workspace))
        if any(each == host for each, _ in found):
            return kind.name, tuple(network_log.address(*each) for each in found)
    return "", ()


def index_pages(host: str, port: int, command: str) -> list[str]:
    """The paths at which this host, if it is a registry, would link to a download. Blocking."""
    words, pages = set(re.findall(r"[\w-]+", command)), []
    for kind in _KINDS:
        named = dict(_indexes(kind, None))
        is_default = not named and not words.isdisjoint(kind.programs.split())
        if kind.page and (is_default or (host, port) in named):
            index = named.get((host, port), kind.usual_index)
            pages.append(f"{index.rstrip('/')}/{kind.page}")
    return pages


async def download_host(page: str, get: Callable[[str], Awaitable[str]]) -> tuple[str, int] | None:
    """The other host that this page leads to. `get` gives the raw answer for a path beside it."""
    url, own = page, _endpoint(urlsplit(page))
    for _ in range(MAX_HOPS):
        answer = await get(urlsplit(url)._replace(scheme="", netloc="", fragment="").geturl())
        is_found = answer[8:12] == " 200"
        if not (link := _DOWNLOAD.search(answer) if is_found else _REDIRECT.search(answer)):
            break
        url = urljoin(url, link[link.lastindex or 0])
        if (endpoint := _endpoint(urlsplit(url))) != own:
            return endpoint
    return None


def is_in_hosts_file(host: str) -> bool:
    """Blocking."""
    return host in re.sub("#.*", "", read_settings(Path("/etc/hosts"))).lower().split()
