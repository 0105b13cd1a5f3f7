"""`/mcp`: the servers, the catalog, and the way to each one's grant."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from anyio import to_thread
from textual.binding import Binding
from textual.content import Content

from tui.runtime.config.models import McpServer
from tui.runtime.protocol import events
from tui.runtime.protocol.questions import NO, YES, Choice, Question, confirm
from tui.runtime.util.errors import KodaError
from tui.screens.dialogs.picker import FRAME, Item, Picker
from tui.screens.dialogs.table import facts, lines
from tui.screens.views.mcp.grant import GrantScreen
from tui.screens.views.mcp.server_forms import AddScreen, OutputScreen, attempt
from tui.tools.mcp import manifest
from tui.tools.mcp.setup import catalog
from tui.tools.mcp.setup.entry import CatalogEntry
from tui.tools.mcp.setup.plan import make_plan
from tui.tools.mcp.wording import address, describe_grant
from tui.widgets.strips.strip import MUTED

if TYPE_CHECKING:
    from tui.api import Koda

_ENTRY_HINTS = (("Enter", "install"), ("↑↓", "move"))
_STATES = {
    "starting": ("starting…", "$text-primary"),
    "installing": ("installing…", "$text-primary"),
    "running": ("running", "$text-success"),
    "ended": ("stopped", "$text-warning"),
    "failed": ("failed", "$text-error"),
    "declined": ("not approved", "$text-warning"),
}


class ServersScreen(Picker[str]):
    """An item's value is a name: of a server if there is one so named, or else of an entry."""

    BINDINGS = [
        Binding("ctrl+a", "add", show=False, priority=True),
        Binding("ctrl+o", "output", show=False, priority=True),
        Binding("ctrl+r", "restart", show=False, priority=True),
        Binding("ctrl+t", "review", show=False, priority=True),
        Binding("ctrl+k", "revoke", show=False, priority=True),
        Binding("ctrl+x", "remove", show=False, priority=True),
    ]

    def __init__(self, koda: "Koda") -> None:
        self._koda, self._store, self._servers = koda, koda.store, koda.toolbox.servers
        super().__init__("MCP servers", self._rows())
        self.search.placeholder = "Type to search. Ctrl+A adds a server by hand"

    def apply(self, event: events.Event) -> None:
        if isinstance(event, events.ToolsChanged):
            self._show()

    def on_mount(self) -> None:
        self._servers.watch()

    def on_screen_resume(self) -> None:
        self._show()

    def on_resize(self) -> None:
        self._show()

    def detail(self, item: Item[str]) -> Content:
        if server := self._server:
            about = self._about(server)
        else:  # or a server that has just been removed
            about = (f for e in catalog.CATALOG if e.name == item.value for f in _about_entry(e))
        return lines(facts(list(about), self.app.size.width - FRAME))

    def highlight(self, item: Item[str]) -> None:
        running = self._servers.connections.get(item.value)
        usable = {
            ("Ctrl+T", "review"): running and running.listing.unaccepted(running.grant.tools),
            ("Enter", "grant"): True,
            ("Ctrl+O", "output"): running,
            ("Ctrl+R", "restart"): running,
            ("Ctrl+K", "revoke"): self._grants(item.value),
            ("Ctrl+X", "remove"): True,
        }
        self.set_hints([hint for hint in usable if usable[hint]] if self._server else _ENTRY_HINTS)

    def choose(self, item: Item[str]) -> None:
        if server := self._server:
            self.app.push_screen(GrantScreen(self._koda, server))
        else:
            attempt(self, self._install(catalog.find(item.value)))

    def action_add(self) -> None:
        def added(server: McpServer | None) -> None:
            if server:
                with self.search.prevent(self.search.Changed):
                    self.search.value = ""
                self._show()
                self._fill(server.name)
                self.app.push_screen(GrantScreen(self._koda, server))

        self.app.push_screen(AddScreen(self._koda), added)

    def action_output(self) -> None:
        if server := self._server:
            self.app.push_screen(OutputScreen(self._servers, server.name))

    def action_restart(self) -> None:
        if (server := self._server) and server.name in self._servers.connections:
            self._servers.restart(server.name)
        elif server:
            self.notify(
                f"{server.name} starts once it is granted a tool. Press Enter to grant one."
            )

    def action_review(self) -> None:
        if server := self._server:
            attempt(self, self._review(server.name))

    def action_revoke(self) -> None:
        if server := self._server:
            attempt(self, self._take_away(server, entirely=False))

    def action_remove(self) -> None:
        if server := self._server:
            attempt(self, self._take_away(server, entirely=True))

    @property
    def _server(self) -> McpServer | None:
        name = self.current and self.current.value
        return next((each for each in manifest.servers(self._store) if each.name == name), None)

    async def _install(self, entry: CatalogEntry) -> None:
        server, grant = await to_thread.run_sync(catalog.suggest, entry, self._koda.workspace.root)
        grant = grant.model_copy(update={"agent": self._servers.role})
        plan = await to_thread.run_sync(make_plan, manifest.as_run(self._store, server))
        question = await to_thread.run_sync(plan.confirmation, grant)
        choices = (Choice(YES.key, "Install it"), Choice("e", "Change the grant first"), NO)
        answer = await self._koda.ask(
            replace(question, title=f"Install {entry.name} with this grant?", choices=choices)
        )
        if answer and answer.key == YES.key:
            await to_thread.run_sync(catalog.install, self._store, "user", server, grant, plan)
            await self._follow()
        elif answer and answer.key == "e":
            await to_thread.run_sync(manifest.add, self._store, "user", [server])
            self.app.push_screen(GrantScreen(self._koda, plan.server, grant))

    async def _review(self, name: str) -> None:
        running = self._servers.connections.get(name)
        if not running or not (question := running.listing.review(name, running.grant.tools)):
            raise KodaError(f"No granted tool of {name} is waiting to be accepted.")
        shown = running.listing
        if await confirm(self._koda.ask, question):
            await to_thread.run_sync(running.pins.accept, shown, running.grant.tools)
            await self._follow()

    async def _take_away(self, server: McpServer, *, entirely: bool) -> None:
        name = server.name
        if not entirely and not self._grants(name):
            raise KodaError(f"{name} has no grant.")
        title = f"Remove {name} and its grants?" if entirely else f"Revoke every grant of {name}?"
        preview = "\n".join((address(server), *self._grants(name)))
        if await confirm(self._koda.ask, Question(title, (YES, NO), preview)):
            await to_thread.run_sync(
                partial(manifest.remove if entirely else manifest.revoke, self._store, name)
            )
            await self._follow()

    async def _follow(self) -> None:
        await self._servers.reload()
        self._show()

    def _show(self) -> None:
        self.set_items(self._rows())

    def _rows(self) -> list[Item[str]]:
        own = manifest.servers(self._store)
        taken = {server.name for server in own}
        others = (entry for entry in catalog.CATALOG if entry.name not in taken)
        return [
            *(Item(s.name, s.name, self._state(s), keywords=address(s)) for s in own),
            *(Item(entry.name, entry.name, f"catalog · {entry.summary}") for entry in others),
        ]

    def _state(self, server: McpServer) -> Content:
        if running := self._servers.connections.get(server.name):
            state = Content.styled(*_STATES[running.state])
        else:
            has_grant = manifest.grants_of(self._store, server.name)
            idle = f"no tools for {self._servers.role}" if has_grant else "no grant"
            state = Content.styled(idle, MUTED)
        if running and running.state == "running":
            withheld = running.listing.withheld(running.grant.tools)
            count = len(set(running.grant.tools)) - len(withheld)
            state += Content.styled(f" · {count} of {len(running.listing.latest)} tools", MUTED)
            if withheld:
                state += Content.styled(f" · {len(withheld)} withheld", "$text-warning")
        if server.url or not server.sandbox:
            state += Content.styled(" · no sandbox", "$text-warning")
        return state

    def _about(self, server: McpServer) -> Iterator[tuple[str, str]]:
        running = self._servers.connections.get(server.name)
        if running and running.problem:
            yield "problem", running.problem
        running = running if running and running.state == "running" else None
        if running and (withheld := running.listing.withheld(running.grant.tools)):
            yield "withheld", ", ".join(f"{tool} ({why})" for tool, why in withheld.items())
        if server.url:
            yield "url", address(server)
            yield "sandbox", "none holds it: it runs elsewhere"
        else:
            yield "command", address(server)
            yield "sandbox", "yes" if server.sandbox else "none: it runs with all your rights"
        for line in self._grants(server.name) or ["none, so it never starts"]:
            yield "grant", line
        if running:
            yield "protocol", running.protocol

    def _grants(self, name: str) -> list[str]:
        return [describe_grant(grant) for grant in manifest.grants_of(self._store, name)]


def _about_entry(entry: CatalogEntry) -> Iterator[tuple[str, str]]:
    yield "command", " ".join((entry.command, *entry.args))
    yield "suggests", ", ".join(entry.read_only + entry.asking)
