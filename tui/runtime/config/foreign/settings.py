"""Where other agents keep their settings, and how to read those files as people save them."""

import json
import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG
from typing import Any, Literal

from tui.runtime.util import dirs
from tui.runtime.util.errors import ConfigError
from tui.runtime.util.text import decode
from tui.runtime.workspace.workspace import Workspace

MAX_FILE_BYTES = 64 * 2**20  # Claude Code keeps its whole history beside its servers
CLAUDE_SYSTEM_FOLDER = Path("/etc/claude-code")
_STRING = r'("(?:[^"\\]++|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[}}\]])", re.DOTALL)


def claude_home() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def codex_home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")


def opencode_home() -> Path:
    return dirs.config_dir().with_name("opencode")


def project_folders(workspace: Workspace) -> list[Path]:
    """The folders from the top of the repository down to the workspace. Home is never one."""
    folders = reversed((workspace.root, *workspace.root.parents))
    home = Path.home().resolve()
    return [f for f in folders if f.is_relative_to(workspace.top) and f != home]


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    agent: Literal["claude", "codex", "opencode", "gemini", "cursor"]
    project: Path | None = None  # the project folder that holds it; None for the user's own

    def read(self) -> dict[str, Any]:
        """Its top-level table, with folded keys. Raises ConfigError."""
        return folded(self.read_as_written())

    def read_as_written(self) -> dict[str, Any]:
        data = self.read_bytes()
        if self.path.suffix != ".toml":
            if not isinstance(table := parse_json(data) if data.strip() else {}, dict):
                raise ConfigError("It should be a JSON object.")
            return table
        try:
            return tomllib.loads(decode(data))
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"It is not TOML: {error}.") from None

    def read_bytes(self) -> bytes:
        """Empty if there is no such file. Raises ConfigError."""
        try:
            if not S_ISREG(self.path.stat().st_mode):
                raise ConfigError("It is not a file.")
            with self.path.open("rb") as file:
                return file.read(MAX_FILE_BYTES + 1)
        except (FileNotFoundError, NotADirectoryError):
            return b""
        except OSError as error:
            raise ConfigError(f"It can't be read ({error.strerror}).") from None


def permission_files(workspace: Workspace, *, project: bool = True) -> list[SettingsFile]:
    """The files that may hold permission rules. Most of them don't exist."""
    configs = ("opencode.json", "opencode.jsonc")
    files = [
        SettingsFile(CLAUDE_SYSTEM_FOLDER / "managed-settings.json", "claude"),
        SettingsFile(claude_home() / "settings.json", "claude"),
        *(SettingsFile(opencode_home() / name, "opencode") for name in configs),
        *(SettingsFile(path, "codex") for path in sorted(codex_home().glob("rules/*.rules"))),
        SettingsFile(Path.home() / ".gemini/settings.json", "gemini"),
        SettingsFile(Path.home() / ".cursor/cli-config.json", "cursor"),
        SettingsFile(dirs.config_dir().with_name("cursor") / "cli-config.json", "cursor"),
    ]
    for base in project_folders(workspace) if project else ():
        files += [
            SettingsFile(base / ".claude/settings.json", "claude", base),
            SettingsFile(base / ".claude/settings.local.json", "claude", base),
            *(
                SettingsFile(base / f / n, "opencode", base)
                for f in ("", ".opencode")
                for n in configs
            ),
            *(SettingsFile(p, "codex", base) for p in sorted(base.glob(".codex/rules/*.rules"))),
            SettingsFile(base / ".gemini/settings.json", "gemini", base),
            SettingsFile(base / ".cursor/cli.json", "cursor", base),
        ]
    return files


def parse_json(data: bytes) -> Any:
    """JSON with comments and trailing commas, or a fragment of it. Raises ConfigError."""
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"It is over {MAX_FILE_BYTES >> 20} MB. Copy what you need to a file.")
    try:
        text = data.decode(json.detect_encoding(data))
        text = re.sub(r"(?m)^```\w*", "", text)  # the fence of a block copied from a web page
        # Comments keep their line breaks, so that an error names the right line.
        text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
        # A page that made the indentation no-break spaces has changed those in strings too.
        if "\xa0" in text and "\xa0" in re.sub(_STRING, "", text):
            text = text.replace("\xa0", " ")
        text = _LAST_COMMA.sub(lambda match: match[1] or "", text).rstrip()
        is_fragment = text.lstrip().startswith('"')
        return json.loads(f"{{{text.removesuffix(',')}}}" if is_fragment else text)
    except json.JSONDecodeError as error:
        raise ConfigError(f"It is not JSON: {error.msg}, on line {error.lineno}.") from None
    except (ValueError, RecursionError):
        raise ConfigError("It is not JSON in UTF-8 or UTF-16. Save it as one of those.") from None


def fold(key: str) -> str:
    """One spelling for `allowed-tools`, `allowed_tools` and `allowedTools`."""
    return re.sub(r"[\s_-]", "", key).lower()


def folded(table: Any) -> dict[str, Any]:
    """A table with folded keys and no nulls. Anything that is not a table gives an empty one."""
    pairs = table.items() if isinstance(table, dict) else ()
    return {fold(key): value for key, value in pairs if value is not None}


def as_list(value: Any) -> list[Any]:
    """People write a single value where a list of one belongs."""
    return value if isinstance(value, list) else [] if value is None else [value]
