"""Choosing a model: the first run, and /model."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from textual.binding import Binding
from textual.content import Content
from textual.widgets import Input

from tui.runtime.protocol.commands import SetModel
from tui.runtime.util.errors import KodaError, explain
from tui.screens.dialogs.forms import FormScreen
from tui.screens.dialogs.picker import Item
from tui.screens.dialogs.table import REST, Table, cell, paragraph
from tui.widgets.keys import Keys
from tui.widgets.strip import MUTED

if TYPE_CHECKING:
    from tui.api import Found, Koda, NewServer

BUILT_IN = "local"
_OWN_SERVER, _LOOK_HERE = "", " "  # no model has these names
_SERVER_FIELDS = {
    "base_url": ("Address", "Like http://localhost:8000/v1"),
    "api_key_env": ("Key variable", "The environment variable that holds its key, if it has one."),
    "model": ("Model", "Leave it empty to choose from those that the server lists."),
}


class ModelScreen(Table[str]):
    """While there is no model this is the first run, which saves the choice."""

    DEFAULT_CSS = "ModelScreen #detail { height: 4; }"
    BINDINGS = [Binding("ctrl+s", "save", show=False)]

    def __init__(self, koda: Koda, keys: Keys, typed: str = "") -> None:
        self._koda, self._keys, self._menu = koda, keys, koda.models
        self._local_ports = not self._menu.has_own_server  # others are tried only on request
        self._in_use = koda.status.model  # as its server names it
        self._first = not self._in_use
        self._found: list[Found] | None = None  # None while koda looks
        self._server: NewServer | None = None
        self._built_in = ""
        self._listing = False
        hints = [("Enter", "switch"), ("Ctrl+S", "switch and save as the default")]
        title = "Welcome to koda. Choose a model" if self._first else f"Model: {self._in_use}"
        super().__init__(title, [("Enter", "choose")] if self._first else hints)
        self.empty = "Looking for keys and running servers…"
        self.search.placeholder = "Search, or type a model's name or a server's URL"
        self.search.value = typed

    def on_mount(self) -> None:
        self.run_worker(self._look(), exclusive=True)

    async def _look(self) -> None:
        self._built_in = await self._menu.describe_built_in()
        self._found = await self._menu.find(list_hosted=False, local_ports=self._local_ports)
        self._start = next((i.value for i in self._known() if self._is_in_use(i.value)), None)
        self._listing = not self._first
        self.redraw()
        if self._listing:  # slower, as it goes out to each service
            self._found = await self._menu.find(list_hosted=True, local_ports=self._local_ports)
            self._listing = False
            self.redraw()

    def on_input_changed(self, _: Input.Changed) -> None:
        self.redraw()

    def headings(self) -> dict[str, int]:
        if self.room < 50:
            return {"Model": REST, "From": 0}
        return {"Model": min(self.room * 2 // 5, 40), "From": REST}

    def rows(self) -> Iterator[Item[str]]:
        listed: dict[str, Item[str]] = {}
        for item in self._known():
            listed.setdefault(item.value, item)
        yield from listed.values()
        typed = self.search.value.strip()
        if "://" in typed:
            yield self._item(_OWN_SERVER, "The server at this address…", "", "", typed)
        elif typed and self._found is not None and typed not in listed and " " not in typed:
            about = "Any model that a provider serves, as PROVIDER:MODEL, or a FILE.gguf."
            yield self._item(typed, "The name as typed", "", about, typed)

    def _known(self) -> Iterator[Item[str]]:
        if self._found is None and not self._server:
            return  # or an early Enter would pass over a better choice
        for found in [self._server.found] if self._server else self._found or ():
            where = f"the server {found.detail}" if found.detail.startswith("at ") else found.label
            about = f"Your prompts, and what the agent reads, go to {where}."
            for name in found.models:
                yield self._item(name, found.label, found.detail, about)
        if self._server:
            return
        about = "Runs on this machine, with no key and no server to install. Nothing is downloaded "
        yield self._item(BUILT_IN, "Built in", self._built_in, f"{about}until you confirm it.")
        about = (
            "Any server that speaks the OpenAI or the Anthropic API. Enter asks for its address."
        )
        yield self._item(_OWN_SERVER, "", "by its address", about)
        if not self._local_ports:
            about = "Tries the usual ports of Ollama, LM Studio, llama.cpp and vLLM."
            yield self._item(_LOOK_HERE, "", "on this machine", about)

    def _item(self, name: str, source: str, more: str, about: str, typed: str = "") -> Item[str]:
        marks = {
            "in use": self._is_in_use(name),
            "default": self._menu.is_same(name, self._menu.default),
        }
        shown_marks = () if self._first or self._server else filter(marks.get, marks)
        parts = [cell(mark, "$text-success") for mark in shown_marks]
        parts += filter(None, (cell(source), cell(more, MUTED)))
        action = {_OWN_SERVER: "Your own server…", _LOOK_HERE: "Look for servers…"}.get(name)
        shown = cell(action, "$text-primary") if action else cell(name)
        cells = (shown, Content.styled(" · ", MUTED).join(parts))
        return Item(name, cells=cells, detail=about, keywords=typed)

    def _is_in_use(self, name: str) -> bool:
        if name == BUILT_IN:
            return self._koda.is_constrained
        return self._menu.is_same(name, self._koda.model_name or None)

    def note(self) -> list[Content]:
        rows = []
        if self._first and (named := self._menu.default) and not self._server:
            rows = paragraph(self._menu.fault_of(named), self.room, "$text-error")
        if self._first or self._server:
            text = f"The choice is saved in {self._menu.saved_in}. /model changes it."
            if self._found == [] and self._local_ports and not self._server:
                text = f"No key, such as ANTHROPIC_API_KEY, and no running server was found. {text}"
            return rows + paragraph(text, self.room, MUTED)
        return [cell("Asking each provider for its models…", MUTED)] if self._listing else []

    def choose(self, item: Item[str], *, save: bool = False) -> None:
        if item.value == _OWN_SERVER:
            self._open_server_form()
        elif item.value == _LOOK_HERE:
            self._local_ports, self._found, self.search.value = True, None, ""
            self.redraw()
            self.run_worker(self._look(), exclusive=True)
        elif self._server:
            self.run_worker(self._use_server(self._server, item.value), exclusive=True)
        elif fault := self._menu.fault_of(item.value):
            self.notify(fault, severity="error")
        else:
            self._koda.send(SetModel(item.value, save or self._first))
            self.dismiss(None)

    def action_save(self) -> None:
        if self.current:
            self.choose(self.current, save=True)

    def _open_server_form(self) -> None:
        fields = {n: {"title": t, "description": d} for n, (t, d) in _SERVER_FIELDS.items()}
        if "://" in self.search.value:
            fields["base_url"]["default"] = self.search.value.strip()
        schema = {"properties": fields, "required": ["base_url"]}
        labels = {name: label for name, (label, _) in _SERVER_FIELDS.items()}
        check = partial(self._menu.try_server, labels=labels)
        form = FormScreen("Your own server", "", schema, check, self._keys)
        self.app.push_screen(form, self._show_server)

    def _show_server(self, server: NewServer | None) -> None:
        if server:
            self._server, self.search.value = server, ""
            self.hints = [("Enter", "choose")]
            self.redraw()
            if server.config.model:
                self.run_worker(self._use_server(server, server.config.model), exclusive=True)

    async def _use_server(self, server: NewServer, name: str) -> None:
        try:
            in_force = await self._menu.save_server(server, name)
        except (KodaError, OSError) as error:
            self.notify(explain(error), severity="error")
            return
        if in_force:
            self._koda.send(SetModel(name, save=True))
        else:
            text = (
                "That server is saved as your default, but is not in use here: --base-url, "
                "KODA_BASE_URL or the project's koda.toml names another."
            )
            self._koda.notice(text, "warning")
        if self.is_active:
            self.dismiss(None)

    def action_close(self) -> None:
        if self._first:
            self._koda.notice("Prompts wait until you choose a model with /model.")
        super().action_close()
