"""/tools: every tool, who gets it, and what holds it."""

from collections.abc import Iterator

from textual.content import Content

from tui.api import Koda, ToolRow
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.commands import RunTool
from tui.runtime.protocol.messages import ToolCall
from tui.runtime.util.naming import counted
from tui.runtime.util.text import one_line
from tui.screens.dialogs.picker import Item
from tui.screens.dialogs.table import REST, Table, cell, facts, lines, paragraph, rest_of
from tui.screens.views.tool_trial import Argument, arguments_of, trial_form
from tui.widgets.keys import Keys
from tui.widgets.strip import MUTED

# The user's own come first: they are what the list is opened for.
_SOURCES = {
    "custom": ("custom", "$text-accent"),
    "mcp": ("MCP", "$text-secondary"),
    "built-in": ("built-in", MUTED),
}
_IN_FULL, _IN_BRIEF = (8, 23, 9, 4, 8, -6), (8, 9, 3, 4, 8, -6)  # the columns after the name
_GRANT_FIELDS = ("paths", "write_paths", "network_hosts")
_NARROW = 64
_MAX_TROUBLES = 2


class ToolsScreen(Table[str]):
    DEFAULT_CSS = "ToolsScreen #detail { height: 36%; }"

    def __init__(self, koda: Koda, keys: Keys) -> None:
        super().__init__("Tools", [])
        self._koda, self._keys = koda, keys
        self._entries: dict[str, ToolRow] = {}
        self._roomy = False

    def apply(self, event: events.Event) -> None:
        if isinstance(event, events.ToolsChanged | events.SettingsChanged):
            self.redraw()

    def headings(self) -> dict[str, int]:
        top = "Top level" if self._roomy else "Top"
        names = ("Tool", "Source", "Asks", top, "Plan", "Subagent", "Tokens")
        widths = [REST, *(_IN_FULL if self._roomy else _IN_BRIEF)]
        if self.room < _NARROW:
            widths[2:] = [0] * 5
        return dict(zip(names, widths, strict=True))

    def rows(self) -> Iterator[Item[str]]:
        status = self._koda.status
        entries = sorted(self._koda.tools(), key=lambda entry: list(_SOURCES).index(entry.source))
        self._entries = {entry.name: entry for entry in entries}
        self._roomy = max(map(len, self._entries), default=0) <= rest_of(self.room, _IN_FULL)
        role, planning = status.role, status.mode == "plan"
        offered = {e.name: e.tokens for e in entries if (e.plan if planning else e.top_level)}
        self.set_title(
            f"Tools{'' if role == MAIN else f' of {role}'}: {len(offered)} of {len(entries)} "
            f"offered{' in plan mode' * planning}, "
            f"{sum(offered.values()):,} tokens a request"
        )
        for entry in entries:
            cells = (
                cell(entry.name, "" if entry.name in offered else MUTED),
                cell(*_SOURCES[entry.source]),
                self._asks(entry),
                _mark(entry.top_level, 4 if self._roomy else 1),
                cell("read", "$text-success") if entry.narrowed_in_plan else _mark(entry.plan, 1),
                _mark(entry.subagent, 3),
                cell(f"{entry.tokens:,}", MUTED),
            )
            yield Item(entry.name, cells=cells, keywords=entry.description)

    def _asks(self, entry: ToolRow) -> Content:
        answer = entry.asks.partition(":")[0]
        if answer in ("yes", "no"):
            return cell(answer, "$text-warning" if answer == "yes" else MUTED)
        return cell(entry.asks if self._roomy else "sometimes")

    def detail(self, item: Item[str]) -> Content:
        entry = self._entries[item.value]
        about = paragraph(f"{entry.name}  {entry.description.strip()}", self.room)
        about[0] = about[0].stylize("bold $text-primary", 0, len(entry.name))
        arguments = "\n".join(map(_describe, arguments_of(entry.parameters)))
        pairs = [("arguments", arguments or "none"), *_details(entry)]
        if self.room < _NARROW or str(self._asks(entry)) != entry.asks:
            pairs.append(("asks", entry.asks))
        if self.room < _NARROW:
            pairs += [("goes to", _audience(entry)), ("tokens", f"{entry.tokens:,}")]
        return lines([*about, *facts(pairs, self.room)])

    def note(self) -> list[Content]:
        troubles = list(self._troubles())
        if len(troubles) > _MAX_TROUBLES:
            troubles[1:] = [f"{counted(len(troubles) - 1, 'more server')} to look at"]
        pointer = Content(" See /mcp.")
        room = self.room - pointer.cell_length
        cells = (cell(f"{trouble}.", "$text-warning") for trouble in troubles)
        rows = [text.truncate(room, ellipsis=True) + pointer for text in cells]
        if self._koda.awaits_trust:
            text = "This project's tools are off until you trust it: /reload."
            rows += paragraph(text, self.room, "$text-warning")
        if self._koda.status.mode == "auto":
            text = "In auto mode, edits and commands that /undo covers do not ask."
            rows += paragraph(text, self.room, "$text-warning")
        note = "koda refuses a call to any other tool."
        if self._koda.is_constrained:
            note += " A decoding grammar keeps this model from even writing one."
        return rows + paragraph(note, self.room, MUTED)

    def _troubles(self) -> Iterator[str]:
        for server in self._koda.mcp.servers() if self._koda.config.mcp_server else ():
            name = server.name
            if server.state is None:
                yield f"{name} has no grant for this agent, so it is not started"
            elif server.state in ("starting", "installing"):
                yield f"{name} is {server.state}"
            elif server.state in ("failed", "declined"):
                yield f"{name} is not running: {one_line(server.problem).rstrip('.')}"
            elif why := server.listing.withheld(server.granted):
                withheld = (f"{tool} ({mismatch})" for tool, mismatch in why.items())
                yield f"Withheld from {name}: {', '.join(withheld)}"

    def highlight(self, item: Item[str]) -> None:
        tries = [("Enter", "try it")] if self._entries[item.value].source != "built-in" else []
        self.hints = [*tries, ("Shift+↑↓", "scroll the detail")]
        self.set_hints([("↑↓", "move"), *self.hints])

    def choose(self, item: Item[str]) -> None:
        entry, status = self._entries[item.value], self._koda.status
        if entry.source == "built-in":
            self.notify("You can try a custom or MCP tool. Declare one in koda.toml, or see /mcp.")
        elif status.mode == "plan":
            self.notify(f"Plan mode withholds {entry.name}. /plan leaves it.", severity="warning")
        elif not entry.top_level:
            text = f"{status.role} does not have {entry.name}. /agent changes the role."
            self.notify(text, severity="warning")
        else:
            self.app.push_screen(trial_form(entry, self._keys), self._run)

    def _run(self, call: ToolCall | None) -> None:
        if call:
            self.dismiss(None)
            self._koda.send(RunTool(call))


def _mark(given: bool, indent: int) -> Content:
    return (cell("✓", "$text-success") if given else cell("–", MUTED)).pad_left(indent)


def _audience(entry: ToolRow) -> str:
    plan = "plan mode (read only)" if entry.narrowed_in_plan else "plan mode"
    places = {"top level": entry.top_level, plan: entry.plan, "subagents": entry.subagent}
    return ", ".join(place for place, given in places.items() if given) or "another role"


def _describe(argument: Argument) -> str:
    kind = " | ".join(map(str, argument.choices)) or argument.kind
    named = f"{argument.name} ({kind}{'' if argument.required else ', optional'})"
    return one_line(f"{named}: {argument.about}" if argument.about else named, 1_000)


def _details(entry: ToolRow) -> list[tuple[str, str]]:
    """The three lists of a grant share a row, as they do for a server."""
    pairs: dict[str, list[str]] = {}
    for name, value in entry.details.items():
        key, text = ("grant", f"{name}: {value}") if name in _GRANT_FIELDS else (name, value)
        pairs.setdefault(key, []).append(text)
    return [(name, "; ".join(texts)) for name, texts in pairs.items()]
