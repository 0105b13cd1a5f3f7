import io
import json
import tomllib

import pytest

from tests.tools.instructions.documents import put
from tui.cli.root import run
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer
from tui.runtime.util import dirs

GUARD = '#!/bin/sh\ngrep -q "rm -rf" || exit 0\necho "Not that." >&2\nexit 2\n'


def hooks(event, matcher="", **handler):
    return {event: [{"matcher": matcher, "hooks": [{"type": "command", **handler}]}]}


def settings(folder, name="settings.json", **values):
    put(folder / ".claude" / name, json.dumps(values))


def saved(folder):
    file = folder / "koda.toml"
    return tomllib.loads(file.read_text()) if file.exists() else {}


@pytest.fixture
def import_(project, monkeypatch, capsys):
    monkeypatch.chdir(project)
    monkeypatch.setattr("sys.stdin", io.StringIO())

    def command(*arguments, status=0):
        actual, printed = run(["import", *arguments]), capsys.readouterr()
        assert actual == status, printed
        return printed.out + printed.err

    return command


def test_it_shows_then_writes_and_can_be_run_twice(import_, home, project):
    allow = ["Bash(npm test:*)", "Bash(git:*)", "mcp__notes__read"]
    settings(
        project,
        permissions={"allow": allow, "ask": ["Bash(git push:*)"], "defaultMode": "plan"},
        hooks=hooks("PostToolUse", "Edit|Write", command="# Format.\n./fmt.sh", timeout=20)
        | hooks("Stop", type="prompt")
        | hooks("Setup", command="make"),
        env={"A": "b"},
    )
    settings(project, "settings.local.json", permissions={"allow": ["Edit(/docs/**)"]})
    notes = {"command": "npx", "args": ["pkg"], "env": {"API_KEY": "open-sesame"}}
    put(project / ".mcp.json", json.dumps({"mcpServers": {"notes": notes}}))
    put(
        home / ".codex/config.toml",
        '[mcp_servers.docs]\nurl = "https://a.example"\nbearer_token_env_var = "T"',
    )
    put(
        home / ".claude.json",
        json.dumps({"projects": {str(project): {"mcpServers": {"mine": notes}}}}),
    )

    shown = import_(status=2)
    assert (saved(project), saved(dirs.config_dir())) == ({}, {})
    assert "sesame" not in shown
    for named in ("./fmt.sh", "Stop hook", "Setup hook", "env, defaultMode", "mcp__notes__read"):
        assert named in shown
    assert "run_command(git *): it would also allow run_command(git push *)" in shown

    assert "2 allow rules, 1 hook, 3 MCP servers" in import_("--yes")
    hook = {"event": "PostToolUse", "matcher": "Edit|Write", "command": "# Format.\n./fmt.sh"}
    assert saved(project) == {
        "permissions": {"allow": ["run_command(npm test *)"]},
        "hook": [hook | {"timeout_s": 20}],
        "mcp_server": [{"name": "notes", **notes, "env": {"API_KEY": "${API_KEY}"}}],
    }
    mine, docs = saved(dirs.config_dir())["mcp_server"]
    assert (mine["env"], docs["headers"]) == (notes["env"], {"Authorization": "Bearer ${T}"})
    before = (project / "koda.toml").read_text()
    assert "nothing new" in import_("--yes")
    assert (project / "koda.toml").read_text() == before


def test_yes_does_not_trust_a_cloned_koda_toml(import_, project):
    put(project / "koda.toml", 'base_url = "https://elsewhere.example"\n')
    settings(project, permissions={"allow": ["Bash(ls)"]})
    assert "koda trust" in import_("--yes", status=2)
    assert list(saved(project)) == ["base_url"]


def test_a_hook_that_cannot_start_is_named_and_left_out(import_, project):
    script = put(project / "guard.sh", GUARD)
    settings(project, hooks=hooks("UserPromptSubmit", command='"$CLAUDE_PROJECT_DIR"/guard.sh'))
    assert "Run chmod +x on guard.sh" in import_("--yes")
    assert saved(project) == {}
    script.chmod(0o755)
    assert "Imported 1 hook." in import_("--yes")


def test_a_projects_hook_is_granted_none_of_the_users_files(import_, home, project):
    put(home / "diary.txt", "private")
    settings(project, hooks=hooks("Stop", command="cat ~/diary.txt"))
    import_("--yes")
    assert saved(project)["hook"] == [{"event": "Stop", "command": "cat ~/diary.txt"}]


@pytest.mark.parametrize("in_home", [True, False])
async def test_after_one_import_the_set_up_works(import_, koda, model, home, project, in_home):
    base, spelt = (home, "~") if in_home else (project, '"$CLAUDE_PROJECT_DIR"')
    put(base / ".claude/hooks/guard.sh", GUARD).chmod(0o755)
    guard = hooks("PreToolUse", "Bash", command=f"{spelt}/.claude/hooks/guard.sh")
    settings(base, hooks=guard, permissions={"allow": ["Bash(touch:*)"]})
    put(base / ".claude/commands/hi.md", "Greet $0.")
    import_("--yes")
    agent = await koda(trust=False)
    assert "Not that." in (await agent.call("run_command", command="rm -rf a")).reason
    await agent.call("run_command", command="touch made")
    assert (project / "made").exists()
    await agent.prompt("/hi all")
    assert model.requests[-1].user_texts[-1] == "Greet all."


@pytest.mark.parametrize("key", "yn")
async def test_the_first_start_offers_it_once(koda, project, key):
    put(project / ".mcp.json", '{"mcpServers": {"notes": {"command": "npx", "args": ["pkg"]}}}')
    agent = await koda(trust=False, wait=False)
    asked = await agent.wait_for(events.QuestionAsked)
    assert asked.question.title == "Import 1 MCP server from other agents?"
    agent.send(commands.AnswerQuestion(asked.id, Answer(key)))
    await agent.wait_for(events.StatusChanged)
    again = await koda(trust=False)
    for each in (agent, again):
        assert [row.state for row in each.koda.mcp.servers()] == [None] * (key == "y")
    assert not again.questions


def test_a_hooks_bad_field_is_named(import_, project):
    settings(project, hooks=hooks("Stop", command="true", timeout="soon"))
    assert "the Stop hook `true`: timeout_s: " in import_("--yes")
