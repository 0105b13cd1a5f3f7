import re
from pathlib import Path

import pytest

from tests.support.model import call, say
from tui.runtime.protocol import events
from tui.runtime.util.dirs import config_dir
from tui.screens.chat import slash_commands
from tui.widgets.keys import ACTIONS, Keys, pane_bindings


async def test_a_command_typed_in_full_or_in_part_runs_on_enter(console):
    ui = await console()
    await ui.submit("/plan")
    assert (ui.chat.mode, ui.draft) == ("plan", "")
    await ui.submit("/PLA")
    assert ui.chat.mode == "ask"


async def test_tab_completes_a_command_and_leaves_room_for_its_argument(console):
    ui = await console()
    await ui.type("/comp")
    await ui.see("Summarise the conversation")
    await ui.press("tab")
    assert ui.draft == "/compact "


@pytest.mark.parametrize(
    ("text", "advice"),
    [("/unod", "Did you mean /undo?"), ("/undo all of it", "/undo takes nothing after it.")],
)
async def test_a_mistake_keeps_its_text_and_sends_nothing(console, text, advice):
    ui = await console()
    await ui.submit(text)
    await ui.see(advice)
    assert ui.draft == text
    assert not ui.all(events.PromptSubmitted)


@pytest.mark.parametrize("text", ["/no/such/file.py is gone", "/tmp is full", "/x.py fails"])
async def test_text_that_starts_with_a_path_is_a_prompt(console, model, text):
    ui = await console()
    await ui.turn(text)
    assert text in model.requests[0].user_texts[-1]


async def test_the_palette_runs_commands_and_the_actions_of_keys(console):
    ui = await console()
    await ui.press("ctrl+p")
    await ui.submit("plan")
    await ui.see(" PLAN ")
    await ui.press("ctrl+p")
    await ui.submit("ctrl+s")
    await ui.see("other matches")


async def test_ctrl_c_closes_a_dialog(console):
    ui = await console()
    await ui.submit("/help")
    await ui.see("Esc close")
    await ui.press("ctrl+c")
    await ui.gone("Esc close")
    assert ui.app.is_running


async def test_mcp_opens_the_servers(console):
    ui = await console()
    await ui.submit("/mcp")
    await ui.until(lambda: type(ui.app.screen).__name__ == "ServersScreen")


async def test_undo_and_redo_move_a_file_back_and_forth(console, model, project):
    model.script(call("write_file", path="a.txt", content="x"))
    ui = await console()
    await ui.submit("Write it")
    await ui.answer("y")
    await ui.finished()
    await ui.submit("/undo")
    await ui.until(lambda: not (project / "a.txt").exists() and not ui.chat.busy)
    await ui.submit("/redo")
    await ui.until((project / "a.txt").exists)


async def test_new_clears_the_screen_and_the_history(console, model):
    ui = await console()
    await ui.turn("An old prompt")
    await ui.submit("/new")
    await ui.gone("An old prompt")
    await ui.turn("A new one")
    assert "An old prompt" not in str(model.requests[-1].messages)


async def test_export_writes_the_conversation_or_says_why_not(console, project):
    ui = await console()
    await ui.turn("Remember this")
    await ui.submit("/export talk.md")
    await ui.see("~/project/talk.md")
    assert "Remember this" in (project / "talk.md").read_text()
    await ui.submit("/export talk.md/inside.md")
    await ui.until(lambda: re.search(r"Not\s+a\s+directory|File\s+exists", ui.text))


async def test_copy_takes_the_source_of_a_reply_or_of_a_code_block(console, model):
    long = "echo " + "word " * 40 + "end"
    model.script(say(reply := f"**Two** ways:\n\n```sh\n{long}\n```\n\n```sh\nmake\n```"))
    ui = await console()
    await ui.submit("/copy")
    await ui.see("There is no reply to copy yet.")
    await ui.turn()
    for command, copied in (("/copy", reply), ("/copy 1", long), ("/copy code", "make")):
        await ui.submit(command)
        assert ui.app.clipboard.rstrip("\n") == copied
    await ui.submit("/copy 3")
    await ui.see("a number up to 2")


async def test_a_theme_is_previewed_and_saved_only_if_chosen(console):
    ui = await console()
    await ui.submit("/theme")
    await ui.see("koda-light")
    await ui.press("down")
    await ui.until(lambda: ui.app.theme == "koda-light")
    await ui.press("escape")
    await ui.gone("koda-light")
    assert ui.app.theme == "koda-dark"
    await ui.submit("/theme light")
    await ui.until(lambda: ui.store.config.theme == "light")
    assert 'theme = "light"' in (config_dir() / "koda.toml").read_text()
    await ui.submit("/theme plaid")
    await ui.see("There is no theme 'plaid'")


def test_the_manual_lists_every_command_and_key():
    manual = (Path(__file__).parents[3] / "docs" / "keys.md").read_text()
    for command in slash_commands.COMMANDS:
        assert f"`/{command.name}" in manual
    for name in ACTIONS.keys() - {f"tab_{n}" for n in range(2, 10)}:
        assert f"| {Keys().label(name, most=3)} | {ACTIONS[name].summary} | `{name}` |" in manual
    for name in pane_bindings():
        assert "copy_code" in name or f"`{name}`" in manual


async def test_the_names_that_other_agents_use_are_understood(console):
    ui = await console()
    await ui.turn()
    await ui.submit("/clear")
    await ui.wait_for(events.SessionOpened)
    await ui.submit("/exit")
    await ui.until(lambda: not ui.app.is_running, "koda to end")
