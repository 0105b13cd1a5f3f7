"""npx and uvx in two steps: a sandboxed install into a private folder, then a read-only run."""

import hashlib
import json
import re
import shutil
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.launch import HostRequest, Launch
from tui.runtime.util import dirs
from tui.runtime.util.atomic import locked_when_free
from tui.runtime.util.errors import ConfigError, KodaError
from tui.tools.mcp.setup.program import files_of, runtime_of, search_path
from tui.tools.mcp.setup.sources import Sources, npm_sources, settings_in, uv_sources

if TYPE_CHECKING:
    from tui.runtime.sandbox.sandbox import Sandbox

INSTALL_TIMEOUT_S = 600
_NPM_PACKAGE = re.compile(r"((?:@[\w.-]+/)?[\w][\w.-]*)(@[\w.^~<>=*+-]*)?")
_UV_PACKAGE = re.compile(r"([A-Za-z0-9][\w.-]*)(\[[\w, -]*\])?(@[\w.+-]+|[<>=!~][\w.,*<>=!~ +-]+)?")
_UV_INDEXES = ("--index", "--default-index", "--index-url", "-i", "--extra-index-url")


@dataclass(frozen=True)
class Install:
    argv: tuple[str, ...]
    folder: Path
    executable: str  # for npm, empty leaves it to the first package's own manifest
    installer: tuple[Path, ...]  # what the install step reads
    runtime: tuple[Path, ...]  # what the server reads beside its folder
    sources: Sources
    by_name: bool  # no package is a URL, a repository or a folder

    @property
    def files(self) -> Path:
        """The one place that the install step can write."""
        return self.folder / "files"

    @property
    def command(self) -> Path:
        """The link to the server's program. Its path is fixed, and koda makes it last."""
        return self.folder / "run"

    def is_done(self) -> bool:
        return self.command.exists()

    @property
    def program(self) -> tuple[Path, ...]:
        return (*self.runtime, self.folder)

    @property
    def is_npm(self) -> bool:
        return Path(self.argv[0]).name == "npm"

    @property
    def follows_index(self) -> bool:
        """Whether only the index chooses the hosts, as uv installs by name and builds nothing."""
        return self.by_name and not self.is_npm

    def expects(self, host: str, port: int, *, is_first: bool) -> bool:
        """Whether the user has been told of this host."""
        # The first host that the installer reaches is its registry, as no package is loaded yet.
        is_default = is_first and self.by_name and bool(self.sources.default)
        unnamed = port == 443 and (is_default or self.follows_index)
        return unnamed or (host.lower(), port) in self.sources.hosts


def for_npx(command: Path, args: Sequence[str]) -> tuple[Install, tuple[str, ...]]:
    """The install step, and the arguments that are the server's own."""
    options, (first, *rest) = _split("npx", args, ("-p", "--package", "--registry"))
    packages = [value for name, value in options if name != "--registry"]
    npm, node = _find("npm", command, "Node.js"), _find("node", command, "Node.js")
    registry = [f"{name}={value}" for name, value in options if name == "--registry"]
    wanted = [*registry, "--", *(packages or [first])]
    folder = _folder((packages or [first])[0], wanted)
    argv = (str(npm), "install", "--ignore-scripts", "--prefix", str(folder / "files"), *wanted)
    runtime = tuple(files_of(node))
    sources = npm_sources([*options, ("", first)])
    by_name = all(map(_NPM_PACKAGE.fullmatch, packages or [first]))
    executable, installer = first if packages else "", (*runtime, *files_of(npm))
    return Install(argv, folder, executable, installer, runtime, sources, by_name), tuple(rest)


def for_uvx(command: Path, args: Sequence[str]) -> tuple[Install, tuple[str, ...]]:
    valued = ("--from", "--with", "-w", "--python", "-p", "--prerelease", *_UV_INDEXES)
    options, (first, *rest) = _split("uvx", args, valued)
    package = dict(options).get("--from", first)
    named = _UV_PACKAGE.fullmatch(first)
    if not named:
        raise ConfigError(f"Name the command in {first}, as in: uvx --from {first} COMMAND")
    packages = [package, *(value for name, value in options if name in ("--with", "-w"))]
    by_name = all(map(_UV_PACKAGE.fullmatch, packages))
    uv, python = _find("uv", command, "uv"), Path(sys.executable).resolve()
    wanted = [f"{name}={value}" for name, value in options if name != "--from"]
    wanted += ["--no-build"] * by_name + ["--", package]
    folder = _folder(named[1], [*wanted, first, str(python)])
    argv = (str(uv), "tool", "install", "--compile-bytecode", *wanted)
    runtime = tuple(runtime_of(python))
    sources, installer = uv_sources(options), (*runtime, *files_of(uv))
    return Install(argv, folder, named[1], installer, runtime, sources, by_name), tuple(rest)


async def run_install(
    install: Install,
    sandbox: "Sandbox",
    *,
    origin: str,
    confined: bool,
    output: Callable[[bytes], None],
    ask_host: Callable[[str, int], Awaitable[bool]],
) -> None:
    """Does nothing if the package is installed, even if another koda has just done that."""
    turns = count()

    async def allow(request: HostRequest) -> bool:
        host, port = request.host, request.port
        if request.address:  # The name leads to this machine, which the user has not been told.
            return await ask_host(request.address, port)
        is_expected = install.expects(host, port, is_first=next(turns) == 0)
        return is_expected or await ask_host(host, port)

    async with locked_when_free(install.folder):
        if await anyio.to_thread.run_sync(install.is_done):
            return
        env = await anyio.to_thread.run_sync(_prepare, install)
        policy = Policy(write_paths=(install.files,)) if confined else None
        launch = Launch(
            install.argv,
            origin,
            policy,
            "absent",
            env,
            install.installer,
            ask_host=allow,
            private_mirrors=True,
        )
        with anyio.move_on_after(INSTALL_TIMEOUT_S) as limit:
            async with sandbox.spawn(launch) as process:
                async for chunk in process.stdout:
                    output(chunk)
                status = await process.wait()
        if limit.cancelled_caught:
            raise KodaError(f"its install step took over {INSTALL_TIMEOUT_S} s")
        if status:
            raise KodaError(f"its install step failed with status {status}")
        await anyio.to_thread.run_sync(_link_command, install)


def _split(
    tool: str, args: Sequence[str], valued: Sequence[str]
) -> tuple[list[tuple[str, str]], list[str]]:
    """Splits the launcher's install options from the package and what follows it."""
    options, rest = [], list(args)
    while rest and rest[0].startswith("-"):
        name, has_value, value = rest.pop(0).partition("=")
        if name in valued:
            options.append((name, value if has_value or not rest else rest.pop(0)))
        elif name not in ("--", "-y", "--yes", "-q", "--quiet", "--silent", "--refresh"):
            raise ConfigError(
                f"koda can't pass {name} to {tool}. Leave it out, or install the server "
                "yourself and give its absolute path as the command."
            )
    if not rest:
        raise ConfigError(f"{tool} needs a package. Name it in the server's args.")
    return options, rest


def _find(name: str, command: Path, product: str) -> Path:
    """Looks beside a launcher that was given by its path, and otherwise on PATH."""
    beside = command.is_absolute() and shutil.which(name, path=command.parent)
    if found := beside or shutil.which(name):
        return Path(found).absolute()
    raise ConfigError(f"{name} is not on PATH. Install {product}, which {command.name} is part of.")


def _folder(package: str, recipe: Sequence[str]) -> Path:
    named = _NPM_PACKAGE.fullmatch(package)
    label = named[1].rpartition("/")[2][:40] if named else "package"
    digest = hashlib.sha256(json.dumps(recipe).encode()).hexdigest()
    return dirs.data_dir() / "servers" / f"{label}-{digest[:12]}"


def _prepare(install: Install) -> dict[str, str]:
    """Clears a failed attempt, and returns the environment for the next."""
    shutil.rmtree(install.files, ignore_errors=True)
    install.files.mkdir()
    return settings_in(install.files) | {
        "PATH": search_path(install.installer),
        "NPM_CONFIG_AUDIT": "false",
        "NPM_CONFIG_FUND": "false",
        "UV_TOOL_DIR": str(install.files / "tools"),
        "UV_TOOL_BIN_DIR": str(install.files / "bin"),
        "UV_PYTHON_INSTALL_DIR": str(install.files / "python"),
        "UV_NO_CACHE": "1",
    }


def _link_command(install: Install) -> None:
    folder = install.files / ("node_modules/.bin" if install.is_npm else "bin")
    name = install.executable or _npm_executable(install.files)
    if not (folder / name).is_file():
        has = ", ".join(sorted(path.name for path in folder.glob("*"))) or "none"
        raise KodaError(f"its package has no command {name} (it has: {has})")
    install.command.unlink(missing_ok=True)
    install.command.symlink_to(folder.relative_to(install.folder) / name)


def _npm_executable(files: Path) -> str:
    """Chooses as npx does: the package's only program, or else the one with its name."""
    package: str = next(iter(json.loads((files / "package.json").read_bytes())["dependencies"]))
    manifest = files / "node_modules" / package / "package.json"
    commands = json.loads(manifest.read_bytes()).get("bin")
    if isinstance(commands, dict) and len(set(commands.values())) == 1:
        package = next(iter(commands))
    return package.rpartition("/")[2]
