"""The small screens of `/mcp`: a new server's entry, and a server's output."""

import shlex
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from tui.runtime.protocol.messages import Json
from tui.runtime.util import secrets
from tui.runtime.util.errors import ConfigError, explain
from tui.runtime.util.text import visible
from tui.screens.dialogs.dialog import Dialog
from tui.screens.dialogs.forms import FormScreen
from tui.widgets.keys import Keys
from tui.widgets.strips.hints import Hints

if TYPE_CHECKING:
    from tui.api import Koda, McpAdmin

OUTPUT_LINES = 500
OUTPUT_REFRESH_S = 0.5
_NEW_SERVER = {
    "properties": {
        "name": {"description": "Such as notes"},
        "command": {"description": "npx -y PACKAGE ~/notes, or https://…/mcp"},
        "variables": {"description": "API_KEY=${NOTES_KEY} LEVEL=info"},
        "headers": {"description": '"Authorization: Bearer ${TOKEN}"'},
        "scope": {
            "title": "save in",
            "enum": ["user", "project"],
            "enumNames": ["your koda.toml", "the project's koda.toml"],
            "default": "user",
        },
    },
    "required": ["name", "command", "scope"],
}


def attempt(screen: Widget, work: Awaitable[None]) -> None:
    """In the background, one thing at a time, with a failure shown in the hint row."""

    async def guarded() -> None:
        try:
            await work
        except Exception as error:
            screen.notify(secrets.redact(explain(error)), severity="error")

    screen.query_one(Hints).calm()
    screen.run_worker(guarded(), exclusive=True)


def add_form(koda: "Koda", keys: Keys) -> FormScreen[str]:
    """Dismisses with the new server's name."""

    async def add(values: Json) -> str:
        try:
            words, env, headers = (
                shlex.split(values.get(name, "")) for name in ("command", "variables", "headers")
            )
        except ValueError:
            raise ConfigError("A quote is never closed.") from None
        fields = {"name": values["name"], "env": env, "header": headers}
        root = koda.workspace.root
        return (await koda.mcp.add(values["scope"], words, root, must_start=True, **fields)).name

    about = (
        "Adding a server only records it. A URL with no key among its headers signs in through "
        "the browser if it has to."
    )
    return FormScreen("Add an MCP server", about, _NEW_SERVER, add, keys)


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
