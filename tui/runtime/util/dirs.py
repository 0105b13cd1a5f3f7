"""Where koda keeps things: the XDG folders, on macOS too."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path


def _folder(variable: str, default: str) -> Path:
    return _under(os.environ.get(variable, ""), os.environ.get("HOME"), default)


@lru_cache(16)  # every tool call asks for all four
def _under(chosen: str, home: str | None, default: str) -> Path:
    """`home` is here for the cache's sake: `Path.home` reads it."""
    return (Path(chosen) if chosen.startswith("/") else Path.home() / default) / "koda"


def config_dir() -> Path:
    return _folder("XDG_CONFIG_HOME", ".config")


def data_dir() -> Path:
    """What is costly or impossible to replace: sessions, checkpoints, models."""
    return _folder("XDG_DATA_HOME", ".local/share")


def state_dir() -> Path:
    """Trust, the connection log, prompt history."""
    return _folder("XDG_STATE_HOME", ".local/state")


def cache_dir() -> Path:
    return _folder("XDG_CACHE_HOME", ".cache")


def own_dirs() -> tuple[Path, ...]:
    return (config_dir(), data_dir(), state_dir(), cache_dir())


def private(folder: Path) -> Path:
    """Create a folder that only the user can enter."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def folder_key(root: Path) -> str:
    """A file name for what koda keeps about one workspace."""
    return hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
