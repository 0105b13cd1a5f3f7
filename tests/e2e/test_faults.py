"""The installed `koda` when its surroundings fail: it says so, and loses and leaves nothing."""

import errno
import os
import shutil
import signal
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.support.mcp import entry
from tests.support.model import ScriptedModel, call, calls, say
from tests.support.processes import is_alive
from tests.support.program import KODA, run_koda, scripted
from tests.support.terminal import PATIENCE_S, Terminal
from tui.runtime.util.dirs import config_dir, state_dir
from tui.widgets.composer import history

READY = " scripted "
ASKING = "or a key to answer"
FULL = "No space left on device"
LONG = "More than is left of the file's last block.\n\n" * 2000
EDIT = call("edit_file", path="a.txt", old="mine", new="changed")
# What the model does, and what the screen shows once koda is in the middle of it.
MOMENTS = {
    "stream": (say("Half a story", hold=threading.Event()), "Half a story"),
    "approval": (EDIT, ASKING),
    "command": (call("run_command", command="echo $((6 * 7))up; sleep 600"), "42up"),
}


class Disks:
    """A mount namespace of the test's own, in which `enter` runs a program."""

    def __init__(self, holder):
        self._root = Path(f"/proc/{holder.pid}/root")
        self.enter = ["nsenter", f"--target={holder.pid}", "-U", "-m", "--preserve-credentials"]

    def mount(self, *arguments):
        done = subprocess.run([*self.enter, "mount", *arguments], capture_output=True, text=True)
        if done.returncode:
            pytest.skip(f"needs a mount of its own: {done.stderr}")

    def small(self, folder):
        """Puts a small disk on the folder, and gives the test's own way into it."""
        folder.mkdir(parents=True, exist_ok=True)
        self.mount("-t", "tmpfs", "-o", "size=8m", "small", folder)
        return self._root / folder.relative_to("/")


def fill(disk):
    with pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):
        (disk / "filler").write_bytes(bytes(2**24))


@pytest.fixture
def disks():
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs unshare and nsenter")
    argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs user namespaces")
        yield Disks(holder)


@pytest.fixture
def argv(model, project):
    return [KODA, *scripted(model), "--trust", "-C", str(project)]


@pytest.fixture
def mine(project):
    (path := project / "a.txt").write_text("mine")
    return path


@pytest.fixture
def terminal(project, argv):
    """Starts the console, behind the words of `through` if there are any."""
    started = []

    def start(*flags, through=(), argv=argv):
        started.append(term := stack.enter_context(Terminal([*through, *argv, *flags], project)))
        term.see(READY)
        return term

    with ExitStack() as stack:
        yield start
    assert not any(b"Traceback" in term.output for term in started)
    assert not list(state_dir().glob("crash-*"))


def headless(argv):
    streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run([*argv, "-p", "Go."], timeout=100, **streams)
    assert "Traceback" not in done.stderr
    return done


def resumed(project, model):
    """What the model is sent when the session goes on."""
    model.respond = lambda _: say("Done.")
    assert run_koda(project, *scripted(model), "--trust", "-c", "-p", "Well?").returncode == 0
    return model.requests[-1]


def after(fault, reply):
    """The fault comes while the model thinks, and so in the middle of a turn."""

    def respond(_):
        fault()
        return reply

    return respond


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def assert_ended(processes):
    for _ in range(PATIENCE_S * 10):
        if not (left := list(filter(is_alive, processes))):
            return
        psutil.wait_procs(left, 0.1)
    pytest.fail(f"Left behind: {left}")


def reach(moment, term, model):
    reply, sign = MOMENTS[moment]
    model.script(reply)
    term.type("Go.\r")
    if moment == "command":
        term.see(ASKING)
        term.type("y")
    term.see(sign)


# A full disk


def test_what_a_full_disk_held_back_is_saved_once_there_is_room(terminal, disks, model, home, mine):
    state = disks.small(home / ".local")
    term = terminal("--yes", through=disks.enter)
    term.type("One.\r")
    term.see("Done.")
    fill(state)
    model.script(say(LONG))
    term.type("Two.\r")
    term.see(f"Can't save this session ({FULL})")
    mine.write_text(unstored := f"mine\n{os.urandom(2**18).hex(chr(10), 32)}")
    model.script(EDIT, say("Stuck."))
    term.type("Three.\r")
    term.see("Stuck.")
    assert "no checkpoint could be saved" in model.last_tool_result
    assert mine.read_text() == unstored

    (state / "filler").unlink()
    model.script(EDIT, say("Edited."))
    term.type("Four.\r")
    term.see("Edited.")
    assert mine.read_text().startswith("changed")
    term.type("/quit\r")
    assert term.exit_status() == 0

    again = terminal("-c", through=disks.enter)
    again.type("/undo\r")
    again.until(lambda: mine.read_text() == unstored)
    model.script(say("Resumed."))
    again.type("Five.\r")
    again.see("Resumed.")
    assert model.requests[-1].user_texts[:4] == ["One.", "Two.", "Three.", "Four."]
    assert LONG in model.requests[-1].assistant_texts


def test_a_script_gets_its_answer_though_the_disk_fills(argv, disks, model, home):
    state = disks.small(home / ".local")
    model.script(after(lambda: fill(state), say(LONG)))
    done = headless([*disks.enter, *argv])
    assert (done.returncode, done.stdout.strip()) == (0, LONG.strip())
    assert FULL in done.stderr


def test_a_full_disk_keeps_the_settings_as_they_were(terminal, disks, project):
    config = disks.small(config_dir())
    (config / "koda.toml").write_text(settings := "# Mine.\nnotify = 'off'\n")
    term = terminal(through=disks.enter)
    fill(config)
    term.type("/theme light\r")
    term.see(FULL)
    add = [*disks.enter, KODA, "-C", project, "mcp", "add", "notes", "--", "/bin/cat"]
    done = subprocess.run(add, capture_output=True, text=True)
    assert done.returncode and FULL in done.stderr
    assert sorted(path.name for path in config.iterdir()) == ["filler", "koda.toml"]
    assert (config / "koda.toml").read_text() == settings


def test_a_disk_that_fills_during_an_approval_keeps_the_file(terminal, disks, model, project):
    workspace = disks.small(project)
    (workspace / "a.txt").write_text("mine")
    term = terminal(through=disks.enter)
    reach("approval", term, model)
    fill(workspace)
    term.type("y")
    term.see(f"Could not write a.txt: {FULL}")
    assert sorted(path.name for path in workspace.iterdir()) == ["a.txt", "filler"]
    assert (workspace / "a.txt").read_text() == "mine"


def test_a_command_can_make_room_in_a_full_workspace(argv, disks, model, project):
    workspace = disks.small(project)
    (workspace / "a.txt").write_text("mine")
    steps = calls(EDIT, call("run_command", command="rm filler"), EDIT)
    model.script(after(lambda: fill(workspace), steps))
    assert f"Could not write a.txt: {FULL}" in headless([*disks.enter, *argv, "--yes"]).stderr
    assert (workspace / "a.txt").read_text() == "changed"


# A read-only home


@pytest.fixture
def read_only_home(disks, home, project):
    disks.mount("--bind", project, project)
    disks.mount("--rbind", home, home)
    disks.mount("-o", "remount,bind,ro", home)
    return disks.enter


def test_a_console_in_a_read_only_home_works_and_exports(
    terminal, read_only_home, model, project, mine
):
    model.script(call("run_command", command="cat a.txt", access="read"))
    term = terminal("--yes", through=read_only_home)
    term.type("Go.\r")
    term.see("Done.")
    term.see("Can't save this session (Read-only file system")
    assert model.last_tool_result.startswith("mine")
    term.type("/export kept.md\r")
    term.until((project / "kept.md").exists)
    term.type("/quit\r")
    assert term.exit_status() == 0
    assert "could not be saved" in term.text
    assert "Done." in (project / "kept.md").read_text()


def test_a_read_only_home_lets_nothing_change_that_could_not_be_undone(
    argv, read_only_home, model, mine
):
    model.script(EDIT)
    done = headless([*read_only_home, *argv, "--yes"])
    assert (done.returncode, done.stdout, mine.read_text()) == (0, "Done.\n", "mine")
    assert "Read-only file system" in model.last_tool_result


# A closed terminal, and a kill


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("how", ["with SIGHUP", "with no signal"])
def test_a_closed_terminal_ends_everything_and_keeps_the_session(
    terminal, model, project, mine, moment, how
):
    # The kernel signals the session's leader alone, which is then a shell that takes no notice.
    deaf = ["sh", "-c", 'trap "" HUP; "$@"; exit', "sh"]
    term = terminal(through=deaf if how == "with no signal" else ())
    reach(moment, term, model)
    processes = family(term.process)
    term.hang_up()
    assert term.exit_status() in (0, 128 + signal.SIGHUP)
    assert_ended(processes)
    assert mine.read_text() == "mine"
    request = resumed(project, model)
    assert request.user_texts[0] == "Go."
    kept = {"stream": "Half a story", "approval": "Not run", "command": "42up"}[moment]
    assert kept in "".join(request.assistant_texts + request.tool_results)


def test_a_closed_terminal_keeps_the_draft_and_the_queue(terminal, model):
    term = terminal()
    reach("stream", term, model)
    term.type("Queued words\rHalf a thought")
    term.see("› Half a thought")
    term.hang_up()
    term.exit_status()
    assert [kept.text for kept in history.load()] == ["Go.", "Queued words", "Half a thought"]


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_killed_console_leaves_no_process_and_resumes(terminal, model, mine, moment):
    term = terminal()
    reach(moment, term, model)
    processes = family(term.process)
    term.process.kill()
    assert_ended(processes)
    assert mine.read_text() == "mine"
    again = terminal("-c")
    again.see("Interrupted")
    again.type("Well?\r")
    again.see("Done.")
    assert model.requests[-1].user_texts[0].startswith("Go.")


@pytest.mark.parametrize("sandbox", [[], ["--no-sandbox"]], ids=["sandboxed", "unconfined"])
@pytest.mark.parametrize("how", ["SIGHUP", "SIGKILL", "closed pipe"])
def test_a_script_that_is_cut_off_ends_its_command_and_its_server(
    argv, model, project, how, sandbox
):
    (project / "koda.toml").write_text(entry(grant={"tools": ["echo"]}))
    model.script(call("run_command", command="while echo tick; do sleep 0.1; done"))
    command = [*argv, *sandbox, "--yes", "--json", "-p", "Go."]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **streams) as koda:
        next(line for line in koda.stdout if b"OutputStreamed" in line)
        processes = family(koda)
        if how == "closed pipe":
            koda.stdout.close()
        else:
            koda.send_signal(getattr(signal, how))
        assert koda.wait(PATIENCE_S) != 0
    assert_ended(processes)
    [result] = resumed(project, model).tool_results
    assert ("koda stopped during this call" if how == "SIGKILL" else "tick") in result


# A workspace that is deleted


def test_a_deleted_workspace_is_named_and_is_not_made_again(argv, model, project):
    steps = calls(
        call("run_command", command="true", access="read"),
        call("run_command", command="true"),
        call("list_dir"),
        call("search", pattern="a"),
        call("write_file", path="b.txt", content=""),
    )
    model.script(after(lambda: shutil.rmtree(project), steps))
    done = headless([*argv, "--yes"])
    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert all("is gone" in result for result in model.requests[-1].tool_results), done.stderr
    assert not project.exists()


def test_work_goes_on_in_a_workspace_that_was_deleted_and_made_again(terminal, model, project):
    look = call("run_command", command="cat a.txt", access="read")
    term = terminal("--yes")
    model.script(look)
    term.type("One.\r")
    term.see("Done.")
    shutil.rmtree(project)
    model.script(look, say("Gone."))
    term.type("Two, @a.txt please.\r")
    term.see("Gone.")
    project.mkdir()
    (project / "a.txt").write_text("mine")
    model.script(EDIT, look, say("Back."))
    term.type("Three.\r")
    term.see("Back.")
    assert model.last_tool_result.startswith("changed")


def test_a_start_in_a_deleted_folder_says_so(model, project):
    gone = ["sh", "-c", 'cd "$0" && rmdir "$0" && exec "$@"', project]
    done = headless([*gone, KODA, *scripted(model)])
    assert done.returncode == 2
    assert "folder" in done.stderr


# A server that dies


def test_a_model_server_that_dies_in_a_reply_is_named_and_costs_no_prompt(terminal, model, project):
    with ScriptedModel() as dying:
        term = terminal(argv=[KODA, *scripted(dying)])
        reach("stream", term, dying)
        term.type("A draft")
    term.see("Start the model server")
    assert f"Can't connect to 127.0.0.1:{dying.port}" in term.text
    assert "› A draft" in term.text
    assert resumed(project, model).user_texts[0].startswith("Go.")


def test_a_script_never_prints_half_of_an_answer_twice(argv, model):
    model.script(say("Half", cut=True), say("Half and half."))
    done = headless(argv)
    assert (done.returncode, done.stdout) == (0, "Half and half.\n")
    assert "stopped in the middle of the reply" in done.stderr


def test_an_mcp_server_killed_in_a_call_is_named_and_started_again(terminal, model, project):
    (project / "koda.toml").write_text(entry(grant={"tools": ["hang", "count"]}))
    term = terminal("--yes")
    term.type("/tools\r")
    term.see("mcp__test__hang")  # the console's first prompt would not wait long for it
    term.type("\x1b")
    term.gone("mcp__test__hang")
    model.script(call("mcp__test__hang"), call("mcp__test__count"))
    term.type("Go.\r")
    term.see("waiting")
    [server] = [p for p in family(term.process) if "mcp_server.py" in "".join(p.cmdline()[-1:])]
    server.kill()
    term.see("Done.")
    died, counted = model.requests[-1].tool_results
    assert "test" in died and "exited" in died
    assert '"calls": 1' in counted


def test_a_script_hears_why_an_mcp_server_died(argv, model, project):
    (project / "koda.toml").write_text(entry(grant={"tools": ["crash"]}))
    model.script(call("mcp__test__crash"))
    done = headless([*argv, "--yes"])
    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert "out of cheese" in done.stderr
