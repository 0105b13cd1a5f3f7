"""The installed `koda`, in a real pseudo-terminal."""

import base64
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from shutil import which

import psutil
import pytest

from tests.support.model import call, say
from tests.support.processes import is_alive
from tests.support.terminal import KODA, Terminal
from tui.runtime.util.dirs import config_dir, state_dir

READY = " ASK "


@pytest.fixture
def argv(model):
    return [KODA, "--model", "scripted", "--base-url", model.url, "--trust"]


@pytest.fixture
def terminal(project, argv):
    with ExitStack() as stack:
        yield lambda argv=argv, **env: stack.enter_context(Terminal(argv, project, env))


def test_a_session_from_the_first_key_to_the_resume_line(terminal, argv, model, project):
    (calc := project / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    model.script(
        call("edit_file", path="calc.py", old="a - b", new="a + b"),
        say("Fixed. A long story follows", hold=threading.Event()),
    )
    term = terminal()
    term.type("Fix add")  # before anything is drawn
    term.see("› Fix add")
    term.type("\nin calc.py\r")
    term.see("or a key to answer")
    assert "Fix add\nin calc.py" in model.requests[0].user_texts[-1]
    term.type("y")
    term.see("A long story follows")
    assert "a + b" in calc.read_text()

    term.type("\x1b")
    term.see("/ commands")  # idle again, with no further key to push the Esc through
    term.paste("".join(f"line {n}\n" for n in range(5000)))
    term.see("[Paste 1: 5,000 lines]")
    assert len(model.requests) == 2
    term.type("\r")
    term.see("Done.")
    assert len(re.findall(r"(?m)^line \d+$", model.requests[2].user_texts[-1])) == 5000
    term.type("/copy\r")
    term.until(lambda: b"\x1b]52;c;" + base64.b64encode(b"Done.") in term.output)

    term.type("/quit\r")
    assert term.exit_status() == 0
    assert term.is_restored
    assert term.output.rpartition(b"\x1b[?1004l")[2].count(b"\n") == 1, "only the resume line"
    again = terminal([*argv, "--resume", re.search(r"koda --resume (\S+)", term.text)[1]])
    again.see("[Paste 1: 5,000 lines]")


def test_noise_from_the_terminal_is_not_typed(terminal):
    term = terminal()
    term.see(READY)
    term.type(b"a\x1b]11;rgb:0000/0000/0000\x1b\\\x1b[<35;NaN;NaNMb\xffc\x1b\rd")
    term.until(lambda: re.search("› ab�c .*\n.*  d ", term.text))


@pytest.mark.parametrize("text", ["h", "delete it", "/he", "OK"])
def test_esc_and_text_in_one_burst_interrupt_and_type(terminal, model, text):
    model.script(say("A long story", hold=threading.Event()))
    term = terminal()
    term.see(READY)
    term.type("Go\r")
    term.see("A long story")
    term.type(f"\x1b{text}")
    term.see("Interrupted")
    term.see(f"› {text} ")


def test_a_bound_alt_key_and_an_escape_in_a_paste_stay_what_they_are(terminal, model):
    term = terminal()
    term.see(READY)
    term.type("one two\x1bb")
    term.see("› one two")
    term.type("\x1b[200~a\x1bxyz\x1b[31m\x1b[201~\r")
    term.see("Done.")
    assert "one a\x1bxyz\x1b[31mtwo" in model.requests[0].user_texts[-1]


@pytest.mark.parametrize("how", ["SIGTERM", "SIGHUP", "closed terminal"])
def test_being_told_to_end_ends_a_running_command_too(terminal, how):
    term = terminal()
    term.see(READY)
    term.type("!echo $((6 * 7))up; sleep 600\r")
    term.see("42up")
    children = psutil.Process(term.process.pid).children(recursive=True)
    if how == "closed terminal":
        term.hang_up()
        assert term.exit_status() in (0, 128 + signal.SIGHUP)
    else:
        term.process.send_signal(getattr(signal, how))
        assert term.exit_status() == 128 + getattr(signal, how)
        assert term.is_restored
    term.until(lambda: not any(map(is_alive, children)))
    assert not list(state_dir().glob("crash-*"))


def test_a_bad_configuration_ends_with_its_message_and_status_2(terminal):
    config_dir().mkdir(parents=True)
    (config_dir() / "koda.toml").write_text('modle = "x"\n')
    term = terminal()
    assert term.exit_status() == 2
    assert term.is_restored
    assert "modle" in term.text
    assert b"Traceback" not in term.output


def test_a_crash_leaves_one_line_and_a_saved_trace(terminal, model):
    code = (
        "import sys, tui.console, tui.screens.chat.keymap as k;"
        "from tui.runtime.protocol.options import Options;"
        "k.Keyboard._take = lambda *_: 1 / 0;"
        f"sys.exit(tui.console.run_console(Options(model='scripted', base_url='{model.url}')))"
    )
    term = terminal([sys.executable, "-c", code])
    term.see(READY)
    term.type("x")
    assert term.exit_status() == 1
    assert term.is_restored
    assert b"internal error: ZeroDivisionError" in term.output
    assert b"Traceback" not in term.output
    [trace] = state_dir().glob("crash-*")
    assert str(trace).encode() in term.output
    assert "Traceback" in trace.read_text()


def test_ctrl_g_edits_the_draft_and_a_failing_editor_keeps_it(terminal, home):
    editor = home / "editor.sh"
    editor.write_text('echo "Editing $(cat "$1")"; read more; [ "$more" ] && echo " $more" >> "$1"')
    term = terminal(VISUAL="sh ~/editor.sh")
    term.see(READY)
    term.type("one\x07")
    term.see("Editing one")
    term.type("two\r")
    term.see("› one two")
    term.type("\x07")
    term.see("Editing one two")
    term.type("\r")
    term.see("the draft is as it was")
    assert "› one two" in term.text


def test_ctrl_z_gives_the_terminal_back_until_koda_is_continued(terminal):
    term = terminal()
    term.see(READY)
    term.type("kept\x1a")
    term.until(lambda: psutil.Process(term.process.pid).status() == psutil.STATUS_STOPPED)
    term.until(lambda: term.is_restored, "the terminal to be restored")
    drawn = len(term.output)
    term.process.send_signal(signal.SIGCONT)
    term.until(lambda: b"scripted" in term.output[drawn:], "the screen to be drawn again")
    term.type(" on")
    term.see("› kept on")


def test_no_color_sends_no_colour_and_a_question_notifies_the_desktop(terminal, model, project):
    (project / "koda.toml").write_text('notify = "desktop"')
    model.script(call("write_file", path="a.py", content="x = 1\n"))
    term = terminal(NO_COLOR="1")
    term.see(READY)
    term.type("Go\r")
    term.see("or a key to answer")
    assert b"\x1b]9;koda: Create a.py?" in term.output
    assert not re.search(rb"\x1b\[(\d+;)*(3[0-8]|4[0-8]|9[0-7]|10[0-7])(;\d+)*m", term.output)


@pytest.mark.skipif(not which("tmux"), reason="needs tmux")
def test_a_copy_in_tmux_reaches_its_buffer(terminal, argv, model):
    model.script(say(reply := "A line that is wrapped on screen. " * 8 + "End."))
    tmux = ["tmux", "-L", f"koda-test-{os.getpid()}", "-f", os.devnull]
    term = terminal([*tmux, "new-session", shlex.join(argv)])
    try:
        term.see(READY)
        term.type("Go\r")
        term.see("End.")
        term.type("/copy\r")
        show = [*tmux, "show-buffer"]
        term.until(lambda: subprocess.run(show, capture_output=True, text=True).stdout == reply)
    finally:
        subprocess.run([*tmux, "kill-server"])
