import threading
from random import Random

import pytest

from tests.support.model import call, say
from tui.runtime.protocol import events
from tui.runtime.protocol.messages import ToolCall
from tui.runtime.protocol.results import GrantLine, Todo, ToolResult
from tui.runtime.util.dirs import config_dir
from tui.widgets.strips import next_action


def deny(ui, *hosts, rerun=None):
    grants = tuple(GrantLine("shell", "network_hosts", host) for host in hosts)
    ui.emit(events.CallOpened("main", "1", "run_command", "built-in", "make deps"))
    ui.emit(events.CallFinished("main", "1", ToolResult("", grants=grants, rerun=rerun)))


async def test_a_prompt_typed_during_a_turn_is_queued_in_view_and_then_sent(console, model):
    model.script(say("Looking.", hold=(hold := threading.Event())))
    ui = await console()
    await ui.submit("First")
    await ui.see("Looking.")
    await ui.submit("Second")
    await ui.see("queued Second")
    hold.set()
    await ui.until(lambda: len(model.requests) == 2)
    assert "Second" in model.requests[1].user_texts[-1]
    await ui.gone("queued")


async def test_an_interrupt_gives_queued_prompts_back_with_their_pastes(console, model):
    model.script(say("Looking.", hold=threading.Event()))
    ui = await console()
    await ui.submit("First")
    await ui.see("Looking.")
    for letter in "ab":
        await ui.paste(f"{letter}\n" * 20)
        await ui.press("enter")
    await ui.type("unsent")
    await ui.press("escape")
    await ui.finished()
    assert ui.draft == "[Paste 1: 20 lines]\n[Paste 2: 20 lines]\nunsent"
    await ui.turn("")
    assert "a\n" * 20 + "\n" + "b\n" * 20 + "\nunsent" in model.requests[-1].user_texts[-1]


async def test_ctrl_c_clears_then_interrupts_then_quits(console, model):
    model.script(say("Looking.", hold=threading.Event()))
    ui = await console()
    await ui.type("Go\rdraft")
    await ui.see("Looking.")
    await ui.press("ctrl+c")
    assert (ui.draft, ui.chat.busy) == ("", True)
    await ui.press("ctrl+c")
    await ui.finished()
    await ui.press("ctrl+underscore")
    assert ui.draft == "draft"
    await ui.press("ctrl+c", "ctrl+c")
    await ui.until(lambda: not ui.app.is_running)


async def test_plan_mode_names_what_it_withholds_and_returns_to_the_mode_before(console):
    ui = await console()
    ui.runtime.session.set_mode("auto")
    await ui.press("shift+tab")
    await ui.see("write_file, edit_file")
    assert " PLAN " in ui.text
    await ui.submit("/plan")
    await ui.until(lambda: ui.chat.mode == "auto" or ui.chat.asker)  # it asks on a weak sandbox
    await ui.gone("Withheld")


async def test_a_ready_plan_is_offered_without_taking_the_keys(console, model):
    ui = await console()
    await ui.turn("/plan add a test")
    assert "write_file" not in model.requests[0].tool_names
    await ui.see("Ctrl+T carry out the plan")
    await ui.type("y")
    assert (ui.draft, len(model.requests)) == ("y", 1)
    await ui.press("ctrl+t")
    await ui.finished()
    assert "write_file" in model.requests[1].tool_names
    await ui.gone("carry out the plan ·")


async def test_one_key_adds_the_grant_that_is_shown(console, monkeypatch):
    ui = await console()
    deny(ui, "first.example")
    deny(ui, "second.example")
    monkeypatch.setattr(next_action, "READING_S", 600)
    await ui.press("ctrl+t")  # too soon to have been meant for the second
    await ui.see("1 more")
    monkeypatch.setattr(next_action, "READING_S", 0)
    await ui.press("ctrl+t")
    await ui.see("Saved for this project")
    assert ui.store.config.shell.network_hosts == ("second.example",)
    assert "Ctrl+T" in ui.text
    await ui.turn()
    await ui.gone("Ctrl+T")


async def test_each_offer_can_be_reached_and_esc_is_named_for_one_thing(console, model):
    ui = await console()
    model.script(say("Slowly.", hold=(go := threading.Event())))
    await ui.submit("Go.")
    await ui.see("Esc to interrupt")
    deny(ui, "first.example")
    deny(ui, "second.example")
    for host in ("second", "first", "second"):
        await ui.see(f"{host}.example")
        assert ui.text.count("Esc") == 1
        await ui.press("alt+o")
    await ui.press("escape")
    await ui.finished()
    go.set()
    await ui.see("Esc dismiss")
    assert ui.text.count("Esc") == 1
    assert "first.example" in ui.text
    await ui.press("escape")
    await ui.see("second.example")


async def test_an_offer_goes_once_its_call_has_run_without_a_denial(console):
    ui = await console()
    deny(ui, "first.example")
    await ui.see("first.example")
    deny(ui)
    await ui.gone("Ctrl+T")


async def test_a_plan_can_be_carried_out_in_auto_mode(console, model, project):
    model.script(say("1. Write it."), call("write_file", path="a.txt", content="a"), say("Done."))
    ui = await console(plan=True)
    await ui.turn()
    await ui.see("Ctrl+X carry it out in auto mode")
    await ui.press("ctrl+x")
    await ui.finished()
    assert (ui.chat.mode, ui.all(events.QuestionAsked)) == ("auto", [])
    assert (project / "a.txt").exists()
    await ui.see("· Changed a.txt")


@pytest.mark.parametrize("height", [16, 24, 30])
async def test_the_strips_take_a_third_of_the_screen_at_most(console, height):
    ui = await console(size=(80, height))
    todos = tuple(Todo(f"Step {n}", "open") for n in range(9))
    ui.chat.apply(events.TodosChanged(todos))
    ui.chat.apply(events.QueueChanged(tuple("abcde")))
    for n in range(5):
        ui.chat.apply(events.SubagentStarted(f"s{n}", "", "Look", "", ("search",), ("lint",)))
    if height > 16:
        deny(ui, "a.example", "b.example", "c.example")
    for text in ("Step 0", "queued", "Not given: lint"):
        await ui.see(text)
    await ui.until(
        lambda: ui.chat.composer.region.y - ui.chat.transcript.region.bottom <= height // 3
    )


async def test_many_characters_that_arrive_as_keys_stay_editable(console):
    ui = await console()
    await ui.send_bytes(b"word " * 6400 + b"\x7f\x7f")
    assert ui.draft == ("word " * 6400)[:-2]
    await ui.press("ctrl+c", "ctrl+p")
    await ui.send_bytes(b"Search the conversation\r")
    await ui.see("Find")


async def test_no_bytes_crash_the_console(console):
    ui, random = await console(), Random(1)
    await ui.turn()
    numbers = ["", "0", "1", "2", "5", "35", "64", "99", "1089", "55296", "1114112", "9" * 30]

    def sequence():
        fields = (
            ":".join(random.choices(numbers, k=random.choice([1, 1, 2, 3]))) for _ in range(3)
        )
        start, end = random.choice(["[", "[", "[<", "[?", "]", "O", ""]), random.choice("uuu~MmARI")
        return f"\x1b{start}{';'.join(list(fields)[: random.randint(1, 3)])}{end}".encode()

    def mouse():
        x, y = (random.choice([0, 1, 5, 27, 30, 101, 10**9]) for _ in range(2))
        return (
            f"\x1b[<{random.choice([0, 2, 32, 35, 64, 65])};{x};{y}{random.choice('Mm')}".encode()
        )

    for _ in range(30):
        parts = (random.choice([sequence, mouse, lambda: random.randbytes(2)])() for _ in range(25))
        # These keys would quit, suspend koda, or start a program.
        await ui.send_bytes(
            b"".join(parts), skip=("cancel", "delete", "suspend", "editor", "paste_image", "send")
        )
    assert ui.app.is_running
    assert not ui.app.failure


async def test_another_key_reruns_outside_the_sandbox_after_an_approval(console, project):
    ui = await console()
    deny(ui, rerun=ToolCall("2", "run_command", '{"command": "touch made", "access": "full"}'))
    await ui.press("ctrl+x")
    await ui.see("Run outside the sandbox?")
    assert not (project / "made").exists()
    await ui.answer("y")
    await ui.until((project / "made").exists)


async def test_the_checklist_follows_the_model_and_goes_once_it_is_done(console, model):
    ui = await console()
    for status, wait in (("doing", ui.see), ("done", ui.gone)):
        model.script(call("todo", items=[{"text": "[/b] Fix it", "status": status}]))
        await ui.turn()
        await wait("▸ [/b] Fix it")
    assert "To do" not in ui.text


async def test_the_conversation_scrolls_without_leaving_the_composer(console, model):
    model.script(say("\n\n".join(f"Paragraph {n}." for n in range(60))))
    ui = await console()
    await ui.turn()
    await ui.see("Paragraph 59.")
    await ui.press("pageup")
    await ui.gone("Paragraph 59.")
    await ui.press("ctrl+home", "x")
    await ui.see("Paragraph 0.")
    await ui.press("ctrl+end")
    await ui.see("Paragraph 59.")
    assert ui.draft == "x"


async def test_a_search_goes_to_its_match_and_esc_returns_to_the_draft(console, model):
    model.script(say("The needle.\n\n" + "Hay.\n\n" * 60))
    ui = await console()
    await ui.turn()
    await ui.type("kept")
    await ui.press("ctrl+s")
    await ui.type("NEEDLE")
    await ui.see("The needle.")
    await ui.see("1 of 1")
    await ui.press("escape", "!")
    assert ui.draft == "kept!"


async def test_tab_moves_to_the_conversation_where_keys_copy(console, model):
    model.script(say("Run:\n\n```sh\nmake test\n```"))
    ui = await console()
    await ui.turn()
    await ui.see("make test")
    await ui.press("tab", "1")
    await ui.until(lambda: ui.app.clipboard.strip() == "make test")
    await ui.type("where")
    assert ui.draft == "where"


async def test_tab_reaches_a_subagent_pane(console, model):
    model.script(call("delegate", task="Look around"), say("All is well."))
    ui = await console()
    await ui.turn()
    await ui.see("✓ done subagent: Look around")
    await ui.press("tab", "tab")
    await ui.see("Tools: ")
    await ui.see("zoom")
    await ui.press("tab", "x")
    assert ui.draft == "x"


async def test_keys_can_be_rebound_and_a_fault_is_named(console):
    ui = await console('[keys]\nplan = "F2"\n"transcript.copy" = "x"\npalete = "f3"\n')
    await ui.see("Did you mean palette?")
    await ui.see("F2 plan")
    await ui.press("shift+tab")
    assert ui.chat.mode == "ask"
    await ui.press("f2")
    assert ui.chat.mode == "plan"
    await ui.turn()
    await ui.see("Done.")
    await ui.press("tab", "x")
    await ui.until(lambda: ui.app.clipboard == "Done.")


async def test_reload_applies_new_keys_and_a_new_theme(console):
    ui = await console()
    config_dir().mkdir(parents=True, exist_ok=True)
    (config_dir() / "koda.toml").write_text('theme = "Light"\n[keys]\nhelp = "f9"\n')
    await ui.submit("/reload")
    await ui.see("F9 help")
    assert ui.app.theme == "koda-light"


@pytest.mark.parametrize(("setting", "rings"), [("bell", 1), ("off", 0)])
async def test_a_question_rings_the_bell_unless_that_is_off(console, model, setting, rings):
    model.script(call("write_file", path="a.txt", content="x"))
    ui = await console(f'notify = "{setting}"')
    rung = []
    ui.app.bell = lambda: rung.append(True)
    await ui.submit("Go")
    await ui.armed()
    assert len(rung) == rings


async def test_no_timer_runs_and_a_key_lays_nothing_out_when_idle(console, monkeypatch):
    ui = await console()
    await ui.turn()
    await ui.type("a")
    await ui.pilot.pause()
    layouts = []
    monkeypatch.setattr(ui.chat, "_refresh_layout", lambda *_, **__: layouts.append(True))
    await ui.type("bc")
    await ui.see("abc")
    assert not layouts
    timers = [timer for widget in ui.chat.query("*") for timer in widget._timers]
    assert not [timer for timer in timers if timer._task and not timer._task.done()]


@pytest.mark.parametrize("size", [(80, 24), (50, 16), (40, 10)])
async def test_a_crowded_screen_keeps_the_composer_and_the_status_bar(console, model, size):
    todo = call("todo", items=[{"text": f"Step {n}"} for n in range(9)])
    delegate = call("delegate", task="Look around")
    model.script(todo, delegate, say("Seen."), say("Thinking.", hold=threading.Event()))
    ui = await console(size=size)
    await ui.submit("Go")
    await ui.until(lambda: len(model.requests) == 4)
    await ui.type("queued\r" * 5)
    deny(ui, *(f"host{n}.example" for n in range(5)))
    await ui.paste("draft\n" * 6 + "the end")
    await ui.until(lambda: all(part in ui.text for part in ("host0", "the end", " ASK ")))


async def test_an_attached_file_takes_one_row_until_it_is_expanded(console, model, project):
    (project / "notes.md").write_text("first\nthe last line\n")
    ui = await console()
    await ui.turn("See @notes.md now.")
    await ui.see("read_file [by you] notes.md · 2 lines")
    assert "the last line" in "".join(model.requests[0].user_texts)
    assert "the last line" not in ui.text
    await ui.press("ctrl+o")
    await ui.see("the last line")
