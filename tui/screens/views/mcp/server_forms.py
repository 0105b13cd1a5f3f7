"""The small screens of `/mcp`: a new server's entry, and a server's output."""

import shlex
from collections.abc import Awaitable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Input, Label, Static

from tui.runtime.util import secrets
from tui.runtime.util.errors import ConfigError, explain
from tui.runtime.util.text import visible
from tui.screens.dialogs.dialog import Dialog
from tui.widgets.strips.hints import Hints

if TYPE_CHECKING:
    from tui.api import Koda, McpAdmin

OUTPUT_LINES = 500
OUTPUT_REFRESH_S = 0.5


def attempt(screen: Widget, work: Awaitable[None]) -> None:
    """In the background, one thing at a time, with a failure shown in the hint row."""

    async def guarded() -> None:
        try:
            await work
        except Exception as error:
            screen.notify(secrets.redact(explain(error)), severity="error")

    screen.query_one(Hints).calm()
    screen.run_worker(guarded(), exclusive=True)


class Field(Horizontal):
    """A labelled line of input."""

    DEFAULT_CSS = Path(__file__).with_suffix(".tcss").read_text(encoding="utf-8")

    def __init__(self, label: str, placeholder: str) -> None:
        self.input = Input(placeholder=placeholder, select_on_focus=False)
        self.input.cursor_blink = False
        super().__init__(Label(label), self.input)


class AddScreen(Dialog[str]):
    BINDINGS = [
        # With priority, the focus has moved before a quick typist's next key is routed.
        Binding("enter", "advance", show=False, priority=True),
        Binding("down,tab", "app.focus_next", show=False, priority=True),
        Binding("up,shift+tab", "app.focus_previous", show=False, priority=True),
        Binding("ctrl+s", "save('user')", show=False),
        Binding("ctrl+g", "save('project')", show=False),
    ]

    def __init__(self, koda: "Koda") -> None:
        hints = [("Enter", "next"), ("Ctrl+S", "add"), ("Ctrl+G", "add to the project")]
        super().__init__("Add an MCP server", hints, small=True)
        self._koda = koda
        self._fields = [
            Field("name", "notes"),
            Field("command", "npx -y PACKAGE ~/notes, or https://…/mcp"),
            Field("variables", "API_KEY=${NOTES_KEY} LEVEL=info"),
            Field("headers", '"Authorization: Bearer ${TOKEN}"'),
        ]

    def body(self) -> ComposeResult:
        yield from self._fields
        yield Static(
            "\nAdding a server only records it. A URL with no key among its headers "
            "signs in through the browser if it has to.",
            classes="muted",
        )

    def on_mount(self) -> None:
        self.set_focus(self._fields[0].input)

    def action_advance(self) -> None:
        if (last := self._fields[-1].input) is self.focused:
            last.call_later(self.action_save, "user")  # after the keys that it has yet to take
        else:
            self.focus_next()

    def action_save(self, scope: Literal["user", "project"]) -> None:
        attempt(self, self._save(scope))

    async def _save(self, scope: Literal["user", "project"]) -> None:
        name, *lines = (field.input.value for field in self._fields)
        try:
            words, env, headers = map(shlex.split, lines)
        except ValueError:
            raise ConfigError("A quote is never closed.") from None
        folder = self._koda.workspace.root
        added = await self._koda.mcp.add(
            scope, words, folder, must_start=True, name=name, env=env, header=headers
        )
        self.dismiss(added.name)


class OutputScreen(Dialog[None]):
    def __init__(self, admin: "McpAdmin", name: str) -> None:
        super().__init__(f"Output of {name}", [("↑↓", "scroll")])
        self._admin, self._server_name = admin, name
        self._text, self._shown = Static(), ""

    def body(self) -> ComposeResult:
        yield VerticalScroll(self._text)

    def on_mount(self) -> None:
        self._show()
        self.set_interval(OUTPUT_REFRESH_S, self._show)

    def _show(self) -> None:
        lines = self._admin.output(self._server_name).splitlines()[-OUTPUT_LINES:]
        text = "\n".join(lines) or "It has written nothing to stderr."
        if text != self._shown:
            pane = self.query_one(VerticalScroll)
            if pane.is_vertical_scroll_end:
                pane.scroll_end(animate=False)
            self._shown = text
            self._text.update(Content(visible(text)))
