"""What git needs from outside the workspace, and how masked files stay out of commits."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tui.runtime.sandbox import gitconfig
from tui.runtime.sandbox.toolchains import LARGEST_SETTINGS_BYTES, read_settings

# An empty mask stands for whatever the index already holds.
_KEEP_INDEXED = "if test -s %f; then cat; else git cat-file blob :%f; fi"


def _pointed_to(file: Path, prefix: str = "") -> Path | None:
    text = read_settings(file).strip()
    if text and text.startswith(prefix) and "\0" not in text:
        return Path(os.path.realpath(file.parent / text.removeprefix(prefix).strip()))
    return None


class Repository:
    """Where a `.git` really leads. A command may have written any of it: it grants nothing."""

    def __init__(self, dot_git: str) -> None:
        self.top = Path(dot_git).parent
        self.own = _pointed_to(Path(dot_git), "gitdir:") or Path(os.path.realpath(dot_git))
        self.shared = _pointed_to(self.own / "commondir") or self.own  # among its worktrees
        self.configs = gitconfig.with_includes(
            [self.shared / "config", self.own / "config.worktree"]
        )

    def steered_from(self, users_configs: Iterable[Path]) -> set[str]:
        """The config files and hooks folders that git would use, wherever they are."""
        hooks = [
            folder
            for config in (*users_configs, *self.configs)
            for folder in gitconfig.named_in(config, "hookspath", self.top)
        ]
        return set(map(os.path.realpath, (*self.configs, *hooks, self.shared / "hooks")))

    def other_worktrees(self) -> list[Path]:
        """Their `.git` files. git prunes the record of a worktree whose file it can't see."""
        records = self.shared.glob("worktrees/*/gitdir")
        return [
            file
            for record in records
            if (file := _pointed_to(record)) and _pointed_to(file, "gitdir:") == record.parent
        ]


def outside_repository(workspace: Path) -> Path | None:
    """Where a worktree or submodule keeps its history, if that place names it in return."""
    if not (own := _pointed_to(workspace / ".git", "gitdir:")):
        return None
    if _pointed_to(own / "gitdir") == workspace / ".git":
        return own.parent.parent if own.parent.name == "worktrees" else None
    trees = map(Path.resolve, gitconfig.named_in(own / "config", "worktree"))
    return own if workspace in trees else None


def _top(path: Path) -> Path:
    return next((above for above in path.parents if (above / ".git").exists()), path.parent)


def already_indexed(secrets: Iterable[str]) -> set[str]:
    """Those whose very content git holds, so that masking them would only break a rebase."""
    found, indexes = set(), dict[Path, bytes]()
    for secret in map(Path, secrets):
        with suppress(OSError):
            if (top := _top(secret)) not in indexes:
                index = (_pointed_to(top / ".git", "gitdir:") or top / ".git") / "index"
                indexes[top] = index.read_bytes() if index.is_file() else b""
            if 0 < (size := secret.stat().st_size) <= LARGEST_SETTINGS_BYTES:
                blob = b"blob %d\0" % size + secret.read_bytes()
                if any(hashlib.new(n, blob).digest() in indexes[top] for n in ("sha1", "sha256")):
                    found.add(str(secret))
    return found


def _pattern(secret: Path) -> str:
    top = _top(secret)
    return "/" + re.sub(r"[^\w./-]", "?", str(secret.relative_to(top)), flags=re.ASCII)


def ignoring(masks: Iterable[str], configs: list[Path], folder: Path) -> dict[str, str]:
    """Variables under which `git add -A` neither adds a masked file nor empties a tracked one."""
    patterns = [_pattern(Path(mask)) for mask in masks]
    settings = {"filter.koda-mask.clean": _KEEP_INDEXED}
    for key, default, suffix in (
        ("excludesfile", "ignore", ""),
        ("attributesfile", "attributes", " filter=koda-mask -diff"),
    ):
        named = [path for config in configs for path in gitconfig.named_in(config, key)]
        users = read_settings(named[-1] if named else gitconfig.user_folder() / default)
        text = "\n".join([users, *(line + suffix for line in patterns), ""])
        settings[f"core.{key}"] = str(gitconfig.stored(text, folder)).replace("'", r"'\''")
    return {"GIT_CONFIG_PARAMETERS": " ".join(f"'{k}={v}'" for k, v in settings.items())}
