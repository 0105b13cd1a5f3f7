"""git's config files: which there are, what they name, and copies of them without their logins."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from tui.runtime.sandbox.host_files import folder_from
from tui.runtime.util.atomic import write_atomically
from tui.runtime.util.secrets import remember
from tui.runtime.util.text import read_settings

MAX_CONFIG_FILES = 64
_NAMED_FILE = r"(?im)(?:^|(?<=\]))[ \t]*(?:{})[ \t]*=[ \t]*\"?([^\"\n#;\0]+)\"?"
_LINE = re.compile(r"(?:\\\n|.)*\n?")
_SECTION = re.compile(r"\s*\[.*?\]|")
_SHORTEST_TOKEN = 20  # in a URL, a shorter name is an account
_URL_LOGIN = re.compile(rf'(https?://)([^/\s":]*:[^/\s"]+|[^/\s":]{{{_SHORTEST_TOKEN},}})@')
_SECRET_SETTING = re.compile(
    r"(?:token|(?<!ask)pass(?:wd|word)?|secret|api-?key|extraheader)[ \t]*=[ \t\"']*"
    r"(?:[\w-]+: +(?:(?:basic|bearer|token) +)?)?([^\s;\"'\\$]+)",
    re.IGNORECASE,
)


def _path(value: str, base: Path) -> Path:
    return base / os.path.expanduser(value.strip())


def named_in(config: Path, keys: str, base: Path | None = None) -> list[Path]:
    """A relative path starts at `base`, or else beside the file."""
    values = re.findall(_NAMED_FILE.format(keys), read_settings(config))
    return [_path(value, base or config.parent) for value in values]


def with_includes(configs: Iterable[Path]) -> list[Path]:
    found = list(configs)
    for config in found:  # The list grows during the loop.
        found += [path for path in named_in(config, "path") if path not in found]
        del found[MAX_CONFIG_FILES:]
    return found


def user_folder() -> Path:
    return folder_from("XDG_CONFIG_HOME", ".config") / "git"


def user_files() -> list[Path]:
    chosen = Path(os.environ.get("GIT_CONFIG_GLOBAL", ""))
    usual = [user_folder() / "config", Path.home() / ".gitconfig"]
    return [chosen] if chosen.is_absolute() else usual


def without_logins(text: str) -> str:
    """Removes tokens and passwords, and has them redacted wherever the original is read."""
    found: list[str] = []

    def clean(line: str) -> str:
        for _, login in _URL_LOGIN.findall(line):
            name, _, password = login.partition(":")
            found.extend([password, name] if len(name) >= _SHORTEST_TOKEN else [password])
        line = _URL_LOGIN.sub(r"\1", line)
        if values := _SECRET_SETTING.findall(line):
            found.extend(values)
            return f"{_SECTION.findall(line)[0]}\n"
        return line

    cleaned = text if "\0" in text else "".join(map(clean, _LINE.findall(text)))
    for value in found:
        if re.search(r"\d", value):  # not a word such as x-oauth-basic, which code may hold too
            remember(value)
    return cleaned


def stored(text: str, folder: Path) -> Path:
    """Writes a file named by its content, so that a running command never sees it change."""
    data = text.encode(errors="replace")
    file = folder / hashlib.sha256(data).hexdigest()[:16]
    if not file.exists():
        write_atomically(file, data)
    return file


def for_commands(folder: Path) -> tuple[list[Path], dict[str, str]]:
    """The user's files that a command may read, and the variables that stand in for the rest."""
    configs = [path for path in with_includes(user_files()) if path.is_file()]
    keys = "excludesfile|attributesfile|template"
    named = [path for config in configs for path in named_in(config, keys) if path.is_file()]
    named += [user_folder() / "ignore", user_folder() / "attributes"]
    texts = {config: without_logins(read_settings(config)) for config in configs}
    if all(text == read_settings(config) for config, text in texts.items()):
        return [*configs, *named], {}

    copies = {config: f"git-{hashlib.sha256(bytes(config)).hexdigest()[:16]}" for config in texts}

    def include(config: Path, otherwise: str = "") -> str:
        return f"\tpath = {copies[config]}" if config in copies else otherwise

    def copy(config: Path) -> None:
        text = re.sub(
            _NAMED_FILE.format("path"),
            lambda line: include(_path(line[1], config.parent), line[0]),
            texts[config],
        )
        write_atomically(folder / copies[config], text.encode())

    for config in texts:
        copy(config)
    top = "\n".join(["[include]", *map(include, user_files()), ""])
    return named, {"GIT_CONFIG_GLOBAL": str(stored(top, folder))}
