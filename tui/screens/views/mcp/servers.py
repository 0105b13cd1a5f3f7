"""`/mcp`: the servers, the catalog, and the way to each one's grant."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from textual.binding import Binding
from textual.content import Content

from tui.runtime.protocol import events
from tui.runtime.protocol.questions import NO, YES, Question, confirm
from tui.runtime.util.errors import KodaError
from tui.screens.dialogs.picker import FRAME, Item, Picker
from tui.screens.dialogs.table import facts, lines
from tui.screens.views.mcp.grant import GrantScreen
from tui.screens.views.mcp.server_forms import OutputScreen, add_form, attempt
from tui.widgets.keys import Keys
from tui.widgets.strip import MUTED

if TYPE_CHECKING:
    from tui.api import Koda, ServerRow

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

    def __init__(self, koda: "Koda", keys: Keys) -> None:
        self._koda, self._admin, self._keys = koda, koda.mcp, keys
        super().__init__("MCP servers", self._rows())
        self.search.placeholder = "Type to search. Ctrl+A adds a server by hand"

    def apply(self, event: events.Event) -> None:
        if isinstance(event, events.ToolsChanged | events.ConfigChanged):
            self._show()

    def on_screen_resume(self) -> None:
        self._show()

    def on_resize(self) -> None:
        self._show()

    def detail(self, item: Item[str]) -> Content:
        about = list(_about(self._server)) if self._server else []
        for entry in () if about else self._admin.catalog():
            if entry.name == item.value:
                about.append(("command", " ".join((entry.command, *entry.args))))
                about.append(("suggests", ", ".join(entry.read_only + entry.asking)))
        return lines(facts(about, self.app.size.width - FRAME))

    def highlight(self, item: Item[str]) -> None:
        if not (server := self._server):
            self.set_hints(_ENTRY_HINTS)
            return
        usable = {
            ("Ctrl+T", "review"): server.listing.unaccepted(server.granted),
            ("Enter", "grant"): True,
            ("Ctrl+O", "output"): server.state,
            ("Ctrl+R", "restart"): server.state,
            ("Ctrl+K", "revoke"): server.grants,
            ("Ctrl+X", "remove"): True,
        }
        self.set_hints([hint for hint in usable if usable[hint]])

    def choose(self, item: Item[str]) -> None:
        if self._server:
            self.app.push_screen(GrantScreen(self._koda, item.value))
        else:
            attempt(self, self._install(item.value))

    def action_add(self) -> None:
        def added(name: str | None) -> None:
            if name:
                with self.search.prevent(self.search.Changed):
                    self.search.value = ""
                self._show()
                self._fill(name)
                self.app.push_screen(GrantScreen(self._koda, name))

        self.app.push_screen(add_form(self._koda, self._keys), added)

    def action_output(self) -> None:
        if server := self._server:
            self.app.push_screen(OutputScreen(self._admin, server.name))

    def action_restart(self) -> None:
        if (server := self._server) and server.state:
            self._admin.restart(server.name)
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
    def _server(self) -> "ServerRow | None":
        name = self.current and self.current.value
        return next((each for each in self._admin.servers() if each.name == name), None)

    async def _install(self, name: str) -> None:
        outcome = await self._admin.install(name, "user", self._koda.status.role)
        self._show()
        if not isinstance(outcome, bool):
            self.app.push_screen(GrantScreen(self._koda, name, outcome))

    async def _review(self, name: str) -> None:
        if await self._admin.accept(name) is None:
            raise KodaError(f"No granted tool of {name} is waiting to be accepted.")
        self._show()

    async def _take_away(self, server: "ServerRow", *, entirely: bool) -> None:
        name = server.name
        if not entirely and not server.grants:
            raise KodaError(f"{name} has no grant.")
        title = f"Remove {name} and its grants?" if entirely else f"Revoke every grant of {name}?"
        preview = "\n".join((server.address, *server.grant_lines))
        if await confirm(self._koda.ask, Question(title, (YES, NO), preview)):
            await (self._admin.remove(name) if entirely else self._admin.revoke(name))
            self._show()

    def _show(self) -> None:
        self.set_items(self._rows())

    def _rows(self) -> list[Item[str]]:
        own = self._admin.servers()
        taken = {server.name for server in own}
        others = (entry for entry in self._admin.catalog() if entry.name not in taken)
        return [
            *(Item(s.name, s.name, self._state(s), keywords=s.address) for s in own),
            *(Item(entry.name, entry.name, f"catalog · {entry.summary}") for entry in others),
        ]

    def _state(self, server: "ServerRow") -> Content:
        if server.state:
            state = Content.styled(*_STATES[server.state])
        else:
            idle = f"no tools for {self._koda.status.role}" if server.grants else "no grant"
            state = Content.styled(idle, MUTED)
        if server.state == "running":
            withheld = server.listing.withheld(server.granted)
            count = len(set(server.granted)) - len(withheld)
            state += Content.styled(f" · {count} of {len(server.listing.latest)} tools", MUTED)
            if withheld:
                state += Content.styled(f" · {len(withheld)} withheld", "$text-warning")
        if server.entry.url or not server.entry.sandbox:
            state += Content.styled(" · no sandbox", "$text-warning")
        return state


def _about(server: "ServerRow") -> Iterator[tuple[str, str]]:
    if server.problem:
        yield "problem", server.problem
    if server.state == "running" and (withheld := server.listing.withheld(server.granted)):
        yield "withheld", ", ".join(f"{tool} ({why})" for tool, why in withheld.items())
    if server.entry.url:
        yield "url", server.address
        yield "sandbox", "none holds it: it runs elsewhere"
    else:
        yield "command", server.address
        yield "sandbox", "yes" if server.entry.sandbox else "none: it runs with all your rights"
    for line in server.grant_lines or ["none, so it never starts"]:
        yield "grant", line
    if server.state == "running":
        yield "protocol", server.protocol
