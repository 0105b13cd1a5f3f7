"""The command line, as the rest of koda sees it."""

from dataclasses import dataclass, field
from pathlib import Path

LAST_SESSION = "last"
PICK_SESSION = "pick"


@dataclass(frozen=True)
class Options:
    folder: Path = field(default_factory=Path.cwd)
    model: str | None = None
    base_url: str | None = None
    api: str | None = None
    plan: bool = False
    agent: str | None = None
    resume: str | None = None  # a session's id, LAST_SESSION, or PICK_SESSION for the picker
    yes: bool = False
    no_sandbox: bool = False
    trust: bool = False
    project_config: bool = True
    attended: bool = True  # somebody can answer questions
    needs_model: bool = True
    record: Path | None = None
