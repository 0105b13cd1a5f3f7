"""What git needs from outside the workspace, and how masked files stay out of commits."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tui.runtime.sandbox.toolchains import LARGEST_SETTINGS_BYTES, folder_from, read_settings
from tui.runtime.storage import write_atomically

_NAMED_FILE = r"^\s*(?:{})\s*=\s*\"?([^\"\n#;]+)"
MOST_CONFIG_FILES = 64
# An empty mask stands for whatever the index already holds.
_KEEP_INDEXED = "if test -s %f; then cat; else git cat-file blob :%f; fi"


def _named_in(config: Path, keys: str) -> list[Path]:
    values = re.findall(_NAMED_FILE.format(keys), read_settings(config), re.M | re.I)
    return [config.parent / os.path.expanduser(value.strip()) for value in values]  # noqa: PTH111


def user_config() -> list[Path]:
    """With the files that it includes or names, and never its credential store."""
    folder = folder_from("XDG_CONFIG_HOME", ".config") / "git"
    configs = [folder / "config", Path.home() / ".gitconfig"]
    if Path(chosen := os.environ.get("GIT_CONFIG_GLOBAL", "")).is_absolute():
        configs.append(Path(chosen))
    for config in configs:  # grows on the way
        if len(configs) < MOST_CONFIG_FILES:
            configs += [path for path in _named_in(config, "path") if path.is_file()]
    keys = "excludesfile|attributesfile|template"
    named = [path for config in configs for path in _named_in(config, keys) if path.is_file()]
    return [*configs, *named, folder / "ignore", folder / "attributes"]


def outside_repository(workspace: Path) -> Path | None:
    """Where a worktree or submodule keeps its history, if that place names it in return."""
    pointer = read_settings(workspace / ".git").strip()
    if not pointer.startswith("gitdir:") or "\0" in pointer:
        return None
    own = (workspace / pointer.removeprefix("gitdir:").strip()).resolve()
    if (own / read_settings(own / "gitdir").strip()).resolve() == workspace / ".git":
        return own.parent.parent if own.parent.name == "worktrees" else None
    return own if workspace in map(Path.resolve, _named_in(own / "config", "worktree")) else None


def _top(path: Path) -> Path:
    return next((above for above in path.parents if (above / ".git").exists()), path.parent)


def already_indexed(secrets: Iterable[str]) -> set[str]:
    """Those whose very content git holds, so that masking them would only break a rebase."""
    found, indexes = set(), dict[Path, bytes]()
    for secret in map(Path, secrets):
        with suppress(OSError):
            if (top := _top(secret)) not in indexes:
                pointer = read_settings(top / ".git").removeprefix("gitdir:").strip()
                index = top / (pointer or ".git") / "index"
                indexes[top] = index.read_bytes() if index.is_file() else b""
            if 0 < (size := secret.stat().st_size) <= LARGEST_SETTINGS_BYTES:
                blob = b"blob %d\0" % size + secret.read_bytes()
                if any(hashlib.new(n, blob).digest() in indexes[top] for n in ("sha1", "sha256")):
                    found.add(str(secret))
    return found


def _pattern(secret: Path) -> str:
    top = _top(secret)
    return "/" + re.sub(r"[^\w./-]", "?", str(secret.relative_to(top)), flags=re.ASCII)


def ignoring(masks: Iterable[str], folder: Path) -> dict[str, str]:
    """Variables under which `git add -A` neither adds a masked file nor empties a tracked one."""
    patterns = [_pattern(Path(mask)) for mask in masks]
    *configs, default_ignore, default_attributes = user_config()
    settings = {"filter.koda-mask.clean": _KEEP_INDEXED}
    for key, default, suffix in (
        ("excludesfile", default_ignore, ""),
        ("attributesfile", default_attributes, " filter=koda-mask -diff"),
    ):
        users = [default, *(path for config in configs for path in _named_in(config, key))][-1]
        text = "\n".join([read_settings(users), *(line + suffix for line in patterns), ""]).encode()
        file = folder / hashlib.sha256(text).hexdigest()[:16]
        if not file.exists():
            write_atomically(file, text)
        settings[f"core.{key}"] = str(file)
    return {"GIT_CONFIG_PARAMETERS": " ".join(f"'{k}={v}'" for k, v in settings.items())}
