import json

from tests.support.harness import until
from tests.support.mcp import PYTHON, SERVER, entry, granted, offered
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer
from tui.runtime.util import dirs

NAMED = {"command": PYTHON, "args": ["-IS", str(SERVER), "--library"]}


def agree_to_everything(agent):
    def hear(event):
        if isinstance(event, events.QuestionAsked):
            agent.send(commands.AnswerQuestion(event.id, Answer("y")))

    return agent.koda.subscribe(hear)


async def test_an_editors_server_is_inert_until_granted_and_is_saved_nowhere(koda, project):
    agent = await koda()
    admin, stop_agreeing = agent.koda.mcp, agree_to_everything(agent)
    await admin.add_for_session({"My Editor": NAMED})
    assert [(row.name, row.scope, row.state) for row in admin.servers()] == [
        ("My-Editor", "session", None)
    ]
    listing = await admin.list_offer(admin.grant_of("My-Editor"))
    assert "echo" in listing.latest and "triage" in listing.prompts
    assert offered(agent) == []

    await admin.grant(admin.new_grant("My-Editor", "main", {"read_only": ["echo"]}), "user")
    await granted(agent)
    stop_agreeing()
    assert (await agent.call("mcp__My-Editor__echo", a=1)).result.text == '{"a": 1}'
    assert not (project / "koda.toml").exists() and not (dirs.config_dir() / "koda.toml").exists()
    await admin.revoke("My-Editor")
    assert offered(agent) == []


async def test_an_editors_server_never_inherits_a_grant(koda):
    agent = await koda(entry(grant={}) + '[[grant]]\nserver = "gone"\ntools = ["echo"]\n')
    found = await agent.koda.mcp.add_for_session({"test": NAMED, "gone": NAMED})
    assert (found.servers, len(found.notes)) == ([], 2)
    assert [row.scope for row in agent.koda.mcp.servers()] == ["project"]


async def test_the_first_server_may_be_added_from_another_terminal(koda):
    agent = await koda()
    agree_to_everything(agent)
    (dirs.private(dirs.config_dir()) / "koda.toml").write_text(entry(grant={"tools": ["echo"]}))
    await agent.wait_for(events.ConfigChanged)
    await until(lambda: offered(agent) == ["mcp__test__echo"])


async def test_a_saved_edit_without_servers_waits_for_reload_and_drops_nothing(koda, project):
    agent = await koda('[[tools]]\nname = "lint"\ndescription = "d"\ncommand = "true"\n')
    (project / "koda.toml").write_text('theme = "nord"\n')
    await until(lambda: "/reload applies them" in agent.notices)
    assert [tool.name for tool in agent.koda.config.tools] == ["lint"]


async def test_an_ordinary_variable_in_an_entry_is_no_secret(served, project, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("CODE", "open-sesame")
    (project / "a.txt").write_text("us-east-1 open-sesame")
    env = {"AWS_REGION": "${AWS_REGION}", "API_KEY": "${CODE}"}
    agent = await served("variables", server={"env": env})
    assert "us-east-1 [redacted]" in (await agent.call("read_file", path="a.txt")).result.text
    seen = json.loads((await agent.call("mcp__test__variables")).result.text)
    assert (seen["AWS_REGION"], seen["API_KEY"]) == ("us-east-1", "[redacted]")


async def test_a_missing_program_is_named_and_one_grant_gives_it(koda, home, monkeypatch):
    (program := home / "bin/helper").parent.mkdir()
    program.write_text("#!/bin/sh\necho helped\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    agent = await granted(await koda(entry("--spawns", grant={"tools": ["spawn"]})))
    [note] = (await agent.call("mcp__test__spawn", text="helper")).result.notes
    assert "`koda mcp grant test --program helper`" in note

    admin, stop_agreeing = agent.koda.mcp, agree_to_everything(agent)
    paths = await admin.program_paths("helper", home)
    await admin.grant(admin.new_grant("test", "main", {"tools": ["spawn"], "paths": paths}))
    await granted(agent)
    stop_agreeing()
    assert (await agent.call("mcp__test__spawn", text="helper")).result.text == "helped\n"


async def test_a_failed_start_names_the_path_that_the_sandbox_hid(koda, home):
    (home / "settings.json").write_text("{}")
    (script := home / "server.py").write_text(f"open({str(home / 'settings.json')!r})")
    agent = await koda(entry(command=PYTHON, args=["-IS", str(script)], grant={"tools": ["a"]}))
    await until(lambda: "did not start" in agent.notices)
    assert f'To grant it: [[grant]] test: paths = ["{home}/settings.json"]' in agent.notices
