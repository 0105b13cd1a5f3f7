"""A change keeps what the user has: their latest version, their encoding and their secrets."""

import pytest

from tests.support.calls import after_reading, run_tool
from tests.support.files import plant
from tests.support.model import call, say
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.tool import ToolError
from tui.runtime.util.secrets import remember
from tui.tools.files import edits
from tui.tools.files.tools import FILE_TOOLS

READ, LIST, WRITE, EDIT, _ = FILE_TOOLS


async def overwrite(workspace, path, content):
    context = await after_reading(workspace, path)
    return await (await WRITE.prepare({"path": path, "content": content}, context)).run()


async def test_only_the_version_that_was_read_is_overwritten(koda, project):
    plant(project, {"f": "one\ntwo\n"})
    agent = await koda(yes=True)

    async def write():
        return (await agent.call("write_file", path="f", content="new\n")).result.text

    assert "have not read it." in await write()
    await agent.call("read_file", path="f", limit=1)
    assert "from line 2 on" in await write()
    await agent.call("read_file", path="f", offset=2)
    plant(project, {"f": "one\ntwo\nmine\n"})
    assert "Read it again" in await write()
    await agent.call("edit_file", path="f", old="one", new="1")  # An edit does not show the rest.
    assert "Not written" in await write()
    assert (project / "f").read_text() == "1\ntwo\nmine\n"
    await agent.call("read_file", path="./f")
    await agent.call("edit_file", path="f", old="two", new="2")
    assert "Changed" in await write()
    assert not (await agent.call("write_file", path="f", content="again\n")).result.is_error


async def test_what_was_read_is_known_after_a_resume_but_not_after_a_rewind(koda, project):
    plant(project, {"f": "one\n", "g": "one\n"})
    first = await koda(yes=True)
    await first.call("read_file", path="f")
    await first.call("read_file", path="g")
    await first.do(commands.Rewind(2, files=False, conversation=True))
    await first.stop()
    second = await koda(yes=True, resume=first.koda.session_id)
    assert not (await second.call("write_file", path="f", content="new")).result.is_error
    assert (await second.call("write_file", path="g", content="new")).result.is_error


async def test_what_was_read_is_known_after_a_compaction(koda, model, project):
    plant(project, {"f": "one\n", "long": "a line of text\n" * 1500})
    agent = await koda(yes=True)
    for path in ("f", "long", "long"):
        await agent.call("read_file", path=path)
    model.script(say("The files were read."))
    await agent.do(commands.Compact())
    assert agent.all(events.Compacted)
    assert not (await agent.call("write_file", path="f", content="new")).result.is_error


async def test_what_a_subagent_read_does_not_count(koda, model, project):
    plant(project, {"f": "one\n"})
    agent = await koda(yes=True)
    model.script(call("delegate", task="Look."), call("read_file", path="f"), say("."), say("."))
    await agent.prompt()
    assert (await agent.call("write_file", path="f", content="new")).result.is_error


@pytest.mark.parametrize(
    ("encoding", "text", "added"),
    [
        ("shift_jis", "# 日本語のコメント", "設定"),
        ("cp1251", "# Привет, мир", "да"),
        ("gbk", "# 你好,世界", "设置"),
        ("latin-1", "# Größe der Straße", "é"),
        ("latin-1", "naïve résumé", "ñ"),
        ("latin-1", "price = '£5'", "à"),
        ("cp1252", "“hi” €5", "…"),
        ("utf-16", "Write-Host é", "設定"),
        ("utf-32", "é", "設定"),
        ("utf-8-sig", "é", "設定"),
    ],
)
async def test_a_file_keeps_its_encoding(workspace, project, encoding, text, added):
    plant(project, {"f": f"{text}\r\nold\r\n".encode(encoding)})
    assert (await run_tool(READ, workspace, path="f")).text.startswith(f"1\t{text}\n2\told")
    assert f"+{added}" in (await run_tool(EDIT, workspace, path="f", old="old", new=added)).diff
    assert (project / "f").read_bytes() == f"{text}\r\n{added}\r\n".encode(encoding)
    await overwrite(workspace, "f", f"{text}\n")
    assert (project / "f").read_bytes() == f"{text}\r\n".encode(encoding)


async def test_a_letter_that_the_encoding_lacks_is_refused(workspace, project):
    plant(project, {"f": b"caf\xe9\n"})
    with pytest.raises(ToolError, match="has no '設'"):
        await run_tool(EDIT, workspace, path="f", old="caf", new="設")
    assert (project / "f").read_bytes() == b"caf\xe9\n"


async def test_bytes_that_cannot_be_decoded_are_never_written_back(workspace, project):
    plant(project, {"f": (before := "ab".encode("utf-16") + b"\x00\xd8\x81")})
    with pytest.raises(ToolError, match="can't be kept"):
        await overwrite(workspace, "f", "ab\ufffd")
    assert (project / "f").read_bytes() == before


A, B = "first-secret-1", "other-secret-2"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('b = "[redacted]"\nx\na="[redacted]"\n', f'b = "{B}"\nx\na="{A}"\n'),
        ('a = "[redacted]"\nrenamed = "[redacted]"\n', f'a = "{A}"\nrenamed = "{B}"\n'),
        ('b = "[redacted]"\n', f'b = "{B}"\n'),
        ('c = "[redacted]"\nd = "[redacted]"\n', None),
    ],
)
async def test_a_secret_survives_being_written_back(workspace, project, content, expected):
    plant(project, {"f": (before := f'a = "{remember(A)}"\nb = "{remember(B)}"\n')})
    if expected:
        await overwrite(workspace, "f", content)
    else:
        with pytest.raises(ToolError, match="lose the secret"):
            await overwrite(workspace, "f", content)
    assert (project / "f").read_text() == (expected or before)


async def test_an_edit_can_quote_the_marker_but_cannot_break_it(workspace, project):
    plant(project, {"f": f'red = f("{remember(A)}")\n'})
    await run_tool(EDIT, workspace, path="f", old='f("[redacted]")', new='g("[redacted]", 1)')
    await run_tool(EDIT, workspace, path="f", old="red", new="blue", replace_all=True)
    assert (project / "f").read_text() == f'blue = g("{A}", 1)\n'


async def test_the_marker_is_not_copied_to_another_file(koda, project):
    plant(project, {"f": f"a = {remember(A)}\n"})
    agent = await koda(yes=True)
    await agent.call("write_file", path="filter", content="[redacted]")  # Nothing is hidden yet.
    await agent.call("read_file", path="f")
    await agent.call("write_file", path="g", content="a = [redacted]\n")
    await agent.call("run_command", command="echo 'a = [redacted]' > g")
    assert (project / "filter").exists() and not (project / "g").exists()


async def test_an_npmrc_is_read_unasked_without_its_token(koda, project):
    plant(project, {".npmrc": "save-exact=true\n//r.example/:_authToken=opensesame\n"})
    text = (await (await koda()).call("read_file", path=".npmrc")).result.text
    assert "save-exact=true" in text and "sesame" not in text


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("say(“it’s”, 1)\n", 'say("it\'s", 1)', 'say("it\'s", "2")', 'say(“it’s”, "2")\n'),
        ("10\xa0km – far\n", "10 km - far", "10 km - near", "10\xa0km – near\n"),
        (
            "\tif a:\n\t\tb\n",
            "    if a:\n        b",
            "    if a:\n        if c:\n            b",
            "\tif a:\n\t\tif c:\n\t\t\tb\n",
        ),
        (
            "    if a:\n        b\nz",
            "if a:\n  b\n",
            "if a:\n  b\nc\n",
            "    if a:\n        b\n    c\nz",
        ),
        (
            "\tif a:\n\t\tb\n",
            "if a:\n        b",
            "if a:\n        b\n    c",
            "\tif a:\n\t\tb\n\tc\n",
        ),
        ("a  \r\nb\r\n", "a\nb", "a\nB", "a  \r\nB\r\n"),
        ("max = 1\n\tx = 1\n", "  x = 1", "  x = 2", "max = 1\n\tx = 2\n"),
    ],
)
def test_one_near_match_is_edited_in_the_files_own_spelling(before, old, new, after):
    assert edits.replace(before, old, new, everywhere=False) == after


@pytest.mark.parametrize(
    ("before", "old", "new", "said"),
    [
        ("“a”\n“a”\n", '"a"', "b", "differs in quotes.*lines 1, 2"),
        ("a\n  b\nc\n", " a\n b\n c", "x", "differs in indentation"),
        ("x = 2\n", "x = 1", "x = 2", "already made.*line 1"),
        ("import a\r\nimport b\r\n", "import b", "import a\nimport b", "already made"),
    ],
)
def test_an_edit_that_is_not_made_says_why(before, old, new, said):
    with pytest.raises(ToolError, match=said):
        edits.replace(before, old, new, everywhere=False)


async def test_several_edits_are_all_made_or_none(workspace, project):
    plant(project, {"f": "a b"})
    steps = [{"old": "a", "new": "c"}, {"old": "c b", "new": "c d"}]
    with pytest.raises(ToolError, match="edit 3 of 3"):
        await run_tool(EDIT, workspace, path="f", edits=[*steps, {"old": "x", "new": "y"}])
    assert (project / "f").read_text() == "a b"
    await run_tool(EDIT, workspace, path="f", edits=steps)
    assert (project / "f").read_text() == "c d"


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("a.py", "x = (1)\n", "x = (1\n"),
        ("a.json", '{"a": 1}', '{"a": 1,}'),
        ("a.toml", "a = 1\n", "a = \n"),
        ("a.yml", "a: !Ref b\n", "a: [b\nc: d\n"),
        ("a.sh", "if a; then b; fi\n", "if a; then b\n"),
        ("run", "#!/bin/sh\n(a)\n", "#!/bin/sh\n(a\n"),
        ("a.xml", "<a/>", "<a>"),
    ],
)
async def test_only_a_new_syntax_error_is_named(workspace, name, good, bad):
    assert "syntax" not in (await run_tool(WRITE, workspace, path=name, content=good)).text
    broken = await run_tool(EDIT, workspace, path=name, old=good, new=bad)
    assert "syntax error" in broken.text and "line" in broken.text
    assert (
        "syntax" not in (await run_tool(EDIT, workspace, path=name, old=bad, new=f"{bad}\n")).text
    )


async def test_file_tools_and_commands_share_one_tmp(koda):
    agent = await koda()
    written = await agent.call(
        "write_file", path="/tmp/shared-r.sh", content="echo x > /tmp/shared-a"
    )
    assert written.result.text.startswith("Created /tmp/shared-r.sh")
    await agent.call("run_command", "y", command="sh /tmp/shared-r.sh")
    assert (await agent.call("read_file", path="/tmp/shared-a")).result.text == "1\tx"
