"""What every agent of one koda shares."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from anyio import to_thread

from tui.runtime.agent.system_prompt import system_prompt
from tui.runtime.agent.turn_facts import Facts
from tui.runtime.agent.turn_record import TurnRecord
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.budget import Budget
from tui.runtime.permissions.offer import Offer, offer
from tui.runtime.protocol.agents import MAIN, Agent, Effort, Mode, Role
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.events import ContextAdded, Event, Noticed, Stored, ToolsChanged
from tui.runtime.protocol.instructions import Instructions
from tui.runtime.protocol.messages import Image
from tui.runtime.protocol.results import GrantLine
from tui.runtime.protocol.tool import Tool, ToolSource
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.undo.undo import Undo
from tui.runtime.util.secrets import redact
from tui.runtime.workspace.workspace import Workspace


@dataclass(eq=False, repr=False)
class SessionState:
    store: ConfigStore
    sandbox: Sandbox
    toolbox: ToolSource
    instructions: Instructions
    bus: Bus
    undo: Undo
    saved_results: Path  # of the open session
    mode: Mode = "ask"
    chosen_effort: Effort | None = None  # by --effort or /effort
    model: str = ""  # the top-level agent's, which decides between a tool and its replacement
    past: Callable[[], Sequence[Stored]] = tuple  # the open conversation's events
    _pending: dict[str, list[ContextAdded]] = field(default_factory=lambda: defaultdict(list))
    _tools: Sequence[Tool] = ()
    _offers: dict[tuple[Role, bool, Mode, str], Offer] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.budget = Budget(self.store.options)
        self.bus.subscribe(self.budget.apply)
        self.turn = TurnRecord(self.store)
        self.bus.subscribe(self.turn.apply)
        self.facts = Facts(self.store, self.sandbox)

    @property
    def workspace(self) -> Workspace:
        return self.store.workspace

    def emit(self, event: Event) -> None:
        self.bus.emit(event)

    def role(self, name: str) -> Role | None:
        return {MAIN: Role(), **self.instructions.roles}.get(name.strip().lower())

    def effort(self, agent: Agent) -> Effort | None:
        """The user's choice outranks the top-level role's effort, but not a subagent's."""
        chosen, own = self.chosen_effort, agent.role.effort
        return (own or chosen if agent.is_subagent else chosen or own) or self.store.config.effort

    def offer(self, agent: Agent, mode: Mode | None = None) -> Offer:
        """Kept until the tools change, since each call is checked against it several times."""
        if (tools := self.toolbox.tools()) is not self._tools:
            self._tools, self._offers = tools, {}
        position = (agent.role, agent.is_subagent, mode or self.mode, self.model)
        if position not in self._offers:
            self._offers[position] = offer(tools, agent, mode or self.mode, self.model)
        return self._offers[position]

    def system_prompt(self, agent: Agent, offered: Offer) -> str:
        project_prompt = self.instructions.project_prompt(offered.tools)
        facts = self.facts.text(with_commands="run_command" in offered.names)
        return redact(system_prompt(self.workspace, agent, self.mode, project_prompt, facts))

    async def add_grants(self, lines: tuple[GrantLine, ...]) -> None:
        await to_thread.run_sync(self.store.add_grants, lines)
        for line in lines:
            if line.table != "grant":
                self.emit(Noticed(f"Saved for this project: {line}"))
                continue
            in_project = self.store.scope_for(line) == "project"
            if in_project:  # or a command that is running would be blamed, and the edit taken back
                await self.sandbox.accept_changes([self.store.project_file])
            whose = "the project's" if in_project else "your"
            self.emit(Noticed(f"Added to {whose} koda.toml: {line}"))
        self.emit(ToolsChanged())

    def tell(self, agent: Agent, text: str, images: tuple[Image, ...] = ()) -> None:
        """The agent hears this at its next step, since nothing may part a call from its result."""
        self._pending[agent.id].append(ContextAdded(redact(text), agent.id, images))

    def deliver_context(self, agent: Agent) -> None:
        for context in self._pending.pop(agent.id, ()):
            self.emit(context)

    def begin(self, saved_results: Path) -> None:
        """Start on another conversation."""
        self.saved_results = saved_results
        self._pending.clear()
        self.facts.forget()
