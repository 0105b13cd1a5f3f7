import json
import os

import pytest
from PIL import Image

from tui.runtime.protocol import events
from tui.widgets.composer import history


@pytest.fixture
def shot(tmp_path):
    Image.new("RGB", (8, 8), "red").save(path := tmp_path / "Screen Shot.PNG")
    return path


@pytest.mark.parametrize(
    "written",
    [str, lambda p: f"'{p}' ", lambda p: str(p).replace(" ", "\\ "), lambda p: f"{p.as_uri()}\r\n"],
    ids=["plain", "quoted", "escaped", "url"],
)
async def test_a_dropped_image_reaches_the_model(console, model, shot, written):
    ui = await console()
    await ui.paste(written(shot))
    assert ui.draft == "[Image 1] "
    await ui.turn("What is it?")
    [prompt] = ui.all(events.PromptSubmitted)
    assert prompt.text == f"[Image: {shot}] What is it?"
    assert "data:image/png;base64," in json.dumps(model.requests[0].body)
    await ui.until(history.load)
    assert history.load()[-1].shown == prompt.text


async def test_deleting_the_chip_drops_the_image_and_up_brings_a_sent_one_back(console, shot):
    ui = await console()
    await ui.paste(str(shot))
    await ui.turn("One")
    await ui.press("up")
    await ui.turn("")
    await ui.paste(str(shot))
    await ui.press("backspace", "backspace")
    await ui.turn("None")
    assert [len(prompt.images) for prompt in ui.all(events.PromptSubmitted)] == [1, 1, 0]


async def test_a_path_stays_text_in_a_command_or_if_it_is_no_image(console, shot):
    ui = await console()
    await ui.type("!file ")
    await ui.paste(str(shot))
    assert ui.draft == f"!file {shot}"
    await ui.press("ctrl+c")
    shot.write_text("not a picture")
    await ui.paste(str(shot))
    await ui.see("Pasted as text. This is not a PNG")
    assert ui.draft == str(shot)


async def test_ctrl_v_attaches_the_clipboards_image(console, shot, tmp_path, monkeypatch, snapshot):
    (tool := tmp_path / "bin/wl-paste").parent.mkdir()
    tool.write_text(f"#!/bin/sh\ncat '{shot}'\n")
    tool.chmod(0o755)
    ui = await console(size=(80, 24))
    monkeypatch.setenv("PATH", f"{tool.parent}:{os.defpath}")
    monkeypatch.setenv("WAYLAND_DISPLAY", "test")
    monkeypatch.setenv("SSH_CONNECTION", "test")
    monkeypatch.delenv("DISPLAY", raising=False)
    await ui.press("ctrl+v")
    await ui.matches(snapshot)
    shot.write_text("only text")
    await ui.press("ctrl+v")
    await ui.see("The clipboard holds no image.")
    tool.unlink()
    await ui.press("ctrl+v")
    await ui.see("koda can't read the clipboard here")
    await ui.turn("Look")
    assert len(ui.all(events.PromptSubmitted)[0].images) == 1


async def test_lines_and_folders_are_attached_and_a_miss_is_named(console, model, project):
    (project / "b.py").write_text("".join(f"line_{n}_\n" for n in range(1, 31)))
    (project / "docs").mkdir()
    (project / "docs/guide.md").touch()
    ui = await console()
    await ui.turn("Compare @b.py:10-20 with @docs/ and @nope.py please")
    told = "".join(model.requests[0].user_texts)
    assert [n for n in range(1, 31) if f"line_{n}_" in told] == [*range(10, 21)]
    assert "guide.md" in told
    await ui.see("No file or folder matches @nope.py")
