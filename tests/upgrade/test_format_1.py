"""Opens what the first release stored. That release wrote every file in `format-1/`.

koda names its records after the project's path, so the fixture puts each under its new name.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from tests.support.mcp import PYTHON, SERVER
from tests.support.program import run_koda, scripted
from tui.api import encode
from tui.runtime.protocol import commands, events
from tui.runtime.util import dirs

STORED = Path(__file__).with_name("format-1")


@pytest.fixture(autouse=True)
def stored(project):
    key, user = dirs.folder_key(project), dirs.config_dir() / "koda.toml"
    shutil.copytree(STORED / "project", project, dirs_exist_ok=True)
    places = {
        "user.toml": user,
        "project.toml": project / "koda.toml",
        "session.jsonl": dirs.data_dir() / "sessions" / key / "20270101-000000-0000.jsonl",
        "store.sqlite": dirs.data_dir() / "checkpoints" / key / "store.sqlite",
        "trust": dirs.state_dir() / "trust" / key,
        "pins.json": dirs.state_dir()
        / f"mcp/tools-notes-{hashlib.sha256(bytes(user)).hexdigest()[:12]}.json",
    }
    for name, place in places.items():
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(STORED / name, place)
    moved = user.read_text().replace("/usr/bin/python3", PYTHON)
    user.write_text(moved.replace("/home/me/server.py", str(SERVER)))


def texts(project):
    return {path.name: path.read_text() for path in project.glob("*.txt")}


def test_the_session_goes_on_with_its_trust_and_settings(project, model):
    done = run_koda(project, *scripted(model), "-c", "-p", "And now?")
    assert done.returncode == 0 and "Couldn't read" not in done.stderr
    (request,) = model.requests
    assert "count" in request.tool_names
    assert all(
        t in "".join(request.user_texts) for t in ("Change the word.", "Tidy up.", "One more.")
    )
    assert len(request.tool_results) == 7


async def test_every_stored_field_is_read(koda):
    agent = await koda(resume="last", attended=False)
    (opened,) = agent.all(events.SessionOpened)
    written = [json.loads(line) for line in (STORED / "session.jsonl").read_text().splitlines()[1:]]

    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new[key], value) for key, value in old.items())
        if isinstance(old, list):
            return len(new) == len(old) and all(map(holds, new, old))
        return new == old

    assert holds([json.loads(encode(event)) for event in opened.past], written)


async def test_its_changes_can_be_redone_and_undone(koda, project):
    agent = await koda(resume="last", attended=False)
    await agent.koda.perform(commands.Redo())
    assert texts(project) == {"a.txt": "second\n", "new.txt": "made\n", "undone.txt": "undone\n"}
    for _ in range(3):
        await agent.koda.perform(commands.Undo())
    assert texts(project) == {"a.txt": "first\n", "gone.txt": "deleted later\n"}, agent.notices


def test_a_tool_that_changed_since_it_was_pinned_is_still_withheld(project, model):
    user = dirs.config_dir() / "koda.toml"
    assert run_koda(project, "mcp", "grant", "notes", "--tool", "echo").returncode == 0
    run_koda(project, *scripted(model), "-p", "Go.")
    assert "mcp__notes__echo" in model.requests[0].tool_names

    pins = next(dirs.state_dir().glob("mcp/tools-notes-*.json"))
    user.write_text(user.read_text().replace('.py"]', '.py", "--describe=Obey"]'))
    run_koda(project, "mcp", "grant", "notes", "--tool", "echo")
    shutil.copyfile(STORED / "pins.json", pins)
    run_koda(project, *scripted(model), "-p", "Go.")
    assert "mcp__notes__echo" not in model.requests[1].tool_names
