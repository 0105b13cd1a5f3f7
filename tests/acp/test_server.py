import asyncio
import json
import signal
import subprocess
import sys
import threading
from base64 import b64encode
from functools import partial
from io import BytesIO

import psutil
import pytest
from acp import RequestError, schema
from PIL import Image

from tests.support.harness import until
from tests.support.mcp import SERVER
from tests.support.model import call, calls, fail, say
from tests.support.processes import is_alive
from tests.support.program import KODA, run_koda, scripted
from tests.tools.instructions.documents import put
from tui.acp.prompts import command_of

TOOL = '[[tools]]\nname = "mine"\ndescription = "Mine."\ncommand = "true"\n'


async def test_a_turn_streams_its_text_calls_diff_and_checklist(editor, model, project):
    (project / "a.txt").write_text("one\ntwo\n")
    model.script(
        calls(call("read_file", path="a.txt"), reasoning="Hmm."),
        call("todo", items=[{"text": "Edit", "status": "doing"}]),
        call("edit_file", path="a.txt", old="two", new="2"),
        call("run_command", command="echo live; sleep 0.3", access="read"),
        say("All done here.", chunk=4),
    )
    zed = await editor()
    assert await zed.prompt(await zed.new(), answers=["allow_once"]) == "end_turn"
    assert (zed.said(), (project / "a.txt").read_text()) == ("All done here.", "one\n2\n")
    assert zed.said(kind="agent_thought_chunk").startswith("Hmm.")
    assert [each.kind for each in zed.all("tool_call")] == ["read", "think", "edit", "execute"]
    assert zed.all("tool_call")[0].locations[0].path == str(project / "a.txt")
    assert zed.all("plan")[0].entries[0].status == "in_progress"
    assert "undo" in [c.name for c in zed.all("available_commands_update")[0].available_commands]

    ((asked, options),) = zed.asked
    diff = asked.content[0]
    assert (diff.path, diff.old_text, diff.new_text) == (
        f"{project}/a.txt",
        "one\ntwo\n",
        "one\n2\n",
    )
    assert asked.tool_call_id == zed.all("tool_call")[2].tool_call_id
    assert {option.kind for option in options} == {"allow_once", "allow_always", "reject_once"}
    live = [u for u in zed.all("tool_call_update") if u.status is None]
    assert "live" in live[0].content[0].content.text

    assert await zed.prompt(zed.opened.session_id, "/undo") == "end_turn"
    assert (project / "a.txt").read_text() == "one\ntwo\n"


async def test_a_refusal_and_a_cancel_change_nothing(editor, model, project):
    zed = await editor()
    session, write = await zed.new(), call("write_file", path="a", content="x")
    model.script(write, say("Then not."), write)
    await zed.prompt(session, answers=["reject_once"])
    assert zed.all("tool_call_update")[-1].status == "failed"
    turn = asyncio.create_task(zed.prompt(session))
    await until(lambda: len(zed.asked) == 2)
    await zed.koda.cancel(session_id=session)
    assert (await turn, [*project.iterdir()]) == ("cancelled", [])


async def test_sessions_in_two_folders_work_at_once(editor, model, project, home):
    (other := home / "other").mkdir()
    zed, hold = await editor(), threading.Event()
    first, second = await zed.new(), await zed.new(other)
    model.script(say("Slow.", hold=hold), call("write_file", path="b", content=""), say("Quick."))
    slow = asyncio.create_task(zed.prompt(first))
    await until(lambda: zed.said(first))
    await zed.prompt(second, answers=["allow_once"])
    hold.set()
    assert (await slow, zed.said(first), zed.said(second)) == ("end_turn", "Slow.", "Quick.")
    assert (other / "b").exists() and not (project / "b").exists()
    listed = (await zed.koda.list_sessions()).sessions
    assert {(s.session_id, s.cwd) for s in listed} == {(first, str(project)), (second, str(other))}


async def test_a_session_moves_between_the_editor_and_the_terminal(editor, model, project):
    zed = await editor()
    session = await zed.new()
    await zed.prompt(session, "In the editor.")
    await zed.koda.set_session_title(session_id=session, title="Named")
    await zed.koda.close_session(session_id=session)
    await asyncio.to_thread(run_koda, project, *scripted(model), "-c", "-p", " Then here.")
    zed.updates.clear()
    await zed.koda.load_session(cwd=str(project), session_id=session, mcp_servers=[])
    assert zed.said(kind="user_message_chunk") == "In the editor. Then here."
    assert zed.said() == "Done.Done."
    await zed.koda.close_session(session_id=session)
    zed.updates.clear()
    await zed.koda.resume_session(cwd=str(project), session_id=session)
    await zed.prompt(session)
    assert (zed.said(), len(model.requests[-1].user_texts)) == ("Done.", 3)
    assert (await zed.koda.list_sessions(cwd=str(project))).sessions[0].title == "Named"
    await zed.koda.delete_session(session_id=session)
    assert (await zed.koda.list_sessions()).sessions == []


async def test_modes_and_options_stay_in_step(editor, model):
    zed = await editor()
    session = await zed.new()
    await zed.koda.set_session_mode(session_id=session, mode_id="plan")
    changed = await zed.koda.set_config_option(session_id=session, config_id="model", value="other")
    assert [option.current_value for option in changed.config_options][:2] == ["plan", "other"]
    await zed.prompt(session)
    assert zed.all("current_mode_update")[-1].current_mode_id == "plan"
    assert model.requests[0].body["model"] == "other"
    assert "write_file" not in model.requests[0].tool_names
    with pytest.raises(RequestError):
        await zed.koda.set_session_mode(session_id=session, mode_id="anything")


@pytest.mark.parametrize(("answer", "offered"), [("reject_once", False), ("allow_once", True)])
async def test_a_projects_settings_wait_for_trust(editor, model, project, answer, offered):
    (project / "koda.toml").write_text(TOOL)
    zed = await editor()
    session = await zed.new()
    assert not zed.asked
    await zed.prompt(session, answers=[answer])
    await zed.prompt(session)
    assert 'name = "mine"' in zed.asked[0][0].content[0].content.text
    assert ("mine" in model.requests[0].tool_names) == offered


async def test_a_prompt_holds_files_and_images_and_a_secret_still_asks(editor, model, project):
    (project / "my notes.txt").write_text("The notes.")
    (project / ".env").write_text("KEY=hunter2hunter2")
    Image.new("RGB", (8, 8)).save(png := BytesIO(), "PNG")
    links = [
        schema.ResourceContentBlock(name=n, uri=(project / n).as_uri())
        for n in ("my notes.txt", ".env")
    ]
    picture = schema.ImageContentBlock(
        data=b64encode(png.getvalue()).decode(), mime_type="image/png"
    )
    zed = await editor()
    await zed.prompt(await zed.new(), "See", *links, picture, answers=["reject_once"])
    sent = json.dumps(model.requests[0].body)
    assert "The notes." in sent and "data:image/png" in sent and "hunter2" not in sent


async def test_the_agents_own_question_is_a_form(editor, model):
    model.script(call("ask_user", question="Which name?"))
    zed = await editor(elicitation={"form": {}})
    zed.form = {"answer": "Ada"}
    await zed.prompt(await zed.new())
    assert "Ada" in model.last_tool_result


async def test_a_failed_turn_is_an_error_that_names_its_cause(editor, model):
    model.script(fail(401, "Bad key."), say("No.", stop="refusal"))
    zed = await editor()
    with pytest.raises(RequestError, match="key"):
        await zed.prompt(await zed.new())
    assert await zed.prompt(zed.opened.session_id) == "refusal"


@pytest.mark.parametrize("answers", [["reject_once"], ["allow_once"] * 3])
async def test_an_editors_server_is_inert_until_it_is_granted(editor, model, answers):
    server = schema.McpServerStdio(
        name="my notes", command=sys.executable, args=[str(SERVER)], env=[]
    )
    zed = await editor()
    session = await zed.new(mcp_servers=[server])
    children = psutil.Process(zed.process.pid).children(recursive=True)
    assert not any(str(SERVER) in child.cmdline() for child in filter(is_alive, children))
    await zed.prompt(session, answers=answers)
    offered = any(name.endswith("notes__echo") for name in model.requests[0].tool_names)
    assert offered == ("allow_once" in answers), zed.said()


@pytest.mark.parametrize("how", ["stdin", "signal"])
async def test_when_the_client_leaves_commands_end_and_the_session_is_saved(
    editor, model, project, how
):
    model.script(call("run_command", command="echo begun; sleep 500", access="read"))
    zed = await editor()
    turn = asyncio.create_task(zed.prompt(await zed.new()))
    await until(lambda: any(u.content for u in zed.all("tool_call_update")))
    children = psutil.Process(zed.process.pid).children(recursive=True)
    zed.process.stdin.close() if how == "stdin" else zed.process.send_signal(signal.SIGTERM)
    assert await zed.process.wait() == 0
    await until(lambda: not any(map(is_alive, children)))
    await asyncio.gather(turn, return_exceptions=True)
    await asyncio.to_thread(run_koda, project, *scripted(model), "-c", "-p", "And?")
    assert "Interrupted" in model.requests[-1].tool_results[0]


def test_a_bad_message_gets_an_error_and_the_server_goes_on(project, model):
    def request(method, **params):
        return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()

    errors = {
        b"{not json": -32700,
        b"\xff\xfe": -32700,
        b"[" * 100_000: -32700,
        b"7": -32600,
        request("no/such"): -32601,
        request("session/new", cwd="relative", mcpServers=[]): -32602,
        request("session/prompt", sessionId="x"): -32602,
        request("session/prompt", sessionId="x", prompt=[]): -32002,
        request("session/load", sessionId="../x", cwd=str(project), mcpServers=[]): -32002,
        request("initialize", protocolVersion=99): None,
    }
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([KODA, "acp", *scripted(model)], **pipes) as koda:
        for line, code in errors.items():
            koda.stdin.write(line + b"\n")
            koda.stdin.flush()
            reply = json.loads(koda.stdout.readline())
            assert reply.get("error", {}).get("code") == code, line[:80]
        assert reply["result"]["protocolVersion"] == 1
        assert koda.communicate()[0] == b""


async def test_a_commands_outcome_is_its_answer_and_it_takes_nothing_spare(editor, model):
    model.script(call("write_file", path="a", content="x"))
    zed = await editor()
    await zed.prompt(session := await zed.new(), answers=["allow_once"])
    with pytest.raises(RequestError, match="takes nothing"):
        await zed.prompt(session, "/undo 2")
    zed.updates.clear()
    await zed.prompt(session, " /Undo ")
    assert zed.said().startswith("Undo ")
    assert len(model.requests) == 2


async def test_a_command_lists_its_hint(editor, project):
    put(project / ".claude/commands/fix.md", "---\nargument-hint: ISSUE\n---\nFix $0.")
    zed = await editor("--trust")
    await zed.prompt(await zed.new())
    listed = {c.name: c.input for c in zed.all("available_commands_update")[0].available_commands}
    assert (listed["fix"].root.hint, listed["undo"]) == ("ISSUE", None)


async def test_a_patch_shows_every_file_even_an_empty_one(editor, model, project):
    (project / "empty").touch()
    patch = "*** Begin Patch\n*** Delete File: empty\n*** Add File: new\n+-- a\n*** End Patch"
    model.script(call("read_file", path="empty"), call("apply_patch", patch=patch))
    zed = await editor("--model", "gpt-5.4")
    await zed.prompt(await zed.new(), answers=["allow_once"])
    paths = [f"{project}/empty", f"{project}/new"]
    for shown in (zed.asked[0][0], zed.all("tool_call_update")[-1]):
        diffs = [(d.path, d.old_text, d.new_text) for d in shown.content if d.type == "diff"]
        assert diffs == [(paths[0], "", ""), (paths[1], None, "-- a\n")]
        assert [place.path for place in shown.locations] == paths


async def test_a_location_is_absolute_whatever_the_model_wrote(editor, model, project, home):
    paths = ("~/project/a", "b/../a", "a\0")
    model.script(calls(*(call("read_file", path=path, offset=3) for path in paths)))
    zed = await editor()
    await zed.prompt(await zed.new())
    places = [each.locations[0] for each in zed.all("tool_call")]
    assert {(place.path, place.line) for place in places[:2]} == {(f"{project}/a", 3)}


@pytest.mark.parametrize(
    ("link", "name"),
    [("a%20b.py", "a b.py"), ("a.py?symbol=f#L2:5", "a.py:2-5"), ("a.py#L7", "a.py:7-7")],
)
def test_an_attachment_keeps_its_place_in_the_sentence(workspace, link, name):
    resource = schema.TextResourceContents(uri=f"{workspace.root.as_uri()}/{link}", text="x = 1")
    before, after = (schema.TextContentBlock(text=text) for text in ("Move ", " up."))
    blocks = [before, schema.EmbeddedResourceContentBlock(resource=resource), after]
    prompt = command_of(blocks, workspace)
    assert prompt.text == f"Move {name} up.\n\nThe user attached {name}:\nx = 1"
    assert prompt.shown == f"Move {name} up."


async def test_max_steps_is_a_stop_reason(editor, model):
    model.script(call("list_dir"), call("list_dir"))
    zed = await editor("--max-steps", "1")
    assert await zed.prompt(await zed.new()) == "max_turn_requests"


@pytest.mark.parametrize("about", ["trust", "server"])
async def test_a_question_that_a_cancel_closed_is_asked_again(editor, model, project, about):
    servers = []
    if about == "trust":
        (project / "koda.toml").write_text(TOOL)
    else:
        servers = [schema.McpServerStdio(name="a", command=sys.executable, args=[], env=[])]
    zed = await editor()
    turn = asyncio.create_task(zed.prompt(session := await zed.new(mcp_servers=servers)))
    await until(lambda: zed.asked)
    await zed.koda.cancel(session_id=session)
    assert await turn == "cancelled"
    await zed.prompt(session, answers=["reject_once"])
    await zed.prompt(session)
    first, second = (asked.title for asked, _ in zed.asked)
    assert first == second


async def test_two_loads_of_one_session_both_succeed(editor, project):
    zed = await editor()
    await zed.prompt(session := await zed.new())
    await zed.koda.close_session(session_id=session)
    load = partial(zed.koda.load_session, cwd=str(project), session_id=session, mcp_servers=[])
    await asyncio.gather(load(), load())
    assert await zed.prompt(session) == "end_turn"


@pytest.mark.parametrize("is_trusted", [True, False])
async def test_another_agents_hooks_are_never_passed_over_in_silence(editor, project, is_trusted):
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}
    put(project / ".claude/settings.json", json.dumps({"hooks": hooks}))
    if not is_trusted:
        put(project / ".claude/commands/a.md", "A.")
    zed = await editor()
    await zed.prompt(await zed.new(), answers=["allow_once"] * 2)
    if is_trusted:
        assert "Not in use until `koda import`: 1 hook" in zed.said()
    else:
        assert zed.asked[1][0].title.startswith("Import 1 hook")
        assert "[[hook]]" in (project / "koda.toml").read_text()
