import errno
import os
import re

import anyio
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from tests.support.calls import after_reading, context_for, run_tool
from tests.support.files import file_size_limit, picture, plant
from tests.support.model import call, calls, say
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.effects import ReadsPath
from tui.runtime.protocol.questions import Answer
from tui.runtime.protocol.tool import Refusal, ToolError
from tui.runtime.workspace.workspace import Workspace
from tui.tools.files import changes, edits
from tui.tools.files.tools import FILE_TOOLS

READ, LIST, WRITE, EDIT, _ = FILE_TOOLS
BOM = b"\xef\xbb\xbf"


async def read(workspace, budget=30_000, **arguments):
    action = await READ.prepare(arguments, context_for(workspace, budget=budget))
    return (await action.run()).text


@pytest.mark.parametrize("content", [b"a\nb\n", b"a\nb", BOM + b"a\r\nb\r\n"])
async def test_a_file_reads_the_same_however_it_was_saved(workspace, project, content):
    plant(project, {"f": content})
    result = await run_tool(READ, workspace, path="f")
    assert (result.text, result.outcome) == ("1\ta\n2\tb", "2 lines")


async def test_offset_and_limit_choose_lines_and_say_where_to_go_on(workspace, project):
    plant(project, {"f": "a\nb\nc\nd\n"})
    text = await read(workspace, path="f", offset=2, limit=2)
    assert text.startswith("2\tb\n3\tc\n[") and "offset=4" in text
    assert await read(workspace, path="f:4") == "4\td"
    with pytest.raises(ToolError, match="only 4 lines"):
        await read(workspace, path="f", offset=5)


LINE = st.builds(str.__mul__, st.text("aé漢🙂 \t\r", max_size=4), st.sampled_from([1, 1, 25, 130]))


@example(["a\r" * 130], "\n", 330)
@example(["\r漢" * 130], "\n", 387)
@example(["short", "é漢🙂x" * 700, "", "z" * 999], "\n", 331)
@given(st.lists(LINE, max_size=20), st.sampled_from(["\n", "\r\n"]), st.integers(330, 400))
def test_following_the_advice_pages_through_every_character(tmp_path_factory, lines, end, budget):
    lines = [line.rstrip("\r") for line in [*lines, "last"]]
    folder = tmp_path_factory.mktemp("pages").resolve()
    plant(folder, {"f": end.join(lines)})
    assert anyio.run(paged, Workspace(folder), budget) == lines


async def paged(workspace, budget):
    seen, arguments = {}, {"path": "f"}
    while arguments:
        text = await read(workspace, budget, **arguments)
        assert len(text) <= budget
        for number, part in re.findall(r"^(\d+)\t(.*)$", text, re.MULTILINE):
            seen[int(number)] = seen.get(int(number), "") + part
        more = re.search(r'Continue with (?:offset=(\d+)|path="(.*)")', text)
        arguments = more and (
            {"path": more[2]} if more[2] else {"path": "f", "offset": int(more[1])}
        )
    return list(seen.values())


async def test_blank_lines_count_against_the_budget(workspace, project):
    plant(project, {"f": "\n" * 100_000})
    assert len(await read(workspace, 1000, path="f", limit=10**9)) <= 1000


async def test_a_huge_line_a_huge_log_and_a_binary_get_bounded_answers(workspace, project):
    plant(project, {"line": "x" * 2**21, "log": "entry\n" * 400_000, "binary": b"\x7fELF\0\0"})
    os.truncate(project / "log", 2**30)
    for name, advice in {"line": 'path="line:1:', "log": "offset=2001", "binary": "xxd"}.items():
        text = await read(workspace, path=name)
        assert len(text) <= 30_000 and advice in text
    assert (await read(workspace, path="log", offset=300_000, limit=1)).startswith(
        "300000\tentry\n"
    )


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("pipe", "is a pipe"),
        (".", "list_dir"),
        ("missing", "find_files"),
        ("a\0b", "not a usable path"),
        ("x" * 5000, "at most"),
    ],
    ids=range(5),
)
async def test_what_cannot_be_read_says_what_to_do(workspace, project, path, said):
    os.mkfifo(project / "pipe")
    with pytest.raises(ToolError, match=said):
        await read(workspace, path=path)


async def test_a_link_put_in_the_way_after_approval_is_not_followed(workspace, project, home):
    plant(home, {"project/d/f": "inside", "other/f": "outside"})
    action = await READ.prepare({"path": "d/f"}, context_for(workspace))
    (project / "d").rename(project / "old")
    (project / "d").symlink_to(home / "other")
    with pytest.raises(ToolError, match="somewhere else"):
        await action.run()


async def test_a_link_put_in_the_way_at_the_last_moment_is_not_written_through(
    workspace, project, home, monkeypatch
):
    plant(home, {"project/d/f": "inside", "other/f": "outside"})
    action = await WRITE.prepare(
        {"path": "d/f", "content": "x"}, await after_reading(workspace, "d/f")
    )

    def swap_after_the_check(*_):
        (project / "d").rename(project / "old")
        (project / "d").symlink_to(home / "other")

    monkeypatch.setattr(changes.Target, "is_stale", swap_after_the_check)
    with pytest.raises(ToolError, match="a link is in the way"):
        await action.run()
    assert (home / "other/f").read_text() == "outside"


@pytest.fixture(scope="module")
def maze(tmp_path_factory):
    """Each file holds its own real path."""
    top = tmp_path_factory.mktemp("maze").resolve()
    plant(top, {name: str(top / name) for name in ("f", "in/f", "in/d/f", "away/f", "in-too/f")})
    links = {"up": "..", "out": "../away", "abs": top / "in/d", "loop": "loop", "to": "../f"}
    for name, target in (links | {"d/up": "..", "gone": "none/x"}).items():
        (top / "in" / name).symlink_to(target)
    return Workspace(top / "in")


STEPS = ["..", ".", "", "d", "in", "in-too", "up", "out", "abs", "loop", "gone", "none", "f"]


@example(["loop", "..", "out"], "f")
@given(st.lists(st.sampled_from(STEPS), max_size=5), st.sampled_from(["f", "to"]))
def test_the_file_that_is_read_is_the_one_that_the_broker_was_shown(maze, folders, name):
    given = "/".join([".", *folders, name])

    async def shown_and_read():
        action = await READ.prepare({"path": given}, context_for(maze))
        return action.effect.path, (await action.run()).text.removeprefix("1\t")

    try:
        path, content = anyio.run(shown_and_read)
    except ToolError:
        assert not os.path.isfile(f"{maze.root}/{given}")  # noqa: PTH113
    else:
        assert content == str(path)
        assert maze.contains(path) == path.is_relative_to(maze.root)
        assert maze.resolve(maze.show(path)) == path


async def test_a_listing_marks_folders_and_links_and_is_bounded(workspace, project):
    plant(project, {"z/f": "", "a\nb": "", **{f"many/{n}": "" for n in range(200)}})
    (project / "link").symlink_to("z")
    assert (await run_tool(LIST, workspace)).text == 'many/\nz/\n"a\\nb"\nlink -> z'
    result = await (await LIST.prepare({"path": "many"}, context_for(workspace, budget=400))).run()
    assert len(result.text) <= 400 and "more. Narrow" in result.text
    assert result.outcome == "200 entries"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb\n", "a\nB\nB2\n", b"a\r\nB\r\nB2\r\nc\r\n"),
        (b"a\r\nb\r\n", "b", "b\nc", b"a\r\nb\r\nc\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (BOM + b"a\r\ncaf\xe9\nb\rc\nend", "b\r", "B\r", BOM + b"a\r\ncaf\xe9\nB\rc\nend"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nB\nc\nd", b"a\r\nB\nc\r\nd\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nc\nd", b"a\r\nc\r\nd\n"),
        (b"x = 1\n", "1", r"$& \1 \n \g<0>", rb"x = $& \1 \n \g<0>" + b"\n"),
        (b"a.*b (c\n", ".*b (", "", b"ac\n"),
    ],
)
async def test_an_edit_keeps_every_other_byte(workspace, project, before, old, new, after):
    plant(project, {"f": before})
    await run_tool(EDIT, workspace, path="f", old=old, new=new)
    assert (project / "f").read_bytes() == after


LINES = st.lists(st.sampled_from(["", "a", "b ", "\\1", "é"]), min_size=1, max_size=5)


@given(st.text(), st.text(), LINES, LINES, st.data())
def test_any_edit_changes_only_its_match(left, right, old, new, data):
    assume(old != new and "<<" not in left + right and not left.endswith("<"))
    ends = [data.draw(st.sampled_from(["\n", "\r\n"])) for _ in old[1:]]
    saved = "".join(line + end for line, end in zip(old, [*ends, ""], strict=True))
    old, new = ("<<" + "\n".join(lines) + ">>" for lines in (old, new))
    after = edits.replace(left + "<<" + saved + ">>" + right, old, new, everywhere=False)
    assert after.startswith(left) and after.endswith(right)
    middle = after[len(left) : len(after) - len(right)]
    assert middle.replace("\r\n", "\n") == new
    if set(ends) == {"\r\n"}:
        assert middle == new.replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("old", "said"),
    [
        ("x", "lines 1, 3"),
        ("aa", "more than once"),
        ("def total(items):\n  return 1", "4\tdef total(items):\n5\t    return 0"),
        ("def totals(item):", "4\tdef total(items):"),
        ("nothing like it", "Read the file again"),
        ("", "empty"),
        ("new", "the same"),
    ],
)
async def test_an_edit_without_one_match_writes_nothing(workspace, project, old, said):
    plant(project, {"f": "x\naaa\nx\ndef total(items):\n    return 0\n"})
    before = picture(project)
    with pytest.raises(ToolError, match=re.escape(said)):
        await run_tool(EDIT, workspace, path="f", old=old, new="new")
    assert picture(project) == before


def test_replace_all_is_refused_before_it_fills_the_memory():
    with pytest.raises(ToolError, match="limit"):
        edits.replace("x" * 100_000, "x", "y" * 10**6, everywhere=True)


async def test_replace_all_reports_its_diff(workspace, project):
    plant(project, {"f": "x\ny\nx\n"})
    result = await run_tool(EDIT, workspace, path="f", old="x", new="z", replace_all=True)
    assert result.diff == "--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n-x\n+z\n y\n-x\n+z\n"
    assert result.outcome == "+2 -2"


async def test_writing_over_a_file_keeps_its_mark_and_line_ends(workspace, project):
    plant(project, {"f": BOM + b"a\r\nb\r\n"})
    context = await after_reading(workspace, "f")
    await (await WRITE.prepare({"path": "f", "content": "c\nd\n"}, context)).run()
    assert (project / "f").read_bytes() == BOM + b"c\r\nd\r\n"


async def test_folders_are_made_only_once_the_write_runs(workspace, project):
    action = await WRITE.prepare({"path": "a/b/f", "content": "x\n"}, context_for(workspace))
    assert action.effect.diff == "--- /dev/null\n+++ b/a/b/f\n@@ -0,0 +1,1 @@\n+x\n"
    assert not picture(project)
    await action.run()
    assert (project / "a/b/f").read_text() == "x\n"


async def test_an_executable_stays_executable_and_a_link_stays_a_link(workspace, project):
    plant(project, {"run": "old"})
    (project / "run").chmod(0o750)
    (project / "link").symlink_to("run")
    await run_tool(EDIT, workspace, path="link", old="old", new="new")
    assert (project / "link").is_symlink()
    assert picture(project)["run"] == (0o100750, b"new")


async def test_a_file_whose_group_cannot_be_kept_is_still_edited(workspace, project, monkeypatch):
    def unmapped(*_):
        raise OSError(errno.EINVAL, "as in a container, for a group from outside it")

    monkeypatch.setattr(os, "fchown", unmapped)
    plant(project, {"f": "old"})
    await run_tool(EDIT, workspace, path="f", old="old", new="new")
    assert (project / "f").read_text() == "new"


async def test_an_edit_does_not_reach_a_hard_link_outside(workspace, project, home):
    plant(home, {"shared": "old"})
    (project / "f").hardlink_to(home / "shared")
    result = await run_tool(EDIT, workspace, path="f", old="old", new="new")
    assert ((project / "f").read_text(), (home / "shared").read_text()) == ("new", "old")
    assert "hard link" in result.notes[0]


async def test_files_that_should_not_be_written_are_refused(workspace, project, monkeypatch):
    monkeypatch.setattr(changes, "MAX_EDITED_BYTES", 10)
    plant(project, {"locked": "x", "big": "x" * 11})
    (project / "locked").chmod(0o444)
    before = picture(project)
    for path, said in {"locked": "read-only", "big": "limit", "big/f": "in the way"}.items():
        with pytest.raises(ToolError, match=said):
            await run_tool(WRITE, workspace, path=path, content="y")
    assert picture(project) == before


@pytest.mark.parametrize("path", ["f", "new/folder/f"])
async def test_a_full_disk_leaves_everything_as_it_was(workspace, project, path):
    plant(project, {"f": "precious"})
    before = picture(project)
    context = await after_reading(workspace, "f")
    action = await WRITE.prepare({"path": path, "content": "x" * 2**21}, context)
    with pytest.raises(ToolError, match="Nothing was changed"), file_size_limit(2**20):
        await action.run()
    assert picture(project) == before


@pytest.mark.parametrize("path", ["link", "new", "one"])
async def test_a_write_is_stale_once_its_target_moves_appears_or_goes(workspace, project, path):
    plant(project, {"one": "same", "two": "same"})
    (project / "link").symlink_to("two")
    action = await WRITE.prepare(
        {"path": path, "content": "x"}, await after_reading(workspace, "one", "two")
    )
    (project / "link").unlink()
    (project / "link").symlink_to("new")
    (project / "one").rename(project / "new")
    before = picture(project)
    with pytest.raises(ToolError, match="stale"):
        await action.run()
    assert picture(project) == before


async def test_a_failed_edit_reveals_nothing_of_a_file_that_may_not_be_read(workspace, project):
    plant(project, {".env": "TOKEN=hunter2"})

    async def refuse(effect):
        assert effect == ReadsPath(project / ".env", secret=True)
        raise Refusal("No.")

    with pytest.raises(Refusal):
        arguments = {"path": ".env", "old": "TOKEN=hunter", "new": ""}
        await EDIT.prepare(arguments, context_for(workspace, permit=refuse))


async def test_two_edits_in_one_reply_both_apply_in_order(koda, model, project):
    plant(project, {"f": "one"})
    first = call("edit_file", path="f", old="one", new="two")
    model.script(calls(first, call("edit_file", path="f", old="two", new="three")), say("Done."))
    await (await koda()).prompt(answers="yy")
    assert (project / "f").read_text() == "three"


async def test_the_users_change_during_an_approval_survives(koda, model, project):
    plant(project, {"f": "one\n"})
    model.script(call("edit_file", path="f", old="one", new="two"), say("Done."))
    agent = await koda()
    agent.send(commands.Prompt("Go."))
    asked = await agent.wait_for(events.QuestionAsked)
    plant(project, {"f": "one\nmine\n"})
    agent.send(commands.AnswerQuestion(asked.id, Answer("y")))
    assert "stale" in (await agent.wait_for(events.CallFinished)).result.text
    assert (project / "f").read_text() == "one\nmine\n"


async def test_every_way_out_of_the_workspace_asks(koda, project, home):
    plant(home, {"x": "private"})
    (project / "link").symlink_to(home / "x")
    agent = await koda()
    for path in ("../x", str(home / "x"), "~/x", "link"):
        for tool, rest in {
            "read_file": {},
            "search": {"pattern": "."},
            "write_file": {"content": ""},
        }.items():
            assert isinstance(await agent.call(tool, "n", path=path, **rest), events.CallRefused)
    assert "private" not in repr(agent.events).replace(str(home), "")


async def test_a_result_that_was_cut_can_be_paged_unasked(koda):
    agent = await koda()
    cut = await agent.call("run_command", "y", command="seq 100000", access="full")
    saved, offset = re.search(
        r"read_file with path (\S+) and offset (\d+)", cut.result.text
    ).groups()
    page = await agent.call("read_file", path=saved, offset=int(offset) + 5, limit=1)
    assert re.match(rf"{int(offset) + 5}\t\d+\n\[", page.result.text)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read_file", {"path": ".env"}),
        ("read_file", {"path": ".env:1"}),
        ("read_file", {"path": "development"}),
        ("edit_file", {"path": "development", "old": "KEY=hunter", "new": "x"}),
        ("search", {"path": ".env", "pattern": "KEY"}),
        ("edit_file", {"path": ".env", "old": "KEY=hunter", "new": "x"}),
    ],
)
async def test_a_secret_that_is_a_link_asks_under_either_name(koda, project, tool, arguments):
    (project / "development").write_text("KEY=hunter2")
    (project / ".env").symlink_to("development")
    agent = await koda()
    assert (await agent.call(tool, "n", **arguments)).reason == "The user said no."
    assert agent.questions[0].title == "Read a secret file?"
