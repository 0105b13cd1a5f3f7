"""What the user has agreed to: the commands that start a server, and the tools that it lists."""

import difflib
import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import field
from pathlib import Path

from tui.runtime import places, storage
from tui.runtime.frozen import frozen
from tui.runtime.messages import Json
from tui.runtime.questions import NO, YES, Question

_PINNED = ("description", "inputSchema", "outputSchema")


def folder() -> Path:
    """Every change to a record changes this folder's modification time."""
    return places.state_dir() / "mcp"


def approve(identity: str) -> None:
    (places.private(folder()) / f"approved-{identity}").touch()


def is_approved(identity: str) -> bool:
    return (folder() / f"approved-{identity}").exists()


@frozen
class Listing:
    """Definitions by tool name: as last listed, and as the user has accepted them."""

    latest: dict[str, Json] = field(default_factory=dict)
    accepted: dict[str, Json] = field(default_factory=dict)

    def doubt(self, tool: str) -> str:
        """Why a tool is withheld, or nothing."""
        if tool not in self.latest:
            return "not listed"
        if tool not in self.accepted:
            return "new"
        same = all(self.latest[tool].get(k) == self.accepted[tool].get(k) for k in _PINNED)
        return "" if same else "changed"

    def withheld(self, tools: Iterable[str]) -> dict[str, str]:
        return {tool: why for tool in tools if (why := self.doubt(tool))}

    def unaccepted(self, tools: Iterable[str]) -> list[str]:
        """Those of these tools that are new or changed."""
        return [tool for tool in self.withheld(tools) if tool in self.latest]

    def review(self, server: str, tools: Iterable[str]) -> Question | None:
        if not (waiting := self.unaccepted(tools)):
            return None
        note = "The model reads this text as guidance. Until you accept it, it is not offered."
        diffs = "\n".join(map(self._diff, waiting))
        return Question(f"Accept these tools of {server}?", (YES, NO), diffs, "diff", note)

    def _diff(self, tool: str) -> str:
        before, after = (_lines(table.get(tool)) for table in (self.accepted, self.latest))
        return "\n".join(difflib.unified_diff(before, after, "accepted", tool, lineterm=""))


def _lines(definition: Json | None) -> list[str]:
    if definition is None:
        return []
    schemas = {key: definition[key] for key in _PINNED[1:] if key in definition}
    text = json.dumps(schemas, indent=2, ensure_ascii=False)
    return f"{definition.get('description', '')}\n{text}".split("\n")


class Pins:
    """One server's record. It outlasts a new version or new arguments. Its methods block."""

    def __init__(self, server: str, defined_in: Path) -> None:
        where = hashlib.sha256(bytes(defined_in)).hexdigest()[:12]
        self._file = folder() / f"tools-{server}-{where}.json"

    def read(self) -> Listing | None:
        """None until its first listing."""
        try:
            return Listing(**json.loads(self._file.read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            return Listing()  # damaged: nothing counts as accepted

    def saw(self, listed: dict[str, Json], *, trusted: bool = False) -> Listing:
        return self._update(
            lambda old: Listing(listed, old.accepted if old and not trusted else listed)
        )

    def accept(self, shown: Listing, tools: Iterable[str]) -> Listing:
        """Accepts the definitions that the user was shown, whatever has been listed since."""
        chosen = {tool: shown.latest[tool] for tool in tools if tool in shown.latest}
        return self._update(
            lambda old: Listing((old or shown).latest, (old or shown).accepted | chosen)
        )

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)

    def _update(self, change: Callable[[Listing | None], Listing]) -> Listing:
        with storage.locked(places.private(folder())):
            old = self.read()
            if (new := change(old)) != old:
                storage.write_atomically(self._file, json.dumps(vars(new)).encode(), 0o600)
        return new
