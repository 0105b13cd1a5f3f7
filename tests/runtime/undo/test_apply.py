"""The user's own steps, and the versions that a review shows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.files import UndoRig, file_size_limit, picture, plant
from tui.runtime.protocol import commands
from tui.runtime.protocol.results import FileContent
from tui.runtime.undo.review import _merge
from tui.runtime.util.errors import KodaError


@pytest.fixture
def rig(workspace, project):
    plant(project, {"a": "a\n", "b": "b\n"})
    return UndoRig(workspace)


async def test_applied_files_are_one_step_apart_from_the_turn_before(rig, workspace):
    start = picture(rig.root)
    await rig.turn("echo agent > a")
    before = picture(rig.root)
    files = {
        "a": FileContent(b"merged\n", 0o755),
        "b": None,
        "b/deep/link": FileContent(b"../../a", is_link=True),
    }
    await rig.undo.apply_files(files, "Merged.")
    after = picture(rig.root)
    assert (rig.root / "b/deep/link").read_text() == "merged\n" and after["a"][0] & 0o777 == 0o755
    resumed = UndoRig(workspace, rig.file.id).undo
    steps = (resumed.undo, resumed.undo, resumed.redo, resumed.redo)
    for step, expected in zip(steps, (before, start, before, after), strict=True):
        assert await step() and picture(rig.root) == expected


@pytest.mark.parametrize(
    ("files", "expected", "cause"),
    [
        ({"long": FileContent(b"x" * 2**21)}, {}, "Could not write long"),
        ({}, {"b": FileContent(b"older\n")}, "b has changed"),
        ({"b/x": FileContent(b"")}, {}, "b is not a folder"),
        ({".git/config": FileContent(b"")}, {}, "git's own data"),
        ({"../x": FileContent(b"")}, {}, "not a plain path"),
    ],
)
async def test_an_apply_that_cannot_be_done_whole_changes_nothing(rig, files, expected, cause):
    before = picture(rig.root)
    with pytest.raises(KodaError, match=cause), file_size_limit(2**20):
        await rig.undo.apply_files({"a": FileContent(b"new"), **files}, "Merged.", expected)
    assert picture(rig.root) == before and await rig.undo.undo() is None


async def test_the_model_hears_of_an_apply_that_came_before_any_prompt(koda, model, project):
    agent = await koda()
    await agent.runtime.session.undo.apply_files({"n": FileContent(b"n")}, "The user merged.")
    await agent.stop()
    agent = await koda(resume=agent.koda.session_id)
    await agent.call("list_dir", path=".")
    assert "The user merged. Read these files afresh: n" in "".join(model.requests[0].user_texts)
    await agent.do(commands.Undo())
    assert not picture(project)


async def test_a_file_saved_between_two_edits_is_listed_once_without_the_users_lines(rig):
    await rig.turn("echo one >> a")
    plant(rig.root, {"a": "top\na\none\nmine\n"})
    await rig.turn("echo two >> a; echo 2 > b")
    versions = {each.path: each for each in await rig.undo.versions()}
    assert versions["a"].before.data == b"top\na\nmine\n"
    assert versions["a"].after.data == (rig.root / "a").read_bytes()
    assert (await rig.undo.diff()).count("+++ b/a\n") == 1
    last, _ = await rig.undo.versions(last_turn=True)
    assert last.before.data == b"top\na\none\nmine\n"


async def test_a_change_that_the_user_has_reversed_is_not_listed(rig):
    await rig.turn("echo agent | tee a > b")
    plant(rig.root, {"a": "a\n", "b": "mine\n"})
    assert await rig.undo.versions() == []


async def test_a_version_whose_data_is_withheld_can_still_be_put_back(rig):
    plant(rig.root, {".env": "KEY=old\n", "long": "x" * 2**22})
    before = picture(rig.root)
    await rig.turn("echo KEY=new > .env; echo >> long")
    versions = await rig.undo.versions()
    assert [(v.withheld, v.before.data) for v in versions] == [("secret", b""), ("large", b"")]
    files, expected = ({v.path: getattr(v, side) for v in versions} for side in ("before", "after"))
    await rig.undo.apply_files(files, "Dropped.", expected)
    assert picture(rig.root) == before


EDITS = st.lists(st.sampled_from(["keep", "keep", "drop", "add"]), min_size=12, max_size=12)


@given(agent=EDITS, user=EDITS)
def test_the_users_edit_carries_over_and_the_agents_does_not(agent, user):
    def edit(lines, steps, who):
        for number, line in enumerate(lines):
            step = steps[number % len(steps)]
            yield from [b"%b%d\n" % (who, number)] * (step == "add") + [line] * (step != "drop")

    before = [b"%d\n" % number for number in range(8)]
    old = list(edit(before, agent, b"agent"))
    new = list(edit(old, user, b"user"))
    merged = list(_merge(before, old, new))
    assert [line for line in merged if line in new] == [n for n in new if b"agent" not in n]
    assert not (set(old) - set(new)) & set(merged)
    assert list(_merge(before, old, old)) == before
