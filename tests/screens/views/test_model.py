import socket
import tomllib
from dataclasses import replace

import pytest

from tests.support.model import ScriptedModel
from tests.support.views import MARKUP, closed, in_every_look, opened, row, survives_a_tiny_terminal
from tui.runtime.config.presets import PRESETS
from tui.runtime.protocol import events
from tui.runtime.protocol.commands import SetModel
from tui.runtime.providers import menu
from tui.runtime.providers.discovery import Found

UNSET = {"model": None, "base_url": None}
FOUND = [
    Found("Anthropic", "key in ANTHROPIC_API_KEY", ("anthropic:sonnet", "anthropic:haiku")),
    Found("Ollama", "at localhost:11434", ("ollama:qwen3-coder:30b", "ollama:scripted")),
]


def serving(server, *names):
    server.pages["/v1/models"] = {"data": [{"id": name} for name in names]}


def saved(ui):
    path = ui.store.user_file
    return tomllib.loads(path.read_text()) if path.exists() else {}


async def uses(ui, name):
    await ui.until(lambda: ui.chat.status.model == name and not ui.chat.busy, name)


@pytest.fixture
def found(monkeypatch):
    """For a picture, in which a real server's port would differ every time."""

    async def discover(*_, **__):
        return FOUND

    monkeypatch.setattr(menu, "discover", discover)


async def test_the_first_run_shows_what_was_found(console, found, snapshot):
    ui = await console(**UNSET)
    await ui.see("Built in")
    await in_every_look(ui, snapshot)


async def test_keys_come_first_then_servers_then_the_built_in(console, presets, model, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "key-0123456789")
    presets |= {"gemini": PRESETS["gemini"], "vllm": replace(PRESETS["vllm"], url=model.url)}
    ui = await console(**UNSET)
    await ui.see("Built in")
    places = [ui.text.index(name) for name in ("gemini:gemini-pro", "vllm:scripted", "Built in")]
    assert places == sorted(places)


async def test_with_nothing_found_the_built_in_model_is_first(small, snapshot, monkeypatch):
    ui, sent = await small(**UNSET), []
    await ui.see("no running server was found")
    await ui.matches(snapshot)
    monkeypatch.setattr(ui.runtime, "send", sent.append)  # or it would go for the download
    await ui.press("enter")
    assert sent == [SetModel("local", save=True)]


async def test_the_choice_is_saved_and_answers_the_next_prompt(small, model):
    ui = await small(f'base_url = "{model.url}"', **UNSET)
    await ui.see("Your server")
    await ui.press("enter")
    await uses(ui, "scripted")
    await ui.turn("Hello")
    assert saved(ui) == {"model": "scripted"} and model.requests[0].user_texts == ["Hello"]


async def test_a_server_of_ones_own_is_listed_saved_and_used(small, model):
    serving(model, "small", "large")
    ui = await small(**UNSET)
    await ui.see("Built in")
    await ui.type(model.url + "\r")
    await ui.see("Key variable")
    await ui.type("\r\r\r\r")
    await ui.see("large")
    await ui.press("down", "enter")
    await uses(ui, "large")
    await ui.turn()
    assert saved(ui) == {"model": "large", "base_url": model.url}
    assert model.requests[0].body["model"] == "large"


async def test_the_last_servers_key_does_not_follow_to_a_new_one(small, model, home, monkeypatch):
    monkeypatch.setenv("OLD_KEY", "key-0123456789")
    (home / ".config/koda").mkdir(parents=True)
    config = f'model = "scripted"\nbase_url = "{model.url}"\napi_key_env = "OLD_KEY"'
    (home / ".config/koda/koda.toml").write_text(config)
    with ScriptedModel() as other:
        ui = await opened(await small(**UNSET), f"/model {other.url}", "at this address")
        await ui.press("enter")
        await ui.see("Key variable")
        await ui.type("\r\rnamed\r\r")
        await uses(ui, "named")
        await ui.turn()
        assert "key-0123456789" not in str([other.requests[0].headers, other.visits])


async def test_a_server_that_a_flag_outranks_is_not_switched_to(small):
    with ScriptedModel() as other:
        ui = await opened(await small(), f"/model {other.url}", "at this address")
        await ui.press("enter")
        await ui.see("Key variable")
        await ui.type("\r\rnamed\r\r")
        await ui.see("is not in use here")
        assert ui.chat.status.model == "scripted"


async def test_a_bad_address_is_explained_and_nothing_is_saved(small, snapshot):
    ui = await small(**UNSET)
    await ui.see("Built in")
    await ui.press("down", "enter")
    await ui.see("Key variable")
    await ui.type("my server\r\r\r\r")
    await ui.see("Address: ")
    await ui.matches(snapshot)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        await ui.press("tab", "ctrl+u")
        await ui.type(f"http://127.0.0.1:{silent.getsockname()[1]}/v1\r\r\r\r")
        await ui.see("lists no models")
    assert saved(ui) == {}


async def test_a_typed_name_that_leads_nowhere_stays_to_be_mended(small):
    ui = await small(**UNSET)
    await ui.see("Built in")
    await ui.type("mystery\r")
    await ui.see("can't tell who serves the model mystery")
    assert not ui.chat.is_active and saved(ui) == {}


async def test_a_saved_model_that_fails_says_why(small):
    ui = await small('model = "mystery"', **UNSET)
    await ui.see("Built in")
    await ui.see("can't tell who serves the model mystery")


async def test_closing_the_first_run_says_how_to_come_back(small):
    ui = await small(**UNSET)
    await ui.see("Built in")
    await survives_a_tiny_terminal(ui, "local")
    await ui.resize(80, 24)
    await ui.see("choose a model with /model")
    await opened(ui, "/model", "Welcome to koda")


async def test_model_starts_at_the_one_in_use(small, found, snapshot, model, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", model.url)
    ui = await opened(await small(model="ollama:scripted", base_url=None), "/model", "in use")
    await ui.gone("Asking each")
    assert ui.app.screen.current.value == "ollama:scripted"
    await ui.matches(snapshot)


async def test_of_two_servers_with_one_model_only_one_is_in_use(console, presets, model):
    with ScriptedModel() as other:
        table = f'[[provider]]\nname = "spare"\nbase_url = "{other.url}"'
        ui = await opened(await console(table), "/model", "spare:scripted")
        assert (ui.text.count("in use"), row(ui, "in use")[0]) == (1, "scripted")
        await ui.submit("spare")
        await ui.until(lambda: ui.chat.is_active and not ui.chat.busy)
        await opened(ui, "/model", "spare:scripted")
        assert (ui.text.count("in use"), row(ui, "in use")[0]) == (1, "spare:scripted")


@pytest.mark.parametrize(("key", "default"), [("enter", None), ("ctrl+s", MARKUP)])
async def test_model_switches_and_saves_only_when_told(console, model, key, default):
    serving(model, "scripted", MARKUP)
    ui = await opened(await console(), "/model", MARKUP)
    assert row(ui, "in use")[0] == "scripted"
    await ui.press("down", key)
    await closed(ui)
    await uses(ui, MARKUP)
    assert saved(ui).get("model") == default


async def test_model_with_a_name_switches_at_once(small):
    ui = await small()
    await ui.submit("/model other")
    await uses(ui, "other")
    await ui.submit("/model " + "x" * 301)
    await ui.see("at most 300 characters")
    assert ui.all(events.StatusChanged)[-1].model == "other"


async def test_beside_a_given_server_no_other_port_is_tried_until_asked(small, presets):
    with ScriptedModel() as other:
        presets["vllm"] = replace(PRESETS["vllm"], url=other.url)
        ui = await opened(await small(), "/model", "Look for servers")
        await ui.gone("Asking each")
        assert not other.visits
        await ui.press("ctrl+end", "enter")
        await ui.see("vllm:scripted")
