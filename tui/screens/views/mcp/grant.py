"""The form for one grant: its paths and hosts, and picks from what the server lists."""

import csv
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.content import Content
from textual.widgets import Input, Label

from tui.runtime.protocol.agents import MAIN
from tui.runtime.util.errors import KodaError
from tui.runtime.util.text import one_line
from tui.screens.dialogs.picker import Item, Picker
from tui.screens.views.mcp.server_forms import attempt
from tui.widgets.strip import MUTED

if TYPE_CHECKING:
    from tui.api import Grant, Koda, ToolListing

Pick = tuple[str, str]  # a field of the grant, and a value for it
_PICKED = ("tools", "prompts", "resources")
_HINTS = (
    ("Enter", "tick"),
    ("Ctrl+S", "save"),
    ("Tab", "field"),
    ("Ctrl+L", "list"),
    ("Ctrl+G", "agent"),
)
_LEGEND = "[ ] not offered   [x] offered   [r] offered as read_only: never asks"
_UNLISTED = "Its tools are not known yet. Ctrl+L starts it to list them."


class _Line(Horizontal):
    """A labelled input, which takes turns at the focus with the list's search."""

    DEFAULT_CSS = """
    _Line { height: 1; }
    _Line Label { width: 15; padding: 0 1; color: $text-muted; }
    _Line Input { width: 1fr; }
    """

    def __init__(self, label: str, placeholder: str) -> None:
        self.input = Input(placeholder=placeholder, select_on_focus=False)
        self.input.cursor_blink = False
        super().__init__(Label(label), self.input)


class GrantScreen(Picker[Pick]):
    DEFAULT_CSS = "GrantScreen #body > Input { margin-top: 1; }"
    BINDINGS = [
        Binding("ctrl+s", "save", show=False),
        Binding("ctrl+l", "list", show=False),
        Binding("ctrl+g", "next_agent", show=False),
        Binding("tab", "app.focus_next", show=False, priority=True),
    ]

    def __init__(self, koda: "Koda", name: str, suggested: "Grant | None" = None) -> None:
        super().__init__("", (), _HINTS, heading=Content(_LEGEND), empty=_UNLISTED)
        self.search.placeholder = "Type to search its tools"
        self._koda, self._admin, self._suggested = koda, koda.mcp, suggested
        self._server = koda.mcp.server(name).entry
        self._listing: ToolListing | None = None
        self._fields = {
            "paths": _Line("paths", "none. To read: ~/notes, /srv/data"),
            "write_paths": _Line("write_paths", "none. To change: ~/notes/inbox"),
            "network_hosts": _Line("network_hosts", "none. To reach: example.com, localhost:5432"),
        }
        self._agent = koda.status.role
        self._ticked: dict[Pick, bool] = {}  # each granted pick, and whether it is read_only

    def body(self) -> ComposeResult:
        yield from self._fields.values()
        yield from super().body()

    def on_mount(self) -> None:
        self._load(self._suggested or self._saved())
        attempt(self, self._begin())

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.input is not self.search:
            self.focus_next()

    def choose(self, item: Item[Pick]) -> None:
        if item.value not in self._ticked:
            self._ticked[item.value] = False
        elif item.value[0] == "tools" and not self._ticked[item.value]:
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
        self._listing = await self._admin.last_listing(self._server.name)
        self._show()
        if not self._listing and not self._ticked:
            await self._list_tools()

    async def _list_tools(self) -> None:
        def starting() -> None:
            self.set_items((), f"Starting {self._server.name}… The first time can take a minute.")

        try:
            self._listing = await self._admin.list_offer(self._draft(), starting) or self._listing
        finally:
            self._show()

    async def _next_agent(self) -> None:
        granted = (grant.agent for grant in self._admin.server(self._server.name).grants)
        agents = sorted({MAIN, self._agent, *(role.name for role in self._koda.roles()), *granted})
        if self._is_edited():
            raise KodaError(f"Save the grant for {self._agent} first, or leave with Esc.")
        self._agent = agents[(agents.index(self._agent) + 1) % len(agents)]
        self._load(self._saved())

    async def _save(self) -> None:
        if await self._admin.grant(self._draft(), shown=self._listing):
            self.dismiss(None)

    def _saved(self) -> "Grant":
        return self._admin.grant_of(self._server.name, self._agent)

    def _is_edited(self) -> bool:
        saved = self._saved()
        return self._ticked != _picks(saved) or self._draft().policy != saved.policy

    def _draft(self) -> "Grant":
        lists = {name: _values(field.input.value) for name, field in self._fields.items()}
        lists |= {kind: [value for of, value in self._ticked if of == kind] for kind in _PICKED}
        lists["read_only"] = [tool for (_, tool), is_so in self._ticked.items() if is_so]
        return self._admin.new_grant(self._server.name, self._agent, lists)

    def _load(self, grant: "Grant") -> None:
        held = " (no sandbox holds it)" if self._server.url or not self._server.sandbox else ""
        self.set_title(f"Grant {self._server.name} to {self._agent}{held}")
        self._ticked = _picks(grant)
        for name, field in self._fields.items():
            field.input.value = ", ".join(map(_quoted, getattr(grant, name)))
        self._show()

    def _show(self) -> None:
        listed: dict[Pick, str] = {}
        if listing := self._listing:
            listed |= {("tools", n): d.get("description", "") for n, d in listing.latest.items()}
            listed |= {("prompts", n): d["description"] for n, d in listing.prompts.items()}
            listed |= {("resources", uri): about for uri, about in listing.resources.items()}
        picks = dict.fromkeys((*listed, *_picks(self._suggested or self._saved()), *self._ticked))
        self.set_items((self._row(pick, listed.get(pick, "")) for pick in picks), _UNLISTED)

    def _row(self, pick: Pick, description: str) -> Item[Pick]:
        (kind, name), listing, mismatch, claim = pick, self._listing, "", ""
        if kind != "tools":
            sign = "/" if kind == "prompts" else "@"
            name = f"{sign}{self._server.name}:{name}"
        elif listing and listing.latest:
            mismatch = listing.pin_mismatch(name)
            if listing.latest.get(name, {}).get("readOnlyHint"):
                claim = "The server says that it only reads.\n"
        note = Content.assemble(
            (f"{mismatch} · " if mismatch else "", "$text-warning"), (one_line(description), MUTED)
        )
        mark = {None: "[ ]", False: "[x]", True: "[r]"}[self._ticked.get(pick)]
        colour = "$text-success" if pick in self._ticked else MUTED
        label = Content.assemble((f"{mark} ", colour), one_line(name))
        return Item(pick, label, note, f"{claim}{description}")


def _picks(grant: "Grant") -> dict[Pick, bool]:
    return {
        (kind, value): kind == "tools" and value in grant.read_only
        for kind in _PICKED
        for value in getattr(grant, kind)
    }


def _values(line: str) -> list[str]:
    return [value for value in next(csv.reader([line], skipinitialspace=True)) if value.strip()]


def _quoted(value: str) -> str:
    return '"' + value.replace('"', '""') + '"' if "," in value or '"' in value else value
