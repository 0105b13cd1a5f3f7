"""The input line that works while the console is being imported, in a real pseudo-terminal."""

import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.program import scripted
from tests.support.terminal import KODA, Terminal
from tui.cli.entry import opens_the_console
from tui.cli.root import root
from tui.terminal.early_input import ALTERNATE_SCREEN, MAX_BYTES, preview

READY = " ASK "
# The real command, which waits for one file before it begins and for another to import a package.
HELD_BACK = """
import os, sys, time
def wait_for(name):
    while not os.path.exists(os.path.expanduser(name)):
        time.sleep(0.01)
class Gate:
    def find_spec(name, *_):
        if name == os.environ["HELD"]:
            wait_for("~/import")
            if os.environ.get("BROKEN"):
                raise ImportError("a broken installation")
sys.meta_path.insert(0, Gate)
wait_for("~/begin")
import koda_launch
koda_launch.main()
"""


@pytest.fixture
def go_on(home):
    return (home / "import").touch


@pytest.fixture
def early(project, home, model):
    def start(*flags, before="", held="textual", size=(100, 30), **env):
        argv = [sys.executable, "-c", HELD_BACK, *scripted(model), *flags]
        term = stack.enter_context(Terminal(argv, project, {"HELD": held, **env}, size))
        term.type(before)
        term.see(before.rpartition("\r")[2])  # by the terminal's own echo
        (home / "begin").touch()
        term.see("›")
        return term

    with ExitStack() as stack:
        yield start


def place(term, text):
    return next((y, row.index(text)) for y, row in enumerate(term.text.split("\n")) if text in row)


@pytest.mark.parametrize("size", [(100, 30), (50, 12)])
def test_keys_show_before_click_is_imported_where_the_composer_will_be(early, go_on, size):
    term = early(held="click", size=size)
    term.type("naïvx\x7fe café")
    term.see("› naïve café")
    before = place(term, "› naïve café")
    go_on()
    term.see(READY)
    assert place(term, "› naïve café") == before
    assert term.output.count(ALTERNATE_SCREEN.encode()) == 1
    term.type("\x03\x03")
    assert term.exit_status() == 0
    assert term.is_restored


def test_prompts_entered_before_and_during_the_start_are_sent_in_order(early, go_on, model):
    term = early(before="First\rSec")
    term.type("ond\rstill typ")
    term.see("queued Second")
    term.see("› still typ")
    go_on()
    term.type("ing")
    term.until(lambda: model.requests and "Second" in model.requests[-1].user_texts[-1])
    assert "First" in model.requests[-1].user_texts[-2]
    term.see("› still typing")


def test_special_keys_are_not_echoed_and_take_effect(early, go_on, model):
    term = early()
    term.type("\x1b[Zac\x1b[D\x1b]11;rgb:0/0/0\x07b\r")
    term.see("queued acb")
    go_on()
    term.see("Done.")
    assert "abc" in model.requests[0].user_texts[-1]
    assert "write_file" not in model.requests[0].tool_names, "Shift+Tab turned plan mode on"


def test_a_half_read_character_is_completed_after_the_hand_over(early, go_on):
    term = early()
    term.type(b"caf\xc3")
    term.see("› caf")
    go_on()
    term.see(READY)
    term.type(b"\xa9")
    term.see("› café")


def test_a_paste_across_the_hand_over_stays_one_paste(early, go_on, model):
    term = early()
    term.type("\x1b[200~" + "line\r" * 100)
    term.see("[Paste]")
    go_on()
    term.type("line\r" * MAX_BYTES + "\x1b[201~")
    term.see(f"[Paste 1: {MAX_BYTES + 100:,} lines]")
    assert not model.requests


def test_ctrl_c_clears_the_draft_and_then_quits(early):
    term = early()
    term.type("oops")
    term.see("› oops")
    term.type("\x03")
    term.gone("oops")
    term.type("\x03")
    assert term.exit_status() == 130
    assert term.is_restored


@pytest.mark.parametrize("held", ["click", "textual"])
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT"])
def test_a_signal_restores_the_terminal(early, name, held):
    term = early(held=held)
    term.process.send_signal(number := getattr(signal, name))
    assert term.exit_status() == 128 + number
    assert term.is_restored
    assert b"Traceback" not in term.output


@pytest.mark.parametrize(
    ("flags", "env", "said"),
    [
        (["--api", "smoke"], {"held": "click"}, "Invalid value for '--api'"),
        (["--record", "no/such.cast"], {}, "such.cast"),
        ([], {"BROKEN": "1"}, "a broken installation"),
        ([], {"BROKEN": "1", "held": "click"}, "a broken installation"),
    ],
)
def test_a_failure_is_told_on_the_restored_terminal(early, go_on, flags, env, said):
    term = early(*flags, **env)
    go_on()
    assert term.exit_status() != 0
    assert term.is_restored
    assert said.encode() in term.output.rpartition(b"\x1b[?1049l")[2]


@pytest.mark.parametrize("words", ["--help", "--version", "log", "-p hi", "-m x log"])
def test_all_but_the_console_leave_the_terminal_alone(project, model, words):
    with Terminal([KODA, *scripted(model), *words.split()], project) as term:
        term.exit_status()
    assert b"\x1b[?" not in term.output


def test_a_pipe_gets_no_input_line(project):
    with Terminal(["sh", "-c", '"$0" | cat', KODA], project) as term:
        term.see("needs a terminal")
    assert b"\x1b[?" not in term.output


def test_every_option_of_the_console_is_known_without_click():
    for option in root.params:
        for name in option.opts:
            expected = name not in ("-p", "--prompt", "--json", "--version")
            words = [name] if option.is_flag else [name, "value"]
            assert opens_the_console(words) == expected, name
            assert not opens_the_console([*words, "log"])


def test_the_input_line_needs_nothing_slow():
    code = "import sys, tui.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"click", "textual", "asyncio", "dataclasses"} & {*loaded}


@given(st.text("ab é\x1b[]O;20~\r\n\x7f\x07\x9b\u202e"))
def test_nothing_but_printable_text_is_previewed(typed):
    entered, draft = preview(typed)
    assert "".join([*entered, draft]).isprintable()


@pytest.mark.parametrize("key", ["\x1b[1;5D", "\x1bOP", "\x1bb", "\x1b]11;rgb:0/0/0\x1b\\"])
def test_no_part_of_a_sequence_is_previewed(key):
    assert preview(f"a{key}b") == ([], "ab")
