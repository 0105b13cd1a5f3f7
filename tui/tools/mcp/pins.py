"""What the user has agreed to: the commands that start a server, and the tools that it lists."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.questions import NO, YES, Question
from tui.runtime.util import atomic, diffs, dirs
from tui.runtime.util.text import visible

_PINNED = ("description", "inputSchema", "outputSchema")


def folder() -> Path:
    """Every change to a record changes this folder's modification time."""
    return dirs.state_dir() / "mcp"


def approve(identity: str) -> None:
    (dirs.private(folder()) / f"approved-{identity}").touch()


def is_approved(identity: str) -> bool:
    return (folder() / f"approved-{identity}").exists()


@dataclass(frozen=True)
class ToolListing:
    """Definitions by tool name: as last listed, and as the user has accepted them.

    Prompts and resources are not pinned, since the model never reads their descriptions.
    """

    latest: dict[str, Json] = field(default_factory=dict)
    accepted: dict[str, Json] = field(default_factory=dict)
    prompts: dict[str, Json] = field(default_factory=dict)
    resources: dict[str, str] = field(default_factory=dict)  # descriptions, by URI or template

    def pin_mismatch(self, tool: str) -> str:
        """Why a tool is withheld, or nothing."""
        if tool not in self.latest:
            return "not listed"
        if tool not in self.accepted:
            return "new"
        same = all(self.latest[tool].get(k) == self.accepted[tool].get(k) for k in _PINNED)
        return "" if same else "changed"

    def withheld(self, tools: Iterable[str]) -> dict[str, str]:
        return {tool: why for tool in tools if (why := self.pin_mismatch(tool))}

    def unaccepted(self, tools: Iterable[str]) -> list[str]:
        """Those of these tools that are new or changed."""
        return [tool for tool in self.withheld(tools) if tool in self.latest]

    def review(self, server: str, tools: Iterable[str]) -> Question | None:
        if not (waiting := self.unaccepted(tools)):
            return None
        note = "The model reads this text as guidance. Until you accept it, it is not offered."
        changes = "\n".join(map(self._diff, waiting))
        return Question(f"Accept these tools of {server}?", (YES, NO), changes, "diff", note)

    def _diff(self, tool: str) -> str:
        return diffs.unified(
            tool, _text(self.accepted.get(tool)), _text(self.latest[tool])
        ).rstrip()


def _text(definition: Json | None) -> bytes | None:
    if definition is None:
        return None
    schemas = {key: definition[key] for key in _PINNED[1:] if key in definition}
    text = json.dumps(schemas, indent=2, ensure_ascii=False)
    return visible(f"{definition.get('description', '')}\n{text}\n").encode()


class Pins:
    """One server's record. It outlasts a new version or new arguments. Its methods block."""

    def __init__(self, server: str, defined_in: Path) -> None:
        where = hashlib.sha256(bytes(defined_in)).hexdigest()[:12]
        self._file = folder() / f"tools-{server}-{where}.json"

    def read(self) -> ToolListing | None:
        """Returns None until the server has been listed once."""
        try:
            return ToolListing(**json.loads(self._file.read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            return ToolListing()  # In a damaged record, nothing counts as accepted.

    def saw(self, listed: ToolListing, *, trusted: bool, tools_only: bool) -> ToolListing:
        def change(old: ToolListing | None) -> ToolListing:
            base = old if old and tools_only else listed
            accepted = old.accepted if old and not trusted else listed.latest
            return replace(base, latest=listed.latest, accepted=accepted)

        return self._update(change)

    def accept(self, shown: ToolListing, tools: Iterable[str]) -> ToolListing:
        """Accepts the definitions that the user was shown, whatever has been listed since."""
        chosen = {tool: shown.latest[tool] for tool in tools if tool in shown.latest}
        return self._update(
            lambda old: replace(old or shown, accepted=(old or shown).accepted | chosen)
        )

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)

    def _update(self, change: Callable[[ToolListing | None], ToolListing]) -> ToolListing:
        with atomic.locked(dirs.private(folder())):
            old = self.read()
            if (new := change(old)) != old:
                atomic.write_atomically(self._file, json.dumps(vars(new)).encode(), 0o600)
        return new
