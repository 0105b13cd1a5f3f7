"""Session files as crashes, editors and other programs leave them."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.agent.conversation import Conversation
from tui.runtime.protocol import events
from tui.runtime.storage import export, session_file
from tui.runtime.util.errors import ConfigError

WHOLE = Path(__file__).with_name("session-format-1.jsonl").read_bytes()
HEADER, *LINES = WHOLE.splitlines()
EVENTS = [session_file.decode(line) for line in LINES]
LATER = events.PromptSubmitted(99, "Later.")


@pytest.fixture
def path(workspace):
    session_file.folder_of(workspace).mkdir(parents=True)
    return session_file.folder_of(workspace) / "one.jsonl"


def reopen(workspace, wanted="one", then=None):
    saved = session_file.resume(workspace, wanted)
    if then:
        saved.file.add(then)
        saved.file.flush()
    saved.file.close()
    return saved


def dumped(**style):
    return "\n".join(json.dumps(json.loads(line), **style) for line in (HEADER, *LINES)).encode()


RESAVED = {
    "CRLF": WHOLE.replace(b"\n", b"\r\n"),
    "CR": WHOLE.replace(b"\n", b"\r"),
    "BOM": b"\xef\xbb\xbf" + WHOLE,
    "blank lines": b"\n" + WHOLE.replace(b"\n", b"  \n\n"),
    "lines joined": WHOLE.replace(b"\n", b""),
    "no header": b"\n".join(LINES),
    "spaced and sorted": dumped(sort_keys=True, ensure_ascii=False),
}


@pytest.mark.parametrize("how", RESAVED)
def test_a_file_saved_again_opens_whole_and_lists_its_prompts(workspace, path, how):
    path.write_bytes(WHOLE)
    (before,) = session_file.listing(workspace)
    path.write_bytes(RESAVED[how])
    (after,) = session_file.listing(workspace)
    assert after.prompts == before.prompts != ()
    saved = reopen(workspace)
    assert (saved.events, saved.warnings) == (EVENTS, [])


@pytest.mark.parametrize("junk", [LINES[1][:30], b"\0" * 4096], ids=["torn", "zeroed"])
def test_an_event_that_shares_its_line_with_damage_is_kept(workspace, path, junk):
    path.write_bytes(b"\n".join([HEADER, junk + LINES[0], *LINES[1:]]))
    saved = reopen(workspace)
    assert saved.events == EVENTS
    assert "line 2 of" in saved.warnings[0]


@pytest.mark.parametrize(
    "data",
    [WHOLE.decode().encode("utf-16"), dumped(indent=2), b'{"format": Infinity}', b"[" * 100_000],
    ids=["UTF-16", "indented", "infinite format", "nested"],
)
def test_a_file_with_nothing_readable_is_named_and_left_alone(workspace, path, data):
    path.write_bytes(data)
    with pytest.raises(ConfigError, match=r"Nothing in .*one\.jsonl can be read"):
        reopen(workspace)
    assert path.read_bytes() == data
    session_file.delete(workspace, "one")


def test_a_file_past_the_limit_is_refused_and_can_be_deleted(workspace, path):
    with path.open("wb") as file:
        file.truncate(session_file.MAX_SESSION_BYTES + 1)
    with pytest.raises(ConfigError, match="over the limit of 256 MiB"):
        reopen(workspace)
    assert [info.id for info in session_file.listing(workspace)] == ["one"]
    session_file.delete(workspace, "one")


def test_what_else_lies_in_the_folder_hides_no_session(workspace, path):
    for name in ("one", "one (Copy)"):
        path.with_stem(name).write_bytes(WHOLE)
    path.with_stem("folder").mkdir()
    path.with_stem("loop").symlink_to("loop.jsonl")
    assert {info.id for info in session_file.listing(workspace)} == {"one", "one (Copy)"}
    assert reopen(workspace, "one").file.id == "one"
    assert reopen(workspace, "copy").file.id == "one (Copy)"


@pytest.mark.parametrize("replacement", [WHOLE.rstrip(), None], ids=["replaced", "moved"])
def test_an_open_session_goes_on_saving_after_an_editor_swaps_its_file(
    workspace, path, replacement
):
    path.write_bytes(WHOLE)
    file = session_file.resume(workspace, "one").file
    path.rename(path.with_suffix(".bak"))
    if replacement:
        path.write_bytes(replacement)
    file.add(LATER)
    file.flush()
    file.close()
    assert reopen(workspace).events == [*(EVENTS if replacement else ()), LATER]
    assert json.loads(path.read_bytes().splitlines()[0])["format"] == 1


@st.composite
def damaged(draw):
    """Cut, overwritten, and with stretches of itself written into it."""
    data = bytearray(WHOLE)
    places = st.integers(0, len(WHOLE))
    for _ in range(draw(st.integers(1, 4))):
        start, source = draw(places), draw(places)
        length = draw(st.sampled_from([0, 1, 2, 40, 400, len(WHOLE)]))
        stretch = WHOLE[source : source + draw(st.integers(0, 600))]
        data[start : start + length] = draw(
            st.binary(max_size=3) | st.sampled_from([stretch, b"\0" * 64, b"\n", b"-", b"e999"])
        )
    return bytes(data)


@given(damaged().filter(bool))
def test_any_damage_costs_only_the_lines_that_it_touched(workspace, path, tmp_path, data):
    path.write_bytes(data)
    intact = [EVENTS[LINES.index(line)] for line in data.split(b"\n") if line in LINES]
    assert len(list(session_file.listing(workspace))) == 1
    try:
        saved = reopen(workspace, then=LATER)
    except ConfigError as error:
        assert not intact or "newer koda" in str(error)
        assert path.read_bytes() == data
        return
    kept = iter(saved.events)
    assert all(event in kept for event in intact)
    assert path.read_bytes().startswith(data)
    assert reopen(workspace).events == [*saved.events, LATER]
    conversation = Conversation(saved.file, saved.events, print)
    export.save(tmp_path / "a.md", "one", [*conversation.events, *conversation.loose_ends()])
    (tmp_path / "a.md").unlink()
