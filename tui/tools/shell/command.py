"""What `run_command`, a custom tool or the user wants run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tui.runtime.config.models import CustomTool
from tui.runtime.protocol.effects import Access
from tui.runtime.protocol.results import GrantLine
from tui.runtime.workspace.workspace import shorten_home


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]  # for the shell
    text: str  # a command line that does the same
    shown: str  # in the approval
    access: Access
    timeout_s: float
    tool: CustomTool | None = None
    background: bool = False
    origin: str = "run_command"

    def grant(
        self, field: Literal["paths", "write_paths", "network_hosts"], value: str
    ) -> GrantLine:
        if field != "network_hosts":
            value = shorten_home(Path(value))  # a project's koda.toml is shared with others
        if self.tool:
            return GrantLine("tools", field, value, self.tool.name)
        return GrantLine("shell", field, value)
