import subprocess
import sys
import threading

from tests.support.model import call
from tui.app import build
from tui.runtime.util.dirs import config_dir


def slow_start():
    go = threading.Event()
    return go, lambda options: go.wait(60) and build(options)


def test_nothing_heavy_is_imported_before_the_first_frame():
    code = "import sys, tui.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "httpx2", "tomlkit", "tree_sitter", "mcp", "tui.api"} & {*loaded}


async def test_what_is_entered_before_koda_is_ready_is_sent_in_order(console, model):
    go, factory = slow_start()
    ui = await console(typed="Hel", factory=factory, wait=False)
    await ui.press("shift+tab")
    await ui.type("lo\rstill typing")
    await ui.see("queued Hello")
    go.set()
    await ui.finished()
    assert "Hello" in model.requests[0].user_texts[-1]
    assert "write_file" not in model.requests[0].tool_names
    assert ui.draft == "still typing"


async def test_esc_takes_back_a_prompt_that_waits_for_the_start(console, model):
    go, factory = slow_start()
    ui = await console(factory=factory, wait=False)
    await ui.submit("Too soon")
    await ui.press("escape")
    go.set()
    await ui.gone("Starting…")
    await ui.turn(", now")
    assert ["Too soon, now" in request.user_texts[-1] for request in model.requests] == [True]


async def test_an_unknown_command_entered_early_comes_back_with_advice(console):
    go, factory = slow_start()
    ui = await console(factory=factory, wait=False)
    await ui.submit("/unod")
    go.set()
    await ui.see("Did you mean /undo?")
    assert ui.draft == "/unod"


async def test_the_first_frame_has_the_saved_theme(console):
    config_dir().mkdir(parents=True)
    (config_dir() / "koda.toml").write_bytes(b'\xef\xbb\xbftheme = " Light"\r\n')
    go, factory = slow_start()
    ui = await console(factory=factory, wait=False)
    theme = ui.app.theme
    go.set()
    assert theme == "koda-light"


async def test_the_welcome_names_the_keys_as_they_are_bound(console):
    ui = await console('[keys]\nplan = "f2"\ninterrupt = "ctrl+q"')
    await ui.see("F2      plan mode")
    await ui.see("Ctrl+Q  interrupt")


async def test_the_farewell_promises_no_resume_of_what_was_not_saved(console, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    ui = await console()
    monkeypatch.setattr("tui.runtime.storage.session_file.SessionFile.flush", full)
    await ui.turn()
    assert ui.app.farewell() == ["This conversation could not be saved in full."]


async def test_an_action_that_has_lost_its_key_is_not_hinted(console):
    ui = await console('[keys]\npalette = "f1"')
    await ui.see("Tab browse")
    await ui.gone("F1 help")
    assert "(no key)" not in ui.text


async def test_a_first_prompt_is_sent_with_its_mentions(console, model, project):
    (project / "a.py").write_text("x = 1\n")
    ui = await console(prompt="fix @a.py")
    await ui.finished()
    assert "x = 1" in "".join(model.requests[0].user_texts)


async def test_the_first_screen_names_a_repository_above_the_folder_and_its_branch(
    console, project
):
    subprocess.run(["git", "init", "-q", "-b", "fix/tax", project], check=True)
    (project / "web").mkdir()
    ui = await console(folder=project / "web")
    await ui.see("The project is the repository")
    await ui.see("(fix/tax)")
    await ui.submit("!git switch -q -c other")
    await ui.see("(other)")


async def test_quitting_warns_once_that_it_ends_a_job(console, model):
    model.script(call("run_command", command="sleep 600", access="read", background=True))
    ui = await console(yes=True)
    await ui.turn()
    await ui.see("1 job")
    await ui.see("calls run unasked")
    await ui.press("ctrl+c")
    await ui.see("Quitting ends 1 running job (sleep 600).")
    await ui.press("ctrl+c")
    await ui.until(lambda: ui.app.is_exiting)
