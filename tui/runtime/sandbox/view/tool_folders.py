"""The folders under home where package managers keep what the user has installed.

A command reads them, but its writes go to a private folder of the project's, so it cannot plant
code that the user's own tools would run. On the namespace tier, the private folder is laid over the
user's at the real path. On the other tiers, a variable points the tool at the private folder, which
is filled with links to the user's. All of it blocks.
"""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from tui.runtime.sandbox.helper.wire import within
from tui.runtime.sandbox.host_files import folder_from, trace
from tui.runtime.sandbox.view.environment import NO_RETRIES
from tui.runtime.sandbox.view.layout import Layout
from tui.runtime.util import dirs
from tui.runtime.util.text import read_settings

MAX_COPIED_BYTES = 64 * 1024  # Tools rewrite small index files, so those are not linked.
_WHOLE = (".",)


@dataclass(frozen=True)
class ToolHome:
    variable: str  # moves the folder
    default: str  # below home
    signs: str  # its programs, and the files that show that a project uses it
    shared: tuple[str, ...] = _WHOLE  # the parts that hold packages and no logins
    read_only: tuple[str, ...] = ()  # the parts where a private change would mislead the user
    package: str = ""  # matches the name of one package's folder; if empty, nothing is linked
    is_fixed: bool = False  # the tool records the folder's path in the project
    option: str = ""  # the variable holds this option, and not the bare path


def _installation(variable: str, default: str, signs: str) -> ToolHome:
    return ToolHome(variable, default, signs, shared=(), read_only=_WHOLE, is_fixed=True)


_NPM, _UV = "npm npx package.json", "uv uvx uv.lock"
_PNPM_STORE = "npm_config_store_dir"
_POETRY = "poetry poetry.lock"
TOOLS = (
    ToolHome("XDG_CACHE_HOME", ".cache", "", shared=()),
    ToolHome("PIP_CACHE_DIR", "{cache}/pip", "pip", shared=()),
    ToolHome("UV_CACHE_DIR", "{xdg_cache}/uv", _UV),
    ToolHome("UV_TOOL_DIR", "{data}/uv/tools", _UV, package="."),
    _installation("UV_PYTHON_INSTALL_DIR", "{data}/uv/python", _UV),
    ToolHome("POETRY_CACHE_DIR", "{cache}/pypoetry", _POETRY, shared=()),
    _installation("POETRY_VIRTUALENVS_PATH", "{cache}/pypoetry/virtualenvs", _POETRY),
    _installation("WORKON_HOME", "{data}/virtualenvs", "pipenv Pipfile"),
    ToolHome(
        "PRE_COMMIT_HOME", "{xdg_cache}/pre-commit", "pre-commit .pre-commit-config.yaml",
        package="^repo",
    ),
    ToolHome("NPM_CONFIG_CACHE", ".npm", _NPM, ("_cacache", "_npx"), package="^node_modules$"),
    ToolHome(_PNPM_STORE, "{pnpm}/store", "pnpm pnpm-lock.yaml", is_fixed=True),
    ToolHome("YARN_CACHE_FOLDER", "{cache}/yarn", "yarn yarn.lock", package="^npm-"),
    ToolHome("YARN_GLOBAL_FOLDER", ".yarn/berry", ".yarnrc.yml", is_fixed=True),
    ToolHome("COREPACK_HOME", "{xdg_cache}/node/corepack", "corepack package.json", package=r"^\d"),
    ToolHome("BUN_INSTALL_CACHE_DIR", ".bun/install/cache", "bun bunx bun.lock", package=r"@\d"),
    ToolHome("DENO_DIR", "{cache}/deno", "deno deno.json"),
    ToolHome("PLAYWRIGHT_BROWSERS_PATH", "{cache}/ms-playwright", "", package=r"-\d+$"),
    ToolHome("PUPPETEER_CACHE_DIR", ".cache/puppeteer", "package.json", package=r"-\d"),
    ToolHome("CYPRESS_CACHE_FOLDER", "{cache}/Cypress", "package.json", package=r"^\d"),
    ToolHome(
        "CARGO_HOME", ".cargo", "cargo Cargo.toml", ("registry", "git"), ("bin",),
        package=r"-\d+\.\d+\.\d+|^[0-9a-f]{7}$",
    ),
    ToolHome("GOPATH", "go", "go go.mod", ("pkg",), ("bin",), package=r"@v\d"),
    ToolHome("GOMODCACHE", "", "go go.mod", package=r"@v\d"),
    ToolHome("GOCACHE", "{cache}/go-build", "go go.mod"),
    ToolHome(
        "MAVEN_OPTS", ".m2/repository", "mvn mvnw pom.xml", package=r"^\d+\.",
        option="-Dmaven.repo.local=",
    ),
    ToolHome("MAVEN_USER_HOME", ".m2", "mvnw", ("wrapper",), package="^[0-9a-f]{8,}$"),
    ToolHome("GRADLE_USER_HOME", ".gradle", "gradle gradlew", ("caches", "wrapper", "jdks")),
    ToolHome("NUGET_PACKAGES", ".nuget/packages", "dotnet", package=r"^\d+\."),
)  # fmt: skip


def users_folder(tool: ToolHome) -> str:
    """Empty if the tool has no such folder."""
    chosen = os.environ.get(tool.variable) or os.environ.get(tool.variable.lower(), "")
    if tool.variable == _PNPM_STORE and not chosen:
        files = (folder_from("XDG_CONFIG_HOME", ".config") / "pnpm/rc", Path.home() / ".npmrc")
        named = re.findall(r"(?m)^store-dir *= *(\S+)", "\n".join(map(read_settings, files)))
        chosen = os.path.expanduser(named[0]) if named else ""
    if chosen.startswith("/") and not tool.option:
        return chosen.partition(":")[0]
    cache, data = (
        folder_from("XDG_CACHE_HOME", ".cache"),
        folder_from("XDG_DATA_HOME", ".local/share"),
    )
    on_mac = sys.platform == "darwin"
    default = tool.default.format(
        cache="Library/Caches" if on_mac else cache,
        xdg_cache=cache,
        data=data,
        pnpm=folder_from("PNPM_HOME", "Library/pnpm" if on_mac else f"{data}/pnpm"),
    )
    return default and str(Path.home() / default)


def holds_only_packages(folder: Path) -> bool:
    """Whether an installer could fill it again, so that a command can lose no work there."""
    shared = (Path(users_folder(tool), part) for tool in TOOLS for part in tool.shared)
    whole = (Path(users_folder(tool)) for tool in TOOLS if tool.is_fixed)
    return folder in {*shared, *whole}


class ToolFolders:
    def __init__(self, lasting: Path, session: Path, may_show: Callable[[str], bool]) -> None:
        """`lasting` is the project's. `session` takes the writes of the lower tiers' read calls."""
        self._lasting, self._session, self._may_show = lasting, session, may_show
        self._linked: set[Path] = set()
        self._known: list[tuple[ToolHome, str, dict[str, str], bool]] = []

    def look_up(self) -> None:
        """Finds each tool's folder and the links on the way to it, and whether it is on PATH."""
        self._known = [
            (tool, *trace(folder), any(map(shutil.which, tool.signs.split()[:1])))
            for tool in TOOLS
            if (folder := users_folder(tool)) and self._may_show(folder)
        ]

    def lay_over(self, layout: Layout, words: set[str], real: Sequence[str]) -> None:
        """For the namespace tier. Below the `real` folders, a command uses the user's own files."""
        view = layout.view
        for tool, folder, is_installed, is_used in self._shown(layout, words):
            if tool.read_only == _WHOLE:
                continue
            if tool.variable == _PNPM_STORE and is_used:
                # pnpm would pick another store, because it cannot make hard links from this one.
                layout.env |= dict.fromkeys((tool.variable, "pnpm_config_store_dir"), folder)
            parts = [folder, *(f"{folder}/{part}" for part in tool.shared if part != ".")]
            for path in parts:
                if any(within(path, top) for top in real):
                    continue
                is_inside = any(within(path, top) for top in layout.private)
                if view.at(path) == "read" and os.path.isdir(path):
                    layout.private[path] = [self._upper(path), path]
                elif path == folder and (is_installed or is_used) and not is_inside:
                    layout.private[path] = [self._upper(path)]
        own = os.path.realpath(dirs.cache_dir())
        if stack := layout.private.get(os.path.dirname(own)):
            with suppress(FileExistsError):
                os.mkdir(f"{stack[0]}/{os.path.basename(own)}")
            view.layers[own] = "hide"

    def point_at(self, layout: Layout, words: set[str], real: Sequence[str], writes: bool) -> None:
        """For the lower tiers."""
        lasting = dirs.private(self._lasting / "linked")
        own = lasting if writes else dirs.private(self._session / "read-calls")
        layout.view.layers |= {str(lasting): "read", str(own): "write"}
        if writes:  # Later read calls have to find what this one installs.
            self._linked = {path for path in self._linked if path.parent == lasting}
        layout.env["XDG_CACHE_HOME"] = f"{own}/xdg_cache_home"
        for tool, folder, _, is_used in self._shown(layout, words):
            private = own / tool.variable.lower()
            is_granted = any(within(folder, top) for top in real)
            if tool.is_fixed:
                layout.env |= {tool.variable: folder} if is_used else {}
                if tool.variable == _PNPM_STORE and is_used and not is_granted:
                    layout.env |= NO_RETRIES
            elif not is_granted:
                before = f"{os.environ.get(tool.variable, '')} " if tool.option else ""
                layout.env[tool.variable] = f"{before}{tool.option}{private}".strip()
                if is_used and private not in self._linked:
                    self._linked.add(private)
                    sources = [folder] if writes else [f"{lasting}/{private.name}", folder]
                    _fill(private, tool, sources)
            elif not tool.option:
                layout.env[tool.variable] = folder

    def _shown(self, layout: Layout, words: set[str]) -> Iterator[tuple[ToolHome, str, bool, bool]]:
        """Makes the user's packages readable. Also yields whether each is installed, and used."""
        for tool, folder, links, is_installed in self._known:
            is_used = not tool.signs or not words.isdisjoint(tool.signs.split())
            if tool.is_fixed and is_used and is_installed and not os.path.lexists(folder):
                with suppress(OSError):  # The grant that a failure offers needs a folder to name.
                    os.makedirs(folder)
            layout.view.links |= links
            for part in (*tool.shared, *tool.read_only):
                path = folder if part == "." else f"{folder}/{part}"
                if os.path.isdir(path) and not os.path.islink(path):
                    layout.tool_folders.append(path)
                    if layout.view.at(path) is None:
                        layout.view.layers[path] = "read"
            yield tool, folder, is_installed, is_used

    def _upper(self, path: str) -> str:
        upper = f"{self._lasting}/upper/{dirs.folder_key(Path(path))[:12]}"
        if not os.path.isdir(upper):
            dirs.private(Path(upper))
        return upper


def _fill(private: Path, tool: ToolHome, sources: Sequence[str]) -> None:
    """Commands write in `private`, so no link is followed in it or in a source."""
    if not tool.package:
        return
    parts = None if tool.shared == _WHOLE else {*tool.shared, *tool.read_only, "config.toml"}
    parts = parts and parts - {"_cacache"}  # npm's downloads are too many small files to link.
    parent = os.open(private.parent, os.O_RDONLY)
    try:
        for source in sources:
            with suppress(OSError):
                _mirror(source, None, source, private.name, parent, tool, parts)
    finally:
        os.close(parent)


def _mirror(
    path: str,
    source_at: int | None,
    source_name: str,
    name: str,
    target_at: int,
    tool: ToolHome,
    parts: set[str] | None = None,
) -> None:
    """Makes a folder that holds a link to each package of `path`, and copies of its small files."""
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    with ExitStack() as held:
        held.callback(os.close, source := os.open(source_name, flags, dir_fd=source_at))
        with suppress(FileExistsError):
            os.mkdir(name, dir_fd=target_at)
        held.callback(os.close, target := os.open(name, flags, dir_fd=target_at))
        present = {entry.name: entry for entry in os.scandir(target)}
        for entry in present.values():
            if entry.is_symlink() and not (entry.is_dir() or entry.is_file()):
                os.unlink(entry.name, dir_fd=target)  # The user has removed that package.
        for entry in os.scandir(source):
            if parts is not None and entry.name not in parts:
                continue
            below = f"{path}/{entry.name}"
            is_linked = entry.name in (*tool.read_only, "config.toml") or entry.is_symlink()
            with suppress(OSError):
                if is_linked or (entry.is_dir() and re.search(tool.package, entry.name)):
                    os.symlink(below, entry.name, dir_fd=target)
                elif entry.is_dir():
                    _mirror(below, source, entry.name, entry.name, target, tool)
                elif entry.stat().st_size > MAX_COPIED_BYTES:
                    os.symlink(below, entry.name, dir_fd=target)
                elif entry.is_file() and _is_newer(entry, present.get(entry.name)):
                    _copy(entry.name, source, target)


def _is_newer(entry: os.DirEntry[str], copy: os.DirEntry[str] | None) -> bool:
    return not copy or entry.stat().st_mtime > copy.stat(follow_symlinks=False).st_mtime


def _copy(name: str, source: int, target: int) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=target)
    reading = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=source)
    with open(reading, "rb") as original:
        mode = os.fstat(reading).st_mode & 0o777
        with open(
            os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=target), "wb"
        ) as copy:
            copy.write(original.read(MAX_COPIED_BYTES))
