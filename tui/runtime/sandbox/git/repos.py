"""What git needs from outside the workspace, and how masked files stay out of commits."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from pathlib import Path

from tui.runtime.sandbox.git import config_files
from tui.runtime.util.text import MAX_SETTINGS_BYTES, read_settings
from tui.runtime.workspace.git_files import git_folder, pointed_to

# A mask stands for whatever the index holds. Opening one asks the user, so its device is checked.
_KEEP_INDEXED = (
    'if test "$(stat -c %%d ./%f)" = "$(stat -c %%d /dev/.masks)"; '
    "then git cat-file blob :%f; else cat; fi"
)
SIGNS = ("HEAD", "commondir", "objects", "refs")  # of a bare repository


def is_bare(names: Set[str]) -> bool:
    """Whether git, started in a folder with these entries, could take it for a repository."""
    return "HEAD" in names and ("commondir" in names or names >= {"objects", "refs"})


def above(workspace: Path) -> list[str]:
    """The `.git` of the repository that the workspace is a subfolder of, if it is."""
    folders = (workspace, *workspace.parents)
    top = next((folder for folder in folders if os.path.lexists(folder / ".git")), workspace)
    return [] if top == workspace else [str(top / ".git")]


class Repository:
    """Where a `.git` or a bare repository really leads.

    A command may have written any of these files, so what they say never widens a grant.
    """

    def __init__(self, found: str) -> None:
        path = Path(found)
        self.top = path.parent if path.name.lower() == ".git" else path
        self.own = pointed_to(path, "gitdir:") or Path(os.path.realpath(path))
        self.shared = pointed_to(self.own / "commondir") or self.own  # among its worktrees
        self.folders = {str(self.own), str(self.shared)}
        self.configs = config_files.with_includes(
            [self.shared / "config", self.own / "config.worktree"]
        )

    def control_files(self, users_configs: Iterable[Path], resolve: bool = True) -> set[str]:
        """The config files and hooks folders that git would use, wherever they are."""
        hooks = [
            folder
            for config in (*users_configs, *self.configs)
            for folder in config_files.named_in(config, "hookspath", self.top)
        ]
        named = (*self.configs, *hooks, self.shared / "hooks")
        paths = (os.path.realpath(path) if resolve else os.path.normpath(path) for path in named)
        return {path for path in paths if not self.top.is_relative_to(path)}

    def other_worktrees(self) -> list[Path]:
        """Their `.git` files. git prunes the record of a worktree whose file it can't see."""
        records = self.shared.glob("worktrees/*/gitdir")
        return [
            file
            for record in records
            if (file := pointed_to(record)) and pointed_to(file, "gitdir:") == record.parent
        ]


def outside_repository(workspace: Path) -> Path | None:
    """Where a worktree or submodule keeps its history, if that place names it in return."""
    if not (own := pointed_to(workspace / ".git", "gitdir:")):
        return None
    if pointed_to(own / "gitdir") == workspace / ".git":
        return own.parent.parent if own.parent.name == "worktrees" else None
    trees = map(Path.resolve, config_files.named_in(own / "config", "worktree"))
    return own if workspace in trees else None


def _top(path: Path) -> Path:
    return next((above for above in path.parents if (above / ".git").exists()), path.parent)


def already_indexed(secrets: Iterable[str]) -> set[str]:
    """The secret files whose exact content git already has. Masking them would break a rebase."""
    found, indexes = set(), dict[Path, bytes]()
    for secret in map(Path, secrets):
        with suppress(OSError):
            if (top := _top(secret)) not in indexes:
                index = git_folder(top) / "index"
                indexes[top] = index.read_bytes() if index.is_file() else b""
            if 0 < (size := secret.stat().st_size) <= MAX_SETTINGS_BYTES:
                blob = b"blob %d\0" % size + secret.read_bytes()
                if any(hashlib.new(n, blob).digest() in indexes[top] for n in ("sha1", "sha256")):
                    found.add(str(secret))
    return found


def _pattern(path: Path) -> str:
    """The path as an ignore or attributes pattern, in which `?` stands for one byte."""
    return "/" + re.sub(rb"[^\w./-]", b"?", bytes(path)).decode()


def ignoring(
    masks: Iterable[str], configs: list[Path], folder: Path, *, as_indexed: bool
) -> dict[str, str]:
    """Variables under which `git add -A` adds no masked file.

    With `as_indexed`, git takes a tracked one to hold what the index has for it.
    """
    patterns = [_pattern(mask.relative_to(_top(mask))) for mask in map(Path, masks)]
    # With `required`, git doesn't insist that a file is as long as its size says.
    driver = {"clean": _KEEP_INDEXED, "smudge": "cat", "required": "true"} if as_indexed else {}
    settings = {f"filter.koda-mask.{key}": value for key, value in driver.items()}
    for key, default, suffix in (
        ("excludesfile", "ignore", ""),
        ("attributesfile", "attributes", " filter=koda-mask -diff"),
    ):
        named = [path for config in configs for path in config_files.named_in(config, key)]
        users = read_settings(named[-1] if named else config_files.user_folder() / default)
        text = "\n".join([users, *(line + suffix for line in patterns), ""])
        settings[f"core.{key}"] = str(config_files.stored(text, folder))
    return {"GIT_CONFIG_PARAMETERS": config_parameters(settings, {})}


def config_parameters(settings: Mapping[str, str], env: Mapping[str, str]) -> str:
    """The value of GIT_CONFIG_PARAMETERS that adds these settings to those in `env`."""
    pairs = (f"{key}={value}".replace("'", r"'\''") for key, value in settings.items())
    return " ".join(
        [env.get("GIT_CONFIG_PARAMETERS", ""), *(f"'{pair}'" for pair in pairs)]
    ).strip()
