"""`/mcp`: the servers, the catalog, and the way to each one's grant."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from anyio import to_thread
from textual.binding import Binding
from textual.content import Content

from tui.runtime import events
from tui.runtime.config.models import McpServer
from tui.runtime.errors import KodaError
from tui.runtime.questions import NO, YES, Choice, Question, confirm
from tui.runtime.text import one_line
from tui.screens.grant import GrantScreen
from tui.screens.picker import Item, Picker
from tui.screens.servers_forms import AddScreen, OutputScreen, attempt
from tui.tools.mcp import catalog, registry
from tui.tools.mcp.entry import Entry
from tui.tools.mcp.plan import address, describe, describe_tools, make_plan
from tui.widgets.rows import MUTED

if TYPE_CHECKING:
    from tui.assembly import Koda

_SERVER_HINTS = (
    ("Enter", "grant"),
    ("^A", "add"),
    ("^O", "output"),
    ("^R", "restart"),
    ("^K", "revoke"),
    ("^X", "remove"),
)
_ENTRY_HINTS = (("Enter", "install"), ("^A", "add by hand"), ("↑↓", "move"))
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

    def apply(self, event: events.Event) -> None:
        if isinstance(event, events.ToolsChanged):
            self.set_items(self._rows())

    def on_mount(self) -> None:
        self._servers.watch()

    def on_screen_resume(self) -> None:
        self.set_items(self._rows())

    def highlight(self, item: Item[str]) -> None:
        review = [("^T", "review")] * self._has_changes(item.value)
        self.set_hints([*review, *_SERVER_HINTS] if self._server else _ENTRY_HINTS)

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
                self.set_items(self._rows())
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
        return next((each for each in registry.servers(self._store) if each.name == name), None)

    async def _install(self, entry: Entry) -> None:
        server, grant = await to_thread.run_sync(catalog.suggest, entry, self._koda.workspace.root)
        grant = grant.model_copy(update={"agent": self._servers.role})
        plan = await to_thread.run_sync(make_plan, registry.as_run(self._store, server))
        question = await to_thread.run_sync(registry.confirmation, plan, grant)
        choices = (Choice(YES.key, "Install it"), Choice("e", "Change the grant first"), NO)
        answer = await self._koda.runtime.ask(
            replace(question, title=f"Install {entry.name} with this grant?", choices=choices)
        )
        if answer and answer.key == YES.key:
            await to_thread.run_sync(catalog.install, self._store, "user", server, grant, plan)
            await self._follow()
        elif answer and answer.key == "e":
            await to_thread.run_sync(registry.add, self._store, "user", [server])
            self.app.push_screen(GrantScreen(self._koda, plan.server, grant))

    async def _review(self, name: str) -> None:
        running = self._servers.connections.get(name)
        if not running or not (question := running.listing.review(name, running.grant.tools)):
            raise KodaError(f"No granted tool of {name} is waiting to be accepted.")
        shown = running.listing
        if await confirm(self._koda.runtime.ask, question):
            await to_thread.run_sync(running.pins.accept, shown, running.grant.tools)
            await self._follow()

    async def _take_away(self, server: McpServer, *, entirely: bool) -> None:
        name = server.name
        if not entirely and not self._grants(name):
            raise KodaError(f"{name} has no grant.")
        title = f"Remove {name} and its grants?" if entirely else f"Revoke every grant of {name}?"
        preview = "\n".join((address(server), *self._grants(name)))
        if await confirm(self._koda.runtime.ask, Question(title, (YES, NO), preview)):
            await to_thread.run_sync(
                partial(registry.remove if entirely else registry.revoke, self._store, name)
            )
            await self._follow()

    async def _follow(self) -> None:
        await self._servers.reload()
        self.set_items(self._rows())

    def _rows(self) -> list[Item[str]]:
        own = [self._row(server) for server in registry.servers(self._store)]
        taken = {item.value for item in own}
        return own + [_entry_row(entry) for entry in catalog.CATALOG if entry.name not in taken]

    def _row(self, server: McpServer) -> Item[str]:
        name, running = server.name, self._servers.connections.get(server.name)
        if server.url:
            facts = [("url", address(server)), ("sandbox", "none holds it: it runs elsewhere")]
        else:
            held = "yes" if server.sandbox else "none: it runs with all your rights"
            facts = [("command", address(server)), ("sandbox", held)]
        facts += [("grant", line) for line in self._grants(name) or ["none, so it never starts"]]
        if not running:
            idle = f"no tools for {self._servers.role}" if self._grants(name) else "no grant"
            note = Content.styled(idle, MUTED)
        else:
            note = Content.styled(*_STATES[running.state])
            doubts = {t: why for t in running.grant.tools if (why := running.listing.doubt(t))}
            if running.state == "running":
                count = len(set(running.grant.tools)) - len(doubts)
                note += Content.styled(f" · {count} of {len(running.listing.latest)} tools", MUTED)
                facts.append(("protocol", running.protocol))
            if running.state == "running" and doubts:
                note += Content.styled(f" · {len(doubts)} withheld", "$text-warning")
                facts.insert(
                    0, ("withheld", ", ".join(f"{t} ({why})" for t, why in doubts.items()))
                )
            if running.problem:
                facts.insert(0, ("problem", running.problem))
        if server.url or not server.sandbox:
            note += Content.styled(" · no sandbox", "$text-warning")
        return Item(name, name, note, _facts(facts), address(server))

    def _grants(self, name: str) -> list[str]:
        grants = (grant for grant in self._store.config.grant if grant.server == name)
        return [f"{g.agent}: {describe(g.policy)}; {describe_tools(g)}" for g in grants]

    def _has_changes(self, name: str) -> bool:
        running = self._servers.connections.get(name)
        doubts = map(running.listing.doubt, running.grant.tools) if running else ()
        return any(doubt in ("new", "changed") for doubt in doubts)


def _entry_row(entry: Entry) -> Item[str]:
    facts = [("command", " ".join((entry.command, *entry.args)))]
    facts.append(("suggests", ", ".join(entry.read_only + entry.asking)))
    return Item(entry.name, entry.name, f"catalog · {entry.summary}", _facts(facts))


def _facts(facts: list[tuple[str, str]]) -> Content:
    rows = (Content.assemble((f"{k:<10}", MUTED), one_line(v, 2000)) for k, v in facts)
    return Content("\n").join(rows)
