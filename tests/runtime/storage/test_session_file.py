import errno
import math
import resource
import shutil
import stat
from base64 import b64encode
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.model import call, say
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.messages import AssistantMessage, Image, ToolCall
from tui.runtime.protocol.results import ToolResult
from tui.runtime.storage import export, session_file
from tui.runtime.util.errors import ConfigError, KodaError

FORMAT_1 = Path(__file__).with_name("session-format-1.jsonl")


def file_of(agent):
    return agent.runtime.session.conversation.file.path


def stored(agent):
    return agent.all(events.Stored)


def past(agent):
    return list(agent.all(events.SessionOpened)[-1].past)


async def test_a_session_resumes_with_its_cards_and_diffs(koda, model):
    first = await koda(yes=True)
    await first.call("write_file", path="a.txt", content="one\n")
    await first.stop()
    assert stat.S_IMODE(file_of(first).stat().st_mode) == 0o600

    second = await koda(resume="last")
    assert past(second) == stored(first)
    (written,) = (event for event in past(second) if isinstance(event, events.CallFinished))
    assert "+one" in written.result.diff
    await second.prompt("More.")
    assert model.requests[-1].messages[:-2] == model.requests[-2].messages
    assert file_of(second) == file_of(first)


async def test_format_1_opens_whole(koda, model, workspace):
    folder = session_file.folder_of(workspace)
    folder.mkdir(parents=True)
    shutil.copy(FORMAT_1, folder / "20261231-120000-abcd.jsonl")
    saved = session_file.resume(workspace, "abcd")
    saved.file.close()
    assert (len(saved.events), saved.warnings) == (len(FORMAT_1.read_text().splitlines()) - 1, [])
    assert len({type(event) for event in saved.events}) == 17

    agent = await koda(resume="abcd")
    assert (await agent.prompt("And now?")).outcome == "done"
    told = "\n".join(model.requests[-1].user_texts)
    assert "Fix add." in told
    assert "A wrong turn." not in told


@given(st.text(st.characters(exclude_categories=())), st.text())
def test_any_text_survives_the_file(text, other):
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    message = AssistantMessage(text, other, (ToolCall(other, text, text),), replay=({text: other},))
    line = session_file.encode(event := events.ReplyFinished("main", message))
    assert line.isascii()
    assert line.isprintable()
    assert session_file.decode(line.encode()) == event


async def test_torn_and_bad_lines_are_named_and_the_rest_is_kept(koda, model):
    first = await koda()
    await first.prompt("One.")
    await first.call("list_dir", path=".")
    await first.stop()
    lines = file_of(first).read_bytes().splitlines(keepends=True)
    lines[2] = b"\0\xff not an event\n"
    torn = next(number for number, line in enumerate(lines) if b'"CallFinished"' in line)
    file_of(first).write_bytes(b"".join(lines[:torn]) + lines[torn][:30])

    second = await koda(resume="last")
    assert "2 lines, from line 3" in second.notices
    assert "may or may not" in second.all(events.CallFinished)[0].result.text
    assert (await second.prompt("Three.")).outcome == "done"
    await second.stop()
    third = await koda(resume="last")
    assert [prompt.text for prompt in third.koda.prompts()] == ["One.", "Go.", "Three."]


async def test_a_session_from_a_newer_koda_is_left_alone(koda):
    first = await koda()
    await first.prompt()
    await first.stop()
    file_of(first).write_text(newer := file_of(first).read_text().replace(": 1,", ": 2,", 1))
    with pytest.raises(ConfigError, match="newer koda"):
        await koda(resume="last")
    assert file_of(first).read_text() == newer


async def test_two_consoles_never_share_a_file(koda, workspace):
    first = await koda()
    await first.prompt("Shared.")
    second = await koda(resume="last")
    assert "this is a copy" in second.notices
    await second.prompt("Second's.")
    await first.prompt("First's.")
    assert {info.prompts for info in session_file.listing(workspace)} == {
        ("Shared.", "First's."),
        ("Shared.", "Second's."),
    }
    with pytest.raises(KodaError, match="is open"):
        session_file.delete(workspace, first.koda.session_id)
    await first.stop()
    session_file.delete(workspace, first.koda.session_id)
    assert [info.id for info in session_file.listing(workspace)] == [second.koda.session_id]


async def test_new_starts_afresh_and_an_empty_session_is_not_saved(koda, model, workspace):
    agent = await koda()
    await agent.prompt("Old.")
    old = agent.koda.session_id
    await agent.do(commands.OpenSession())
    agent.send(commands.SetMode("plan"))
    assert len(list(session_file.listing(workspace))) == 1
    await agent.prompt("New.")
    assert model.requests[-1].user_texts == ["New."]
    await agent.do(commands.OpenSession(old))
    await agent.prompt("Back.")
    assert model.requests[-1].user_texts == ["Old.", "Back."]


async def test_a_full_disk_is_said_once_and_nothing_is_lost(koda, model):
    agent = await koda()
    await agent.prompt("One.")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    model.script(say("long " * 1_000_000, chunk=500_000))
    resource.setrlimit(resource.RLIMIT_FSIZE, (4_000_000, limits[1]))
    try:
        await agent.prompt("Two.")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert agent.notices.count("Can't save this session") == 1
    await agent.stop()
    assert past(await koda(resume="last")) == stored(agent)


async def test_leaving_a_session_that_cannot_be_saved_asks_first(koda, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    agent = await koda()
    monkeypatch.setattr(session_file.SessionFile, "flush", full)
    await agent.prompt("One.")
    await agent.do(commands.OpenSession(), answers="n")
    assert len(agent.koda.prompts()) == 1
    await agent.do(commands.OpenSession(), answers="y")
    assert not agent.koda.prompts()


@pytest.mark.parametrize(("conversation", "files"), [(True, False), (False, True), (True, True)])
async def test_rewind_takes_back_the_conversation_the_files_or_both(
    koda, model, project, conversation, files
):
    agent = await koda(yes=True)
    for text in ("one", "two", "three"):
        model.script(call("write_file", path="a", content=text), say("Done."))
        await agent.prompt(text)
    await agent.do(commands.Rewind(2, conversation, files))
    assert (project / "a").read_text() == ("one" if files else "three")
    last = agent.runtime.session.conversation.events[-1]
    assert (isinstance(last, events.Noticed) and "restored a" in last.text) == files
    await agent.prompt("next")
    live = model.requests[-1]
    assert ("two" in live.user_texts) != conversation
    await agent.stop()
    await (await koda(resume="last")).prompt("more")
    assert model.requests[-1].messages[:-2] == live.messages


async def test_export_is_markdown_that_overwrites_nothing(koda, model, project):
    (project / "talk.md").write_text("mine")
    agent = await koda(yes=True)
    model.script(call("write_file", path="a", content="```\n"), say("Made \x1b[2Jit."))
    await agent.prompt("Make a.")
    path = await agent.koda.export(Path("talk.md"))
    assert (path.name, (project / "talk.md").read_text()) == ("talk-2.md", "mine")
    text = path.read_text()
    assert "## You\n\nMake a." in text
    assert "````diff\n" in text
    assert "Made ␛[2Jit." in text


def test_export_into_a_folder_and_of_a_reply_cut_inside_a_code_block(project):
    cut = AssistantMessage("```\nwhole\n```\n````python\n```\nhal", stop="interrupted")
    past = [events.ReplyFinished("main", cut), events.PromptSubmitted(2, "Next.")]
    assert export.save(project, "one", past) == project / "koda-one.md"
    page = MarkdownIt().render((project / "koda-one.md").read_text())
    assert page.endswith("<h2>You</h2>\n<p>Next.</p>\n")


def test_a_number_that_is_none_is_neither_written_nor_read():
    line = session_file.encode(events.CallFinished("main", "c", ToolResult("kept"), math.inf))
    assert session_file.decode(line.encode()) == events.CallFinished(
        "main", "c", ToolResult("kept")
    )
    assert session_file.decode(line.replace('"seconds":0', '"seconds":1e999').encode()) is None


async def test_the_empty_file_that_a_full_disk_leaves_hides_no_session(koda):
    first = await koda()
    await first.prompt("Real.")
    await first.stop()
    file_of(first).with_stem("later").touch()
    assert [prompt.text for prompt in (await koda(resume="last")).koda.prompts()] == ["Real."]


async def test_a_fork_goes_on_and_leaves_the_original(koda, workspace):
    agent = await koda()
    await agent.prompt("One.")
    original = agent.koda.session_id
    await agent.koda.perform(commands.Fork("Other idea"))
    await agent.prompt("Two.")
    await agent.stop()
    saved = {info.id: (info.title, info.prompts) for info in session_file.listing(workspace)}
    assert saved == {
        original: ("", ("One.",)),
        agent.koda.session_id: ("Other idea", ("One.", "Two.")),
    }
    assert (await koda(resume="other IDEA")).koda.session_id == agent.koda.session_id


def test_images_are_kept_beside_the_file(workspace):
    image = Image("image/png", b64encode(b"picture" * 100).decode())
    saved = [
        events.PromptSubmitted(1, "See.", images=(image,)),
        events.CallFinished("main", "1", ToolResult("", images=(image,))),
    ]
    file = session_file.SessionFile(workspace)
    for event in saved:
        file.add(event)
    file.flush()
    (kept,) = file.results.iterdir()
    assert kept.read_bytes() == b"picture" * 100 and image.base64 not in file.path.read_text()
    assert session_file.resume(workspace, file.id).events == saved
    kept.unlink()
    assert session_file.resume(workspace, file.id).events[0] == events.PromptSubmitted(1, "See.")


@pytest.mark.parametrize("name", ["1", "db", " Feb "])
def test_a_name_outranks_a_piece_of_another_sessions_id(workspace, name):
    for session_id, title in (("20270101-000000-1febdb", ""), ("named", name.strip())):
        file = session_file.SessionFile(workspace, session_id)
        file.add(events.SessionRenamed(title))
        file.flush()
        file.close()
    assert session_file._find(workspace, name).id == "named"


async def test_a_forks_saved_results_outlive_its_original(koda, workspace):
    first = await koda()
    await first.prompt("One.")
    original, results = first.koda.session_id, file_of(first).with_suffix("")
    results.mkdir(exist_ok=True)
    (results / "long.txt").write_text("the rest")
    await first.do(commands.Fork())
    fork = first.koda.session_id
    await first.stop()
    session_file.delete(workspace, original)

    second = await koda(resume=fork, attended=False)
    assert "the rest" in (await second.call("read_file", path=f"{results}/long.txt")).result.text
    await second.stop()
    session_file.delete(workspace, fork)
    assert not results.exists()
