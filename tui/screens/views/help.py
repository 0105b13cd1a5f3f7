"""The screens that list what koda can do: /help, the palette and /theme."""

from collections.abc import Iterator, Sequence

from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.content import Content

from tui.runtime.util.text import one_line
from tui.screens.dialogs.dialog import Dialog
from tui.screens.dialogs.picker import Item, Picker
from tui.screens.slash import Slash
from tui.widgets.keys import ACTIONS, CHAT, COMPOSER, TABS, Keys, pane_bindings, printed
from tui.widgets.strip import MUTED, Rows, wrapped
from tui.widgets.themes import DARK, LIGHT

Line = tuple[str, str, str]  # what to type, what it does, and its name in [keys]
_IN_THE_PALETTE = ("find", "history", "editor", "browse", "expand", "top", "bottom", "suspend")
_TYPING = (
    ("@name", "Attach a file, a folder, or lines as in @a.py:10-20", ""),
    ("!command", "Run a command of your own, outside the sandbox", ""),
)


class _Sections(Rows):
    def __init__(self, sections: dict[str, Sequence[Line]]) -> None:
        super().__init__()
        self._sections = sections

    def draw(self, width: int) -> list[Content]:
        column, names = min(22, width // 3), 0 if width < 90 else 26
        rows: list[Content] = []
        for title, entries in self._sections.items():
            heading = Content.styled(title, "bold").truncate(width - names, pad=True)
            named = names and any(name for _, _, name in entries)
            rows += [Content(), heading + Content.styled("name in [keys]" if named else "", MUTED)]
            for typed, does, name in entries:
                cells = (
                    wrapped(one_line(typed), column - 1, "$text-primary"),
                    wrapped(one_line(does), width - column - names - 1),
                )
                for line in range(max(map(len, cells))):
                    left, right = (cell[line] if line < len(cell) else Content() for cell in cells)
                    row = left.truncate(column, pad=True) + right
                    note = Content.styled(name if names and not line else "", MUTED)
                    rows.append(row.truncate(width - names, pad=True) + note)
        return rows[1:]


class HelpScreen(Dialog[None]):
    BINDINGS = [Binding("q,f1", "close", show=False)]
    AUTO_FOCUS = "VerticalScroll"

    def __init__(self, commands: Sequence[Slash], keys: Keys) -> None:
        super().__init__("Help", [("↑↓ PgUp PgDn", "scroll")])
        self._commands, self._keys = commands, keys

    def body(self) -> ComposeResult:
        def entries(actions: Sequence[str]) -> list[Line]:
            return [(self._keys.label(a, most=2), ACTIONS[a].summary, a) for a in actions]

        commands = [(f"/{c.name} {c.argument}", c.summary, "") for c in self._commands]
        first_tab = self._keys.label("tab_1")
        sections: dict[str, Sequence[Line]] = {
            "Commands": [*commands, *_TYPING],
            "Anywhere": entries(list(CHAT)),
            "Tabs": [*entries(list(TABS)[:3]), (f"{first_tab} to 9", "Go to that tab", "tab_1")],
            "In the composer": entries(list(COMPOSER)),
            "In the conversation and its panes": list(self._pane_entries()),
        }
        yield VerticalScroll(_Sections(sections))

    def _pane_entries(self) -> Iterator[Line]:
        for name, binding in pane_bindings().items():
            keys = ", ".join(map(printed, self._keys.keymap.get(name, binding.key).split(",")))
            if name.endswith("copy_code_1"):
                yield f"{keys} to 9", "Copy that code block of the marked reply", name
            elif "copy_code" not in name:
                yield keys, binding.description, name


class Palette(Picker[str]):
    """Dismisses with "/name" for a command, or the name of a key's action."""

    def __init__(self, commands: Sequence[Slash], keys: Keys) -> None:
        items = [Item(f"/{c.name}", f"/{c.name}", c.summary) for c in commands]
        items += [Item(a, keys.label(a), ACTIONS[a].summary, keywords=a) for a in _IN_THE_PALETTE]
        super().__init__("Commands", items, [("Enter", "run")], small=True)


class ThemePicker(Picker[str]):
    """Shows each theme as it is highlighted."""

    def __init__(self, app: App[object]) -> None:
        self._before = app.theme
        themes = sorted(app.available_themes.values(), key=lambda t: t not in (DARK, LIGHT))
        items = [Item(t.name, t.name, "dark" if t.dark else "light") for t in themes]
        super().__init__("Theme", items, [("Enter", "keep it")], start=app.theme, small=True)

    def highlight(self, item: Item[str]) -> None:
        self.app.theme = item.value

    def action_close(self) -> None:
        self.app.theme = self._before
        super().action_close()
