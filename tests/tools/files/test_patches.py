import difflib

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support.calls import context_for, run_tool
from tests.support.files import file_size_limit, picture, plant
from tui.runtime.protocol import commands
from tui.runtime.protocol.tool import ToolError
from tui.tools.files import patches
from tui.tools.files.tools import FILE_TOOLS

PATCH = FILE_TOOLS[-1]
FILES = {"cart.py": b"def total(items):\r\n    return 1\r\n", "old.py": "gone\n"}
SEVERAL = """*** Update File: cart.py
*** Move to: shop/basket.py
@@ def total(items):
-    return 1
+    return 2
*** Add File: NOTES
+Renamed.
*** Delete File: old.py"""


def wrapped(body):
    return f"apply_patch <<'EOF'\n*** Begin Patch\n{body}\n*** End Patch\nEOF"


def applied(text, body):
    (section,) = patches.parse(wrapped(f"*** Update File: f\n{body}"))
    return patches.apply(text, section.chunks)


@pytest.mark.parametrize(
    ("before", "body", "after"),
    [
        ("x\nb\nx\n", "@@ b\n-x\n+y", "x\nb\ny\n"),
        ("x\nb\nx\n", "-x\n+y\n*** End of File", "x\nb\ny\n"),
        ("A\n f\n  x\nB\n f\n  x\n", "@@ B\n@@ f\n-  x\n+  y", "A\n f\n  x\nB\n f\n  y\n"),
        ("a\nb\n", "@@ a\n a\n+n\n b", "a\nn\nb\n"),
        ("a\n\nb\nc\n", " a\n\n-b\n\n@@\n-c\n+C\n", "a\n\nC\n"),
        ("a", "@@\n+b", "a\nb"),
        ("", "@@\n+b", "b\n"),
        ("“a” \r\nb\n", '@@ -1,2 +1,2 @@\n "a"\n-b\n+c', "“a” \r\nc\n"),
    ],
)
def test_chunks_land_where_the_models_expect(before, body, after):
    assert applied(before, body) == after


LINES = st.lists(st.sampled_from(["a", " a", "", "+", "-b", "@@", "*** End of File"]), min_size=1)


@given(LINES, LINES)
def test_a_patch_with_full_context_gives_the_new_text(old, new):
    assume(old != new)
    body = "\n".join(list(difflib.unified_diff(old, new, n=999, lineterm=""))[3:])
    assert applied("\n".join(old) + "\n", body) == "\n".join(new) + "\n"


async def test_several_files_take_one_approval_and_one_undo(koda, project):
    plant(project, FILES)
    (project / "cart.py").chmod(0o755)
    before, agent = picture(project), await koda(model="gpt-5.1")
    result = (await agent.call("apply_patch", "y", patch=wrapped(SEVERAL))).result
    assert "Deleted old.py" in result.text and not (project / "cart.py").exists()
    assert picture(project)["shop/basket.py"] == (0o100755, FILES["cart.py"].replace(b"1", b"2"))
    await agent.do(commands.Undo())
    assert picture(project) == before


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("*** Update File: f\n-missing\n+x", "not in the file"),
        ("*** Update File: f\nstray", "stray"),
        ("*** Add File: f\n+x", "not read it"),
        ("*** Delete File: link", "is a link"),
        ("*** Update File: f\n*** Move to: ./NOTES", "one file"),
    ],
)
async def test_one_bad_section_changes_nothing(workspace, project, more, said):
    plant(project, FILES | {"f": "mine\n"})
    (project / "link").symlink_to("f")
    before = picture(project)
    with pytest.raises(ToolError, match=said):
        await run_tool(PATCH, workspace, patch=wrapped(f"{SEVERAL}\n{more}"))
    assert picture(project) == before


async def test_a_write_that_fails_reverts_the_earlier_ones(workspace, project):
    plant(project, FILES)
    before, patch = picture(project), wrapped(f"{SEVERAL}\n*** Add File: big\n+{'x' * 2**21}")
    action = await PATCH.prepare({"patch": patch}, context_for(workspace))
    with pytest.raises(ToolError, match="Nothing was changed"), file_size_limit(2**20):
        await action.run()
    assert picture(project) == before


async def test_a_custom_tool_keeps_the_name(koda):
    config = '[[tools]]\nname = "apply_patch"\ndescription = "Mine."\ncommand = "echo mine"\n'
    agent = await koda(config, model="gpt-5.1", yes=True)
    assert "mine" in (await agent.call("apply_patch")).result.text
