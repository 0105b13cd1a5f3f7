"""The form for one grant: its paths and hosts, and tools picked from the server's own list."""

import csv
from typing import TYPE_CHECKING

from anyio import to_thread
from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.widgets import Input

from tui.runtime.config.models import Grant, McpServer
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.questions import confirm
from tui.runtime.util.errors import KodaError
from tui.runtime.util.text import one_line
from tui.screens.dialogs.picker import Item, Picker
from tui.screens.views.mcp.server_forms import Field, attempt
from tui.tools.mcp import manifest
from tui.tools.mcp.pins import ToolListing
from tui.tools.mcp.setup.plan import make_plan
from tui.tools.mcp.survey import survey
from tui.widgets.strips.strip import MUTED

if TYPE_CHECKING:
    from tui.api import Koda

_HINTS = (
    ("Enter", "tick"),
    ("Ctrl+S", "save"),
    ("Tab", "field"),
    ("Ctrl+L", "list"),
    ("Ctrl+G", "agent"),
)
_LEGEND = "[ ] not offered   [x] offered   [r] offered as read_only: never asks"
_UNLISTED = "Its tools are not known yet. Ctrl+L starts it to list them."


class GrantScreen(Picker[str]):
    DEFAULT_CSS = "GrantScreen #body > Input { margin-top: 1; }"
    BINDINGS = [
        Binding("ctrl+s", "save", show=False),
        Binding("ctrl+l", "list", show=False),
        Binding("ctrl+g", "next_agent", show=False),
        Binding("tab", "app.focus_next", show=False, priority=True),
    ]

    def __init__(self, koda: "Koda", server: McpServer, suggested: Grant | None = None) -> None:
        super().__init__("", (), _HINTS, heading=Content(_LEGEND), empty=_UNLISTED)
        self.search.placeholder = "Type to search its tools"
        self._koda, self._server, self._suggested = koda, server, suggested
        self._pins = manifest.pins_of(koda.store, server.name)
        self._listing = ToolListing()
        self._fields = {
            "paths": Field("paths", "none. To read: ~/notes, /srv/data"),
            "write_paths": Field("write_paths", "none. To change: ~/notes/inbox"),
            "network_hosts": Field("network_hosts", "none. To reach: example.com, localhost:5432"),
        }
        self._agent = koda.toolbox.servers.role
        self._ticked: dict[str, bool] = {}  # each granted tool, and whether it is read_only

    def body(self) -> ComposeResult:
        yield from self._fields.values()
        yield from super().body()

    def on_mount(self) -> None:
        self._load(self._suggested or self._saved())
        attempt(self, self._begin())

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.input is not self.search:
            self.focus_next()

    def choose(self, item: Item[str]) -> None:
        if item.value not in self._ticked:
            self._ticked[item.value] = False
        elif not self._ticked[item.value]:
            self._ticked[item.value] = True
        else:
            del self._ticked[item.value]
        self._show()

    def action_save(self) -> None:
        attempt(self, self._save())

    def action_list(self) -> None:
        attempt(self, self._list_tools())

    def action_next_agent(self) -> None:
        attempt(self, self._next_agent())

    async def _begin(self) -> None:
        listing = await to_thread.run_sync(self._pins.read)
        self._listing = listing or ToolListing()
        self._show()
        if not listing and not self._ticked:
            await self._list_tools()

    async def _list_tools(self) -> None:
        planned = await to_thread.run_sync(survey, self._server, self._draft())
        if await confirm(self._koda.ask, planned.question):
            self.set_items((), f"Starting {self._server.name}… The first time can take a minute.")
            try:
                self._listing = await planned.run(self._koda.toolbox.servers.host)
            finally:
                self._show()

    async def _next_agent(self) -> None:
        granted = (grant.agent for grant in manifest.grants_of(self._koda.store, self._server.name))
        agents = sorted({MAIN, self._agent, *self._koda.toolbox.roles, *granted})
        if self._is_edited():
            raise KodaError(f"Save the grant for {self._agent} first, or leave with Esc.")
        self._agent = agents[(agents.index(self._agent) + 1) % len(agents)]
        self._load(self._saved())

    async def _save(self) -> None:
        koda, grant, shown = self._koda, self._draft(), self._listing
        plan = await to_thread.run_sync(make_plan, self._server)
        if not await confirm(koda.ask, await to_thread.run_sync(plan.confirmation, grant)):
            return
        review = shown.review(grant.server, grant.tools)
        if review and await confirm(koda.ask, review):
            await to_thread.run_sync(self._pins.accept, shown, grant.tools)
        scope = manifest.scope_for_grant(koda.store, grant.server, grant.agent)
        await to_thread.run_sync(manifest.save_grant, koda.store, scope, grant, plan)
        await koda.toolbox.servers.reload()
        running = koda.toolbox.servers.connections.get(grant.server)
        if running and running.state in ("failed", "declined"):
            koda.toolbox.servers.restart(grant.server)
        self.dismiss(None)

    def _saved(self) -> Grant:
        name = self._server.name
        saved = manifest.grant_of(self._koda.store, name, self._agent)
        return saved or manifest.build(Grant, server=name, agent=self._agent)

    def _is_edited(self) -> bool:
        draft, saved = self._draft(), self._saved()
        sets = [(set(grant.tools), set(grant.read_only), grant.policy) for grant in (draft, saved)]
        return sets[0] != sets[1]

    def _draft(self) -> Grant:
        lists = {name: _values(field.input.value) for name, field in self._fields.items()}
        read_only = [tool for tool, is_so in self._ticked.items() if is_so]
        names = {"server": self._server.name, "agent": self._agent}
        return manifest.build(
            Grant, tools=list(self._ticked), read_only=read_only, **names, **lists
        )

    def _load(self, grant: Grant) -> None:
        held = " (no sandbox holds it)" if self._server.url or not self._server.sandbox else ""
        self.set_title(f"Grant {self._server.name} to {self._agent}{held}")
        self._ticked = {tool: tool in grant.read_only for tool in grant.tools}
        for name, field in self._fields.items():
            field.input.value = ", ".join(map(_quoted, getattr(grant, name)))
        self._show()

    def _show(self) -> None:
        named = (self._suggested or self._saved()).tools
        tools = dict.fromkeys((*self._listing.latest, *named, *self._ticked))
        self.set_items(map(self._row, tools), _UNLISTED)

    def _row(self, tool: str) -> Item[str]:
        definition = self._listing.latest.get(tool, {})
        mark = {None: "[ ]", False: "[x]", True: "[r]"}[self._ticked.get(tool)]
        mismatch = self._listing.pin_mismatch(tool) if self._listing.latest else ""
        description = definition.get("description", "")
        note = Content.assemble(
            (f"{mismatch} · " if mismatch else "", "$text-warning"), (one_line(description), MUTED)
        )
        claim = "The server says that it only reads.\n" if definition.get("readOnlyHint") else ""
        colour = "$text-success" if tool in self._ticked else MUTED
        label = Content.assemble((f"{mark} ", colour), one_line(tool))
        return Item(tool, label, note, f"{claim}{description}")


def _values(line: str) -> list[str]:
    return [value for value in next(csv.reader([line], skipinitialspace=True)) if value.strip()]


def _quoted(value: str) -> str:
    return '"' + value.replace('"', '""') + '"' if "," in value or '"' in value else value
