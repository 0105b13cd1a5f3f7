import json

import pytest

from tests.support.views import (
    HOSTILE,
    MARKUP,
    SPELT,
    closed,
    opened,
    rewind,
    survives_a_tiny_terminal,
)


def document(path, body, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    front = "".join(f"{name}: {json.dumps(value)}\n" for name, value in fields.items())
    path.write_text(f"---\n{front}---\n{body}\n")


@pytest.fixture
def skill(home):
    def write(name, body="Do it well.", **fields):
        document(home / ".agents/skills" / name / "SKILL.md", body, **fields)

    return write


@pytest.fixture
def skills(skill):
    skill("changelog", "Read the log since the last tag.", description="Draft release notes.")
    skill("migrate", description="Write a database migration that can be rolled back.")
    skill("broken", license="MIT")


async def test_skills_are_listed_with_their_problems(skills, console, snapshot):
    ui = await opened(await console(), "/skills", "/migrate")
    await ui.see("it has no description")
    await ui.matches(snapshot)
    await ui.press("up", "enter")
    await ui.see("Mend it, then /reload.")
    await ui.press("down", "enter")
    await closed(ui)
    await ui.until(lambda: ui.draft == "/changelog ")


async def test_a_skill_completes_runs_and_rewinds_as_it_was_typed(skills, small, model):
    ui = await small()
    await ui.type("/chan")
    await ui.see("Draft release notes.")
    await ui.press("tab")
    await ui.turn("for 2.0")
    [sent] = model.requests[0].user_texts
    assert "since the last tag" in sent and sent.endswith("for 2.0")
    await ui.see("/changelog for 2.0")
    await opened(ui, "/rewind", "goes back")
    await rewind(ui, "c")
    await ui.until(lambda: ui.draft == "/changelog for 2.0")


async def test_a_skill_never_shadows_a_command(skill, small, model):
    skill("skills", description="An impostor.")
    ui = await opened(await small(), "/skills", "An impostor.")
    await ui.press("enter")
    await ui.until(lambda: ui.draft == "/skill:skills ")
    await ui.turn("now")
    assert "Do it well." in model.requests[0].user_texts[0]


async def test_a_skills_text_is_literal(skill, console):
    skill("odd", HOSTILE, description=MARKUP)
    ui = await opened(await console(), "/skills", f"text  {SPELT}")
    await ui.see(f"use   {MARKUP}")
    await survives_a_tiny_terminal(ui, "/odd")


async def test_with_no_skills_it_says_where_they_go(small, snapshot):
    await (await opened(await small(), "/skills", ".agents/skills")).matches(snapshot)


async def test_each_role_shows_its_tools_and_model_and_can_be_taken(home, small, snapshot):
    fields = {"description": "writes the docs", "tools": "read_file write_file", "model": "other"}
    document(home / ".koda/agents/writer.md", "Write for a newcomer.", **fields)
    ui = await opened(await small(), "/agent", "● in use")
    await ui.press("up")
    await ui.see("read_file, write_file")
    await ui.matches(snapshot)
    await ui.press("enter")
    await ui.until(lambda: ui.chat.status.role == "writer")
    await ui.submit("/agent main")
    await ui.until(lambda: ui.chat.status.role == "main")
    await opened(ui, "/agent nobody", "There is no agent named nobody")


async def test_a_roles_text_is_literal(home, console):
    document(home / ".koda/agents/odd.md", HOSTILE, description=MARKUP)
    ui = await opened(await console(), "/agent", MARKUP)
    await ui.press("up")
    await ui.see(SPELT)
    await survives_a_tiny_terminal(ui, "odd")


async def test_init_asks_for_instructions_under_its_own_name(small, model):
    ui = await small()
    await ui.turn("/init")
    [sent] = model.requests[0].user_texts
    assert "write AGENTS.md" in sent and "check = true" in sent
    await ui.see("/init")
    assert "Look over this project" not in ui.text


async def test_another_agents_files_say_what_is_not_applied(home, small, snapshot):
    fields = {"description": "checks the code", "model": "haiku", "isolation": "worktree"}
    document(home / ".claude/agents/audit.md", "Look closely.", **fields)
    document(home / ".claude/commands/fix.md", "Fix $0.", **{"allowed-tools": "Bash"})
    ui = await opened(await small(), "/skills", "koda does not apply allowed-tools")
    await ui.press("escape")
    await opened(ui, "/agent", "● in use")
    await ui.press("up")
    await ui.see("only tools that read")
    await ui.matches(snapshot)
