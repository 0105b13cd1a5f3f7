"""Choosing a model: the first run, and /model."""

from collections.abc import Iterator
from dataclasses import dataclass

from anyio import to_thread
from pydantic import ValidationError
from textual.binding import Binding
from textual.content import Content
from textual.widgets import Input

from tui.api import Koda
from tui.runtime.config.models import Config
from tui.runtime.config.parse import describe as describe_fault
from tui.runtime.protocol.commands import SetModel
from tui.runtime.protocol.messages import Json
from tui.runtime.providers.discovery import MAX_NAME_CHARS, Found, discover
from tui.runtime.providers.endpoints import configured, is_built_in, resolve
from tui.runtime.providers.local import catalog
from tui.runtime.util.errors import ConfigError, KodaError, explain
from tui.runtime.workspace.workspace import shorten_home
from tui.screens.dialogs.forms import FormScreen
from tui.screens.dialogs.picker import Item
from tui.screens.dialogs.table import REST, Table, cell, paragraph
from tui.widgets.keys import Keys
from tui.widgets.strips.strip import MUTED

BUILT_IN = "local"
_OWN_SERVER = ""  # no model has this name
_SERVER_FIELDS = {
    "base_url": ("Address", "Like http://localhost:8000/v1"),
    "api_key_env": ("Key variable", "The environment variable that holds its key, if it has one."),
    "model": ("Model", "Leave it empty to choose from those that the server lists."),
}


@dataclass(frozen=True)
class Server:
    """The user's own, which is not in the configuration yet."""

    config: Config
    found: Found


async def _ask_server(values: Json) -> Server:
    try:
        config = Config.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        label = _SERVER_FIELDS[str(fault["loc"][0])][0]
        raise KodaError(f"{label}: {describe_fault(fault)}") from None
    address = configured(config).address
    if config.model:
        return Server(config, Found("Your server", f"at {address}", (config.model,)))
    if found := await discover(config, list_hosted=True, presets={}):
        return Server(config, found[0])
    raise KodaError(f"{address} lists no models. Check the address and the key, or name the model.")


def fault_of(config: Config, name: str) -> str:
    """Why this name leads to no model, or nothing."""
    if len(name) > MAX_NAME_CHARS:
        return f"A model's name has at most {MAX_NAME_CHARS} characters."
    try:
        if not is_built_in(config, name):
            resolve(config, name)
    except ConfigError as error:
        return str(error)
    return ""


def _same_model(config: Config, name: str, other: str | None) -> bool:
    """One model has several names, with and without its provider, and a name several servers."""
    if not name or not other or name == other:
        return name == other
    if not (name.endswith(other) or other.endswith(name)):
        return False
    try:
        (here, model), (there, other_model) = resolve(config, name), resolve(config, other)
    except ConfigError:
        return False
    return (here.url, model) == (there.url, other_model)


class ModelScreen(Table[str]):
    """While there is no model this is the first run, which saves the choice."""

    DEFAULT_CSS = "ModelScreen #detail { height: 4; }"
    BINDINGS = [Binding("ctrl+s", "save", show=False)]

    def __init__(self, koda: Koda, keys: Keys, typed: str = "") -> None:
        self._koda, self._keys = koda, keys
        self._in_use = koda.status.model  # as its server names it
        self._first = not self._in_use
        self._found: list[Found] | None = None  # None while koda looks
        self._server: Server | None = None
        self._built_in = ""
        self._listing = False
        hints = [("Enter", "switch"), ("Ctrl+S", "switch and save as the default")]
        title = "Welcome to koda. Choose a model" if self._first else f"Model: {self._in_use}"
        super().__init__(title, [("Enter", "choose")] if self._first else hints)
        self.empty = "Looking for keys and running servers…"
        self.search.placeholder = "Search, or type a model's name or a server's URL"
        self.search.value = typed

    def on_mount(self) -> None:
        self.run_worker(self._look())

    async def _look(self) -> None:
        self._built_in = await to_thread.run_sync(catalog.describe)
        self._found = await discover(self._koda.config, list_hosted=False)
        self._start = next((i.value for i in self._known() if self._is_in_use(i.value)), None)
        self._listing = not self._first
        self.redraw()
        if self._listing:  # slower, as it goes out to each service
            self._found = await discover(self._koda.config, list_hosted=True)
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

    def _item(self, name: str, source: str, more: str, about: str, typed: str = "") -> Item[str]:
        config = self._koda.config
        marks = {
            "in use": self._is_in_use(name),
            "default": _same_model(config, name, config.model),
        }
        shown_marks = () if self._first or self._server else filter(marks.get, marks)
        parts = [cell(mark, "$text-success") for mark in shown_marks]
        parts += filter(None, (cell(source), cell(more, MUTED)))
        shown = cell(name) if name else cell("Your own server…", "$text-primary")
        cells = (shown, Content.styled(" · ", MUTED).join(parts))
        return Item(name, cells=cells, detail=about, keywords=typed)

    def _is_in_use(self, name: str) -> bool:
        if name == BUILT_IN:
            return self._koda.is_constrained
        session = self._koda.runtime.session
        in_use = session.models.name(session.agent.role.model)
        return _same_model(self._koda.config, name, in_use)

    def note(self) -> list[Content]:
        store, rows = self._koda.store, []
        if self._first and (named := store.config.model) and not self._server:
            rows = paragraph(fault_of(store.config, named), self.room, "$text-error")
        if self._first or self._server:
            text = f"The choice is saved in {shorten_home(store.user_file)}. /model changes it."
            if self._found == [] and not self._server:
                text = f"No key, such as ANTHROPIC_API_KEY, and no running server was found. {text}"
            return rows + paragraph(text, self.room, MUTED)
        return [cell("Asking each provider for its models…", MUTED)] if self._listing else []

    def choose(self, item: Item[str], *, save: bool = False) -> None:
        if item.value == _OWN_SERVER:
            self._open_server_form()
        elif self._server:
            self.run_worker(self._use_server(self._server, item.value), exclusive=True)
        elif fault := fault_of(self._koda.config, item.value):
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
        form = FormScreen("Your own server", "", schema, _ask_server, self._keys)
        self.app.push_screen(form, self._show_server)

    def _show_server(self, server: Server | None) -> None:
        if server:
            self._server, self.search.value = server, ""
            self.hints = [("Enter", "choose")]
            self.redraw()
            if server.config.model:
                self.run_worker(self._use_server(server, server.config.model), exclusive=True)

    async def _use_server(self, server: Server, name: str) -> None:
        store = self._koda.store
        # What described the last server must not follow to this one, least of all its key.
        values = server.config.model_dump(
            include={"base_url", "api_key_env", "api", "context_window"}
        )
        try:
            await to_thread.run_sync(lambda: store.set_values("user", model=name, **values))
        except (KodaError, OSError) as error:
            self.notify(explain(error), severity="error")
            return
        if store.config.base_url == server.config.base_url:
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
