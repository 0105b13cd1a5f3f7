"""The command line, as the rest of koda sees it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tui.runtime.protocol.agents import Effort
from tui.runtime.protocol.messages import Json

Api = Literal["chat", "responses", "anthropic"]
LAST_SESSION = "last"
PICK_SESSION = "pick"


@dataclass(frozen=True)
class Options:
    folder: Path = field(default_factory=Path.cwd)
    model: str | None = None
    base_url: str | None = None
    api: str | None = None
    effort: Effort | None = None
    plan: bool = False
    auto: bool = False
    agent: str | None = None
    resume: str | None = None  # a session's id, LAST_SESSION, or PICK_SESSION for the picker
    yes: bool = False
    no_sandbox: bool = False
    trust: bool = False
    project_config: bool = True
    attended: bool = True  # somebody can answer questions
    needs_model: bool = True
    chooses_model: bool = True  # the front end can show a list of models, when it is attended
    record: Path | None = None
    prompt: str = ""  # the console's first prompt
    task: str | None = None  # work in the side copy of this name, which is made if it is new
    output_schema: Json | None = None  # a JSON Schema that each answer has to fit
    max_steps: int | None = None  # requests of the top-level agent in one turn
    max_cost: float | None = None  # US dollars in one turn, with its subagents
