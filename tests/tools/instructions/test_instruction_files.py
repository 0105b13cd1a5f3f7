import subprocess

import pytest

from tests.tools.instructions.documents import put
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer


def names(agent):
    return [name for name, _ in agent.koda.instruction_files()]


async def test_every_agents_file_is_read_from_the_top_of_the_repository_down(koda, home, project):
    subprocess.run(["git", "init", "-q", project], check=True)
    above = ["~/.codex/AGENTS.md", "~/.claude/CLAUDE.md", "~/.gemini/GEMINI.md"]
    above += ["~/.claude/rules/a.md", "~/project/CLAUDE.md"]
    own = ["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md", "GEMINI.md"]
    own += [".cursorrules", ".claude/rules/deep/b.md"]
    for name in (*above, *own):
        put(project / "app" / name.replace("~", str(home)), f"Rule of {name}.")
    assert names(await koda(folder=project / "app")) == above + own


async def test_an_override_takes_the_place_of_agents_md(koda, project):
    put(project / "AGENTS.md", "Usual.")
    put(project / "AGENTS.override.md", "Mine.")
    assert names(await koda()) == ["AGENTS.override.md"]
    put(project / "AGENTS.override.md", "\n")
    assert names(await koda()) == ["AGENTS.md"]


@pytest.mark.parametrize(
    "twin",
    [None, "@AGENTS.md", "# CLAUDE.md\r\n\r\nUse tabs. \r\n", "# Agents\n\nUse tabs.\n\nAnd more."],
)
async def test_no_text_is_loaded_twice(koda, model, project, twin):
    put(project / "AGENTS.md", "# Agents\n\nUse tabs.\n")
    put(project / "CLAUDE.md", twin) if twin else (project / "CLAUDE.md").symlink_to("AGENTS.md")
    await (await koda()).prompt()
    assert model.requests[0].system.count("Use tabs.") == 1
    assert ("And more." in model.requests[0].system) == ("more" in (twin or ""))


async def test_imports_go_four_deep_and_not_from_code_or_comments(koda, model, project):
    text = "See @docs/1.md, not `@no.md`, a@no.md or @nobody.\n```\n@no.md\n```\n<!--\n@no.md\n-->"
    put(project / "CLAUDE.md", text)
    put(project / "no.md", "Never.")
    for number in range(1, 6):
        put(project / f"docs/{number}.md", f"Part {number}: @{number + 1}.md @../CLAUDE.md")
    agent = await koda()
    assert names(agent) == ["CLAUDE.md", *(f"docs/{number}.md" for number in range(1, 5))]
    assert "docs/5.md: skipped" in agent.notices


@pytest.mark.parametrize("target", [".env", "link.md", "~/.ssh/config", ".git/config", "data/a.md"])
async def test_an_import_never_reaches_a_secret_or_a_denied_file(koda, home, project, target):
    for path in (project / ".env", home / ".ssh/config", project / ".git/config"):
        put(path, "private")
    put(project / "data/a.md", "private")
    put(project / ".claude/settings.json", '{"permissions": {"deny": ["Read(./data/**)"]}}')
    (project / "link.md").symlink_to(".env")
    put(project / "CLAUDE.md", f"Read @{target}")
    agent = await koda()
    assert names(agent) == ["CLAUDE.md"]
    assert "skipped" in agent.notices


@pytest.mark.parametrize("key", "yd")
async def test_an_import_from_outside_asks_once(koda, home, project, key):
    put(home / "style.md", "My style.")
    put(project / "CLAUDE.md", "Follow @~/style.md")
    headless = await koda(attended=False)
    assert names(headless) == ["CLAUDE.md"]
    assert "outside the project: ~/style.md" in headless.notices
    agent = await koda(wait=False)
    asked = await agent.wait_for(events.QuestionAsked)
    agent.send(commands.AnswerQuestion(asked.id, Answer(key)))
    await agent.wait_for(events.StatusChanged)
    for each in (agent, await koda()):
        assert ("~/style.md" in names(each)) == (key == "y")


@pytest.mark.parametrize(
    ("path", "front"),
    [
        (".claude/rules/a.md", 'paths:\n  - "src/**/*.{py,pyi}"'),
        (".claude/rules/a.md", "paths: src"),
        (".cursor/rules/a.mdc", "description:\nglobs: *.ts, **/*.py\nalwaysApply: false"),
        (".cursor/rules/a.mdc", "globs: [**/*.ts, **/*.py]"),
    ],
)
async def test_a_rule_with_globs_arrives_once_with_a_matching_file(
    koda, model, project, path, front
):
    put(project / path, f"---\n{front}\n---\nType everything.")
    put(project / "src/a.py", "pass")
    put(project / "b.txt", "text")
    agent = await koda()
    await agent.call("read_file", path="b.txt")
    assert "Type everything." not in repr(model.requests[-1].body)
    for _ in range(2):
        await agent.call("read_file", path="src/a.py")
    assert repr(model.requests[-1].body).count("Type everything.") == 1


async def test_cursors_other_rules_are_loaded_offered_or_left(koda, project):
    for name, front in {"a": "alwaysApply: true", "b": "description: SQL", "c": "globs:"}.items():
        put(project / f".cursor/rules/{name}.mdc", f"---\n{front}\n---\nRule {name}.")
    texts = [text for _, text in (await koda()).koda.instruction_files()]
    assert texts == ["Rule a.", "Read it if it fits: SQL"]
