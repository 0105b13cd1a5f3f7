import os
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.demo.playback import Cast
from tests.support.model import call, say
from tests.support.terminal import KODA, Terminal
from tui.runtime.util.errors import ConfigError
from tui.terminal.recorder import Recorder
from tui.widgets.desktop import notification

ENTER = "\x1b[?1049h"


@pytest.fixture
def path(home):
    return home / "demo.cast"


@pytest.fixture
def argv(model, path):
    return [KODA, "--base-url", model.url, "-m", "scripted", "--record", str(path)]


def record(path, *texts):
    recorder = Recorder(path, pytest.fail)
    for text in texts:
        recorder.write(text)
    recorder.close()
    return Cast(path)


def test_playback_goes_to_the_alternate_screen_once(path):
    assert record(path, "a", "b").output == record(path, f"{ENTER}a", "b").output == f"{ENTER}ab"


def test_a_cast_plays_back_the_screen_and_its_resizes(argv, path, project, model):
    model.script(say("Grüße, 世界."))
    with Terminal(argv, project) as terminal:
        terminal.see("scripted")
        terminal.type("Hello\r")
        terminal.see("Grüße")
        terminal.resize(72, 20)
        terminal.see(f"╭{'─' * 70}╮")
        terminal.type("/quit\r")
        assert terminal.exit_status() == 0
        terminal.see("Recorded to ~/demo.cast")
    cast = Cast(path)
    cast.assert_is_asciicast_v2()
    assert (cast.header["width"], cast.header["height"]) == (100, 30)
    assert [data for _, code, data in cast.events if code == "r"] == ["72x20"]
    *_, last = cast.screens()
    assert len(last) == 20
    assert "scripted" in last[-1]
    assert "Grüße, 世界." in "\n".join(last)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_kill_leaves_a_cast_that_plays(argv, path, project, model):
    model.script(say("Still here."))
    with Terminal(argv, project) as terminal:
        terminal.see("scripted")
        terminal.type("Hello\r")
        terminal.see("Still here.")
        terminal.type("a draft")
        terminal.see("a draft")
        terminal.until(lambda: b"a draft" in path.read_bytes(), "the frame to be recorded")
    *_, last = Cast(path).screens()
    assert "Still here." in "\n".join(last)


def test_a_secret_is_as_hidden_in_the_cast_as_on_screen(argv, path, project, model):
    key = "sk-test-0123456789abcdefghij"
    (project / "leak.txt").write_text(f"before {key} after\n")
    model.script(call("run_command", command="cat leak.txt"), say("Shown."))
    env = {"KODA_BASE_URL": model.url, "KODA_API_KEY_ENV": "MY_KEY", "MY_KEY": key}
    with Terminal([*argv, "--yes", "--no-sandbox"], project, env) as terminal:
        terminal.see("scripted")
        terminal.type("Show it\r")
        terminal.see("Shown.")
        terminal.type("/quit\r")
        assert terminal.exit_status() == 0
    cast = Cast(path)
    cast.assert_shows("before ", " after")
    assert key not in cast.drawn


def test_a_full_disk_ends_the_recording_and_not_the_console(argv, path, project, model):
    model.script(say("Carrying on."))
    limited = ["bash", "-c", 'ulimit -f 48; exec "$@"', "bash", *argv]
    with Terminal(limited, project) as terminal:
        terminal.see("scripted")
        for width in range(60, 100):
            terminal.resize(width, 30)
            terminal.see(f"╭{'─' * (width - 2)}╮")
        terminal.resize(100, 30)
        terminal.see("The recording stopped: File too large.")
        terminal.type("Hello\r")
        terminal.see("Carrying on.")
        terminal.type("/quit\r")
        assert terminal.exit_status() == 0
        terminal.see("~/demo.cast has the first")
    assert any("scripted" in rows[-1] for rows in Cast(path).screens())


def test_a_path_that_cannot_be_written_is_refused_before_the_console_starts(home, project):
    with Terminal([KODA, "--record", str(home / "missing/a.cast")], project) as terminal:
        assert terminal.exit_status() == 2
        assert "Can't record to ~/missing/a.cast: No such file or directory." in terminal.text
        assert b"Starting" not in terminal.output


@pytest.mark.parametrize(
    "content", [b"my notes\n", b'{"version": 2}\n', b"\xff\x00\xfe", b"[" * 100_000, b"\n{}"]
)
def test_a_file_that_is_not_a_cast_is_left_alone(path, content):
    path.write_bytes(content)
    path.chmod(0o644)
    with pytest.raises(ConfigError, match="it exists and is not a cast"):
        record(path)
    assert path.read_bytes() == content
    assert stat.S_IMODE(path.stat().st_mode) == 0o644


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"version": 2, "width": 80, "height": 24}\n' + b'[0.1, "o", "old"]\n' * 100,
        b'\xef\xbb\xbf{"version": 2, "width": 80, "height": 24}\r\n',
        b'{"version": 3, "term": {"cols": 80, "rows": 24}}\n',
    ],
)
def test_an_old_cast_is_replaced_and_made_private(path, content):
    path.write_bytes(content)
    path.chmod(0o644)
    assert record(path, "new").output == f"{ENTER}new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_pipe_is_refused_without_waiting_for_a_reader(path):
    os.mkfifo(path)
    with pytest.raises(ConfigError, match="not a regular file"):
        record(path)


def test_two_consoles_cannot_record_to_one_file(path):
    first = Recorder(path, pytest.fail)
    with pytest.raises(ConfigError, match="another koda is recording"):
        record(path)
    first.write("mine")
    first.close()
    assert Cast(path).output == f"{ENTER}mine"


def test_playback_cannot_reach_the_viewers_clipboard_or_change_their_input(path, monkeypatch):
    monkeypatch.setenv("TMUX", "1")
    acts = ("\x1b]52;c;c2VjcmV0\a", "\x1b[?1003h", "\x1b[>25u", "\x1b[?2026$p", "\x1b[?2004h")
    link = "\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\"
    cast = record(path, *acts, notification("Done"), f"\x1b[1m{link}")
    assert cast.output == f"{ENTER}\a\x1b[1m{link}"


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\x1b"))))
def test_any_text_comes_back_as_the_terminal_got_it(tmp_path, texts):
    cast = record(tmp_path / "a.cast", ENTER, *texts)
    assert cast.output == ENTER + "".join(texts).replace("\n", "\r\n")
