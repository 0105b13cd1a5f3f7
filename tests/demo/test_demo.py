import subprocess
import sys
from pathlib import Path

import pytest

from tests.demo.playback import Cast
from tests.support.terminal import KODA, Terminal
from tui.cli.demo import TOUR_NAMES
from tui.demo.tours import TOURS

ROOT = Path(__file__).parents[2]
BANNER = "The model is scripted."
STORIES = {
    "custom-tools": (
        'name = "typecheck"',
        'name = "grep_todos"',
        "src/cart.py:6: error: rate must be float, not str",
        "Edit src/cart.py?",
        "return with_tax(subtotal, 0.2)",
        "No errors in 2 files.",
        "src/tax.py:2: round tax to whole cents.",
        "Subagent",
        "python3 typecheck.py",
        "grep -rn 'TODO.*{term}' src",
    ),
    "plan-mode": (
        "write_file, edit_file",
        "Not given: typecheck, grep_todos",
        "src/cart.py:6",
        "carry out the plan",
    ),
    "mcp": (
        "MCP servers",
        "Install notes with this grant?",
        "Grant notes to main",
        "2 of 2 tools",
        "The shop launches on 14 March.",
        "refused",
        "~/Private/diary.md is outside the grant.",
    ),
    "tasks": (
        "? waiting",
        "print(subtotal)",
        "Dropped the change at line 6 of src/cart.py.",
        "Name the 2.",
        "Merge round-tax?",
        "Merge default-rate?",
        "Changes in this session: 1 file",
    ),
}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where the demo makes its temporary folders."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def play(project, tmp_path, scratch):
    def run(*arguments, size=(100, 30), env=None, koda=(KODA,)):
        path = tmp_path / "tour.cast"
        argv = [*koda, *arguments, "--speed", "100", "--record", str(path)]
        with Terminal(argv, project, env, size) as terminal:
            assert terminal.exit_status() == 0, terminal.text
            assert terminal.is_restored
        assert not list(scratch.iterdir())
        return Cast(path)

    return run


def koda_after(setup):
    return sys.executable, "-c", f"{setup}; from tui.cli.entry import main; main()"


def assert_tells(cast, tour):
    cast.assert_is_asciicast_v2()
    cast.assert_shows(*STORIES[tour])
    for path in (ROOT, sys.prefix, "koda-demo-", "/tmp/", "/home/", "/Users/", "/root/"):
        assert str(path) not in cast.drawn
    for rows in cast.screens():
        assert BANNER in rows[1] or not "".join(rows).strip(), "\n".join(rows)


def test_every_tour_can_be_named_and_has_its_story():
    assert TOUR_NAMES == tuple(TOURS) == tuple(STORIES)


@pytest.mark.parametrize("tour", TOUR_NAMES)
def test_a_tour_tells_its_story_and_names_no_path_of_this_machine(play, tour):
    cast = play("demo", tour)
    assert_tells(cast, tour)
    assert max(len(rows[0].rstrip()) for rows in cast.screens()) <= 80  # its captions fit


@pytest.mark.timeout(300)
def test_all_tours_play_on_a_small_screen_with_no_sandbox_and_say_so(play, monkeypatch):
    monkeypatch.setattr("tests.support.terminal.PATIENCE_S", 240)  # It is one wait for four tours.
    koda = koda_after("from tui.runtime.sandbox import tiers; tiers.candidates = tuple")
    cast = play("demo", size=(80, 24), koda=koda)
    cast.assert_shows(
        *("no sandbox", "No errors in 2 files.", "Not given: typecheck, grep_todos"),
        *("With no sandbox here", "On 14 March", "is outside the grant."),
    )
    assert "the sandbox lets" not in cast.drawn


def test_a_server_is_toured_with_the_sandbox_turned_off(play):
    play("--no-sandbox", "demo", "mcp").assert_shows("no sandbox", "is outside the grant.")


def test_the_users_own_files_and_settings_play_no_part(play, home, project, model):
    config = home / "settings/koda/koda.toml"
    config.parent.mkdir(parents=True)
    config.write_text("this is not TOML")
    (project / "koda.toml").write_text("nor is this")
    before = sorted(home.rglob("*"))
    env = {f"XDG_{kind}_HOME": str(home / "settings") for kind in ("CONFIG", "DATA", "STATE")}
    env |= {"KODA_MODEL": "mine", "KODA_BASE_URL": model.url, "PATH": str(home / "nothing")}
    play("demo", "custom-tools", env=env).assert_shows("No errors in 2 files.")
    assert sorted(home.rglob("*")) == before
    assert not model.requests


@pytest.mark.parametrize("key", ["\x1b", "\x03"], ids=["esc", "ctrl+c"])
def test_the_viewer_can_leave_at_once_and_nothing_stays_behind(project, scratch, key):
    with Terminal([KODA, "demo", "--speed", "0.1"], project) as terminal:
        terminal.see("Trust this project's settings?")
        assert list(scratch.iterdir())
        terminal.type(key)
        assert terminal.exit_status() == 0
        assert terminal.is_restored
        assert b"--resume" not in terminal.output
    assert not list(scratch.iterdir())


def test_stray_keys_do_not_take_a_tour_off_its_script(project, scratch):
    with Terminal([KODA, "demo", "plan-mode", "--speed", "10"], project) as terminal:
        terminal.see(BANNER)
        terminal.type("zzzz\r")
        terminal.paste("zzzz")
        assert terminal.exit_status() == 0
        assert b"zzzz" not in terminal.output
        assert b"carry out the plan" in terminal.output


def test_a_tour_stops_rather_than_misreport_a_result(project, scratch):
    broken = "from tui.demo.scratch import FILES; FILES['shop/typecheck.py'] = 'print(42)'"
    with Terminal([*koda_after(broken), "demo", "--speed", "100"], project) as terminal:
        assert terminal.exit_status() == 2
        assert (
            "The tour stopped. A tool's result is not what the script expects: 42" in terminal.text
        )
        assert b"The rate is" not in terminal.output
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((), "needs a terminal"),
        (("nope",), "'custom-tools', 'plan-mode', 'mcp'"),
        (("--speed", "0"), "--speed"),
        (("--speed", "nan"), "--speed"),
    ],
)
def test_a_bad_command_line_is_explained(arguments, complaint):
    done = subprocess.run([KODA, "demo", *arguments], capture_output=True, text=True)
    assert done.returncode == 2
    assert complaint in done.stderr


@pytest.mark.parametrize("tour", TOUR_NAMES)
def test_the_cast_in_the_docs_tells_the_same_story_briefly(tour):
    path = ROOT / f"docs/casts/{tour}.cast"
    cast = Cast(path)
    assert_tells(cast, tour)
    assert (cast.header["width"], cast.header["height"]) == (100, 30)
    shortest, longest = (17, 24) if tour == "custom-tools" else (10, 35)
    assert shortest <= cast.events[-1][0] <= longest
    gif = path.with_suffix(".gif").read_bytes()
    assert gif.startswith(b"GIF89a")
    # The tour of tasks changes screen far more often, and each change is a whole frame.
    assert max(len(gif), path.stat().st_size) < (2_000_000 if tour == "tasks" else 1_000_000)
