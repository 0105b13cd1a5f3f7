"""Which files make up a server's program: all that it reads beyond the system and its grant."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from tui.runtime.util.errors import ConfigError
from tui.runtime.workspace.secret_files import is_secret

MAX_INTERPRETERS = 4  # as the kernel allows for a script that names a script
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_JAVASCRIPT = re.compile(r"node(js)?|bun|deno")
_OTHERS = re.compile(r"(ruby|perl|php|lua)[\d.]*|(ba|z|da)?sh|java|dotnet")
_SHIM = re.compile(r"/\.?(?:(pyenv|rbenv|nodenv|asdf|mise)/shims|(volta)/bin)/[^/]+\Z")
_TAKE_A_VALUE = frozenset(
    {"-X", "-W", "-r", "-cp", "--require", "--import", "--loader", "--env-file", "--config"}
)


# Unlike Path's methods, these never raise: an argument may be any text at all.
is_file, is_folder = os.path.isfile, os.path.isdir


def at_home(text: str) -> str:
    return f"{Path.home()}{text[1:]}" if text == "~" or text.startswith("~/") else text


def files_of(executable: Path, args: Sequence[str] = ()) -> list[Path]:
    """The executable, its interpreter and packages, and the script it runs. It reads the disk."""
    chain = [executable]
    while len(chain) <= MAX_INTERPRETERS and (interpreter := _interpreter_of(chain[-1])):
        chain.append(interpreter)
    scripts = chain[:-1]
    if not scripts and (index := script_index(executable, args)) is not None:
        script = Path(at_home(args[index]))
        if script.is_absolute() and is_file(script) and not is_secret(script.resolve()):
            scripts = [script]
    found = [form for path in scripts for form in (path, path.resolve())] + runtime_of(chain[-1])
    real = chain[-1].resolve()
    if _PYTHON.fullmatch(real.name):
        found += _python_packages(chain[-1])
    elif _JAVASCRIPT.fullmatch(real.name) and scripts:
        found += _node_packages(scripts[-1].resolve())
    elif real.name == "uv":
        found += _uv_project(args)
    return list(dict.fromkeys(found))


def runtime_of(executable: Path) -> list[Path]:
    """An executable, and if it is an interpreter, the libraries that came with it."""
    real = executable.resolve()
    has_prefix = _is_interpreter(real) and real.parent.name == "bin"
    prefix = real.parent.parent
    libraries = (*_folders(prefix, "lib", "lib64", "ssl"), *_folders(prefix / "share", "zoneinfo"))
    return [executable, real, *(libraries if has_prefix else ())]


def script_index(executable: Path, args: Sequence[str]) -> int | None:
    """Where an interpreter's script is among its arguments: the first that is no option."""
    if _is_interpreter(executable.resolve()):
        for index, (before, arg) in enumerate(zip(("", *args), args, strict=False)):
            if not (arg.startswith("-") or arg == "run" or before in _TAKE_A_VALUE):
                return index
    return None


def manager_of(executable: Path) -> str:
    """The version manager whose shim this is, or nothing. A shim can't run in the sandbox."""
    named = _SHIM.search(executable.as_posix())
    return named[1] or named[2] if named else ""


def behind_shim(executable: Path) -> Path:
    """Returns the program that a shim runs, if its version manager can name it."""
    if manager := manager_of(executable):
        with suppress(OSError, subprocess.SubprocessError):
            asked = [manager, "which", executable.name]
            said = subprocess.check_output(asked, stderr=subprocess.DEVNULL, text=True, timeout=10)
            return Path(said.strip())
    return executable


def search_path(program: Sequence[Path], granted: Sequence[Path] = ()) -> str:
    """The PATH that finds the planned interpreter, and the programs that are granted."""

    def folders(paths: Sequence[Path]) -> list[str]:
        return [str(path.parent) for path in paths if is_file(path) and os.access(path, os.X_OK)]

    users = [f for f in os.get_exec_path() if any(map(Path(f).is_relative_to, granted))]
    return os.pathsep.join(
        dict.fromkeys((*folders(program), *_SYSTEM_PATH, *folders(granted), *users))
    )


def find_program(command: str, folder: Path) -> Path:
    """Finds the program that `command` would run in `folder`."""
    if not (found := shutil.which(folder / at_home(command) if "/" in command else command)):
        raise ConfigError(f"There is no command {command!r}. Install it, or give its full path.")
    return behind_shim(Path(found).absolute())


def _is_interpreter(path: Path) -> bool:
    return any(family.fullmatch(path.name) for family in (_PYTHON, _JAVASCRIPT, _OTHERS))


def _interpreter_of(executable: Path) -> Path | None:
    if not (executable.is_file() and os.access(executable, os.R_OK)):
        return None
    with executable.open("rb") as file:
        head = os.fsdecode(file.read(1024))
    # pip and uv write this when the interpreter's path is long or holds a space.
    if wrapped := re.match(r"#!/bin/sh\n'''exec' ['\"]?(/.+?)['\"]? \"\$0\"", head):
        name = wrapped[1]
    elif named := re.match(r"#![ \t]*(?:\S*/env(?:[ \t]+(?:-\S+|\w+=\S*))*[ \t]+)?(\S+)", head):
        name = named[1]
    else:
        return None
    found = shutil.which(name)
    return Path(found).absolute() if found else None


def _folders(parent: Path, *names: str) -> Iterator[Path]:
    """Yields the folders that exist and are not links to elsewhere, such as the user's home."""
    for name in names:
        if (parent / name).is_dir() and (parent / name).resolve().name in names:
            yield parent / name


def _python_packages(python: Path) -> Iterator[Path]:
    prefix = python.parent.parent
    if (prefix / "pyvenv.cfg").is_file():
        yield prefix / "pyvenv.cfg"
        yield from _folders(prefix, "lib", "lib64")
    else:
        prefix = Path.home() / ".local"
        yield from _folders(prefix / "lib", python.resolve().name)
    # An editable install names a whole project, of which only the modules are the program.
    for listing in sorted(prefix.glob(f"lib/{python.resolve().name}*/site-packages/*.pth")):
        # This is read before a project is trusted, so it might be a link to an endless device.
        for line in listing.read_text(errors="replace").splitlines() if is_file(listing) else ():
            if line.startswith("/"):
                modules = [*Path(line).glob("*.py"), *Path(line).glob("*/__init__.py")]
                for module in sorted(modules):
                    module = module.parent if module.name == "__init__.py" else module
                    if not module.is_symlink():
                        yield module


def _uv_project(args: Sequence[str]) -> Iterator[Path]:
    """The environment that `uv --directory FOLDER run` uses."""
    for option, folder in pairwise(args):
        if option in ("--directory", "--project") and folder.startswith(("/", "~/")):
            python = Path(at_home(folder)) / ".venv/bin/python"
            if is_file(python) and _PYTHON.fullmatch(python.resolve().name):
                yield from files_of(python)


def _node_packages(script: Path) -> Iterator[Path]:
    for folder in script.parents:
        if folder.name == "node_modules":
            yield folder
        elif (folder / "package.json").is_file():
            yield from _folders(folder, "node_modules")
            if not (folder / "package.json").is_symlink():
                yield folder / "package.json"
