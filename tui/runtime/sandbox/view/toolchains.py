"""What every command may read: the system, and the toolchains on PATH."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from tui.runtime.sandbox.host_files import folder_from
from tui.runtime.util.text import read_settings
from tui.runtime.workspace.workspace import Workspace

_SYSTEM = """/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /snap /nix/store /gnu/store
    /run/current-system /sys/devices/system/cpu /sys/fs/cgroup /sys/kernel/mm/transparent_hugepage
    /var/lib/ca-certificates /System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes
    /Library/Apple /Library/Developer /Library/Frameworks /Library/Java /Library/Perl
    /Library/Preferences/com.apple.dt.Xcode.plist /Applications/Xcode.app /private/var/db/dyld
    /private/var/db/timezone /private/var/select /private/var/db/xcode_select_link"""
SYSTEM = tuple(_SYSTEM.split())
XCODE_LINK = "/private/var/db/xcode_select_link"
# Homebrew and MacPorts keep the user's databases in var, and their passwords in etc.
PACKAGE_PREFIXES = ("/opt/homebrew", "/usr/local", "/opt/local")
# The parts of an installation that hold code. Its other parts may hold settings and tokens.
_CODE = "bin lib lib64 libexec include pyvenv.cfg conda-meta ssl"
_ALSO_BESIDE = {"go.env": "go.env VERSION pkg src", "release": "release conf jmods"}  # Go, a JDK
_OF_RUSTUP = "toolchains settings.toml update-hashes"  # it would try to make the last
_VENVS = (".venv", "venv", "env")
_MANAGED = "shims bin libexec plugins pyenv.d rbenv.d versions version installs"
_CERTIFICATE_VARIABLES = """SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT
    NODE_EXTRA_CA_CERTS CARGO_HTTP_CAINFO GIT_SSL_CAINFO NPM_CONFIG_CAFILE"""
CERTIFICATE_VARIABLES = tuple(_CERTIFICATE_VARIABLES.split())
_CREDENTIAL = re.compile(
    r"token|passw|passphrase|secret|_auth|authorization|api.?key|://[^/\s]*@", re.IGNORECASE
)


def holds_credential(text: str) -> bool:
    return bool(_CREDENTIAL.search(text))


def search_path() -> list[Path]:
    return [Path(entry) for entry in os.get_exec_path() if entry.startswith("/")]


def certificates() -> list[Path]:
    named = (Path(os.environ.get(name, "")) for name in CERTIFICATE_VARIABLES)
    return [path for path in named if path.is_absolute()]


def system_folders() -> list[str]:
    """With the Xcode that is in use, which may be a beta or have a version in its name."""
    chosen = map(os.path.realpath, (XCODE_LINK, os.environ.get("DEVELOPER_DIR") or "/"))
    apps = (re.match(r"/.*?\.app(?=/|$)", path) for path in chosen)
    return [*SYSTEM, *(app[0] for app in apps if app)]


def private_system_files() -> list[str]:
    """The parts of the system folders that hold data and not code."""
    data = filter(os.path.isdir, (f"{prefix}/var" for prefix in PACKAGE_PREFIXES))
    settings = ("/etc", *(f"{prefix}/etc" for prefix in PACKAGE_PREFIXES))
    return [*map(os.path.realpath, data), *(p for top in settings for p in closed_to_others(top))]


@cache
def closed_to_others(root: str) -> tuple[str, ...]:
    """What this user can read and others cannot. For root, that includes password hashes."""
    found, stack = [], [os.path.realpath(root)]
    while stack:
        with suppress(OSError), os.scandir(stack.pop()) as entries:
            for entry in (entry for entry in entries if not entry.is_symlink()):
                if not entry.stat().st_mode & stat.S_IROTH:
                    if os.access(entry.path, os.R_OK):
                        found.append(entry.path)
                elif entry.is_dir():
                    stack.append(entry.path)
    return tuple(found)


def _parts(folder: Path, names: str) -> list[Path]:
    return [folder / name for name in names.split()]


def _is_system(path: Path) -> bool:
    return not path.is_relative_to(Path.home()) and any(map(path.is_relative_to, SYSTEM))


def base_python(venv: Path) -> Iterator[Path]:
    """A command can write pyvenv.cfg, so it is believed only where a real Python stands."""
    home = re.search(r"^home *= *(/.*)$", read_settings(venv / "pyvenv.cfg"), re.MULTILINE)
    if home:
        prefix = Path(home[1].strip()).parent
        with suppress(OSError, ValueError):
            if any(prefix.glob("lib/py*/os.py")):
                yield from _parts(prefix, _CODE)


def _installation(programs: Path) -> Iterator[Path]:
    """What the programs in this folder need."""
    home, prefix = Path.home(), programs.parent
    if home.is_relative_to(programs):
        return
    yield programs
    if programs.name == "shims":  # pyenv, rbenv, asdf, mise
        yield from _parts(prefix, _MANAGED)
        yield from _parts(home, ".tool-versions .python-version .config/mise/config.toml")
    elif programs.name == "bin" and prefix != home:
        yield from _parts(prefix, _CODE)
        yield from base_python(prefix)
        if prefix != home / ".local":  # whose share/ is every application's data
            yield prefix / "share"
        for sign, parts in _ALSO_BESIDE.items():
            yield from _parts(prefix, parts) if os.path.isfile(prefix / sign) else ()
    if os.path.lexists(programs / "rustup"):
        yield from _parts(folder_from("RUSTUP_HOME", ".rustup"), _OF_RUSTUP)


def _linked_programs(folder: Path) -> Iterator[Path]:
    """What pipx, uv, npm and Homebrew link into a folder on PATH."""
    with suppress(OSError, RuntimeError):
        links = [link for link in folder.iterdir() if link.is_symlink() and link.is_file()]
        for link in (link for link in links if os.access(link, os.X_OK)):
            yield link
            target = link.resolve()
            packages = [above for above in target.parents if above.name == "node_modules"]
            if packages:
                yield packages[-1]
            elif "Cellar" in target.parts:
                yield from _parts(folder.parent, "Cellar opt")
            elif target.parent.name == "bin":
                yield from _installation(target.parent)


def _venvs(workspace: Workspace) -> list[Path]:
    return [top / name for top in dict.fromkeys((workspace.root, workspace.top)) for name in _VENVS]


def toolchains(workspace: Workspace) -> list[Path]:
    found: list[Path] = []
    venvs = _venvs(workspace)
    for folder in dict.fromkeys(map(workspace.in_copy, search_path())):
        if folder.is_relative_to(workspace.top) and workspace.top != Path.home():
            venvs.append(folder.parent)  # The agent can change its links, so they are not followed.
        elif not _is_system(folder):
            found += [*_installation(folder), *_linked_programs(folder)]
        elif folder.is_relative_to("/usr/local"):
            found += _linked_programs(folder)
    found += [path for venv in venvs for path in base_python(venv)]
    settings = (
        folder_from("CARGO_HOME", ".cargo") / "config.toml",
        *_parts(folder_from("XDG_CONFIG_HOME", ".config"), "go/env pnpm/rc pypoetry/config.toml"),
        *_parts(Path.home(), ".m2/settings.xml .yarnrc .yarnrc.yml"),
    )
    found += [file for file in settings if not holds_credential(read_settings(file))]
    return list(dict.fromkeys(found))


def editable_sources(workspace: Path, module: str) -> Iterator[str]:
    """Where a virtual environment looks for this module, if it was installed as editable."""
    for venv in {*(workspace / name for name in _VENVS), *(path.parent for path in search_path())}:
        for packages in venv.glob("lib/*/site-packages"):
            for file in (*packages.glob("*.pth"), *packages.glob("__editable__*.py")):
                for folder in re.findall(r"(?m)(?:^|')(/[^'\n\0]*)", read_settings(file)):
                    places = (f"{folder}/{module}", f"{folder}/{module}.py")
                    if folder.endswith(f"/{module}") or any(map(os.path.exists, places)):
                        yield os.path.realpath(folder)


def fingerprint(workspace: Workspace, settings: list[Path]) -> tuple[object, ...]:
    """Changes when `toolchains` may have, or one of these files."""
    venvs = [venv / "pyvenv.cfg" for venv in _venvs(workspace)]
    stamps: list[object] = [os.environ.get("PATH"), os.environ.get("HOME")]
    for path in (*os.get_exec_path(), *map(str, venvs + settings)):
        with suppress(OSError):
            stamps.append(os.stat(path).st_mtime_ns)
    return tuple(stamps)
