import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.model import call, say
from tests.tools.instructions.documents import put, role_from, skill_from
from tui.runtime.config.foreign.markdown import BadDocument
from tui.runtime.protocol import commands, events
from tui.runtime.util.errors import ConfigError

SKILL = """\
---
name: release
description: Cut a release. Use when: the user says "ship" # or so, it's fine
allowed-tools: run_command
---
Bump the version first. Don’t skip it.
"""
ROLE = """\
---
name: fixer
description: Fixes small bugs.
tools: read_file, edit_file, lint
---
You fix bugs, and nothing else.
"""
LINT = '[[tools]]\nname = "lint"\ndescription = "d"\ncommand = "true"\nmutating = false\n'
AS_SAVED = [
    lambda text: text.encode("utf-16"),
    lambda text: text.encode("cp1252"),
    lambda text: "\ufeff" + text,
    lambda text: text.replace("\n", "\r\n"),
    lambda text: text.replace("\n", "\r"),
    lambda text: text.replace("description: ", "description:\xa0"),
    lambda text: text.replace("\n", "  \n"),
    lambda text: "\n" + text.rstrip(),
    lambda text: text.replace("name:", "Name :").replace("description: ", "Description:   "),
    lambda text: text.replace("release\n", "Release\n").replace("read_file", "Read_File"),
    lambda text: text.replace("a release. ", "a release.\n  ").replace(
        "small bugs", "small\n\tbugs"
    ),
    lambda text: text.replace(
        "read_file, edit_file, lint", "\n  - read_file\n  - edit_file\n  - lint"
    ),
    lambda text: text.replace("read_file, edit_file, lint", "[read_file, edit_file, lint]"),
]


@pytest.mark.parametrize("saved", AS_SAVED)
def test_skills_and_roles_as_people_save_them_read_the_same(saved):
    skill, role = skill_from(SKILL).command, role_from(ROLE)
    assert skill.description == 'Cut a release. Use when: the user says "ship" # or so, it\'s fine'
    assert role[0].tools == {"read_file", "edit_file", "lint"}
    assert skill_from(saved(SKILL)).command == skill
    assert role_from(saved(ROLE)) == role


@pytest.mark.parametrize("folder", [".agents", ".koda", ".claude"])
@pytest.mark.parametrize("in_home", [True, False])
async def test_a_skills_body_is_loaded_only_on_use(koda, model, home, project, folder, in_home):
    skill = (home if in_home else project) / folder / "skills/release"
    put(skill / "SKILL.md", SKILL)
    put(skill / "scripts/bump.sh", "")
    agent = await koda()
    await agent.call("skill", name="release")
    assert "- release: Cut a release." in model.requests[0].system
    assert "Bump" not in model.requests[0].system
    assert "Bump the version first." in model.last_tool_result
    assert "scripts/bump.sh" in model.last_tool_result
    assert isinstance(await agent.call("run_command", "n", command="make"), events.CallRefused)


async def test_an_untrusted_project_brings_no_skills_or_roles(koda, project):
    put(project / ".claude/skills/release/SKILL.md", SKILL)
    put(project / ".koda/agents/fixer.md", ROLE)
    agent = await koda(trust=False, wait=False)
    asked = await agent.wait_for(events.QuestionAsked)
    assert ".koda/agents/fixer.md" in asked.question.preview
    agent.send(commands.AnswerQuestion(asked.id, None))
    await agent.wait_for(events.StatusChanged)
    library = agent.toolbox.library
    assert (library.model_skills, list(library.roles)) == ({}, ["explorer", "reviewer"])


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        ("skills/bad/SKILL.md", "Just prose.", "no front matter"),
        ("skills/bad/SKILL.md", "---\nname: bad\n---\n", "no description"),
        ("commands/bad.md", "---\ndescription: d\n---\n", "no prompt"),
        ("skills/bad/SKILL.md", SKILL + "x" * 300_000, "over 256 KiB"),
        ("agents/bad.md", ROLE.replace("tools:", "tool:"), "Did you mean tools?"),
        ("agents/bad.md", ROLE, "don't exist: lint"),
    ],
    ids=range(6),
)
async def test_one_bad_file_is_named_and_hides_no_other(koda, project, path, text, cause):
    put(project / ".koda" / path, text)
    put(project / ".koda/skills/release/skill.md", SKILL)
    agent = await koda()
    assert f".koda/{path}: " in agent.notices
    assert cause in agent.notices
    assert list(agent.toolbox.library.model_skills) == ["release"]


async def test_nested_instructions_arrive_once_as_their_folder_is_reached(koda, model, project):
    put(project / "AGENTS.md", "Root rule.")
    put(project / "api/agents.md", "Api rule.")
    put(project / "api/v1/a.py", "pass")
    put(project / "web/AGENTS.md", "Web rule.")
    agent = await koda()
    for _ in range(2):
        await agent.call("read_file", path="api/v1/a.py")
    assert "Root rule." in model.requests[0].system
    assert "Api rule." not in repr(model.requests[0].body)
    assert repr(model.requests[-1].body).count("Api rule.") == 1
    assert "Web rule." not in repr(model.requests[-1].body)


@pytest.mark.parametrize("target", ["../diary", ".env"])
async def test_instructions_cannot_link_to_private_files(koda, model, project, target):
    put(project / target, "private words")
    (project / "AGENTS.md").symlink_to(target)
    agent = await koda()
    await agent.prompt()
    assert "private words" not in model.requests[0].system
    assert "AGENTS.md: skipped" in agent.notices


async def test_a_role_has_its_tools_at_the_top_and_only_reads_as_a_subagent(koda, model, project):
    put(project / ".koda/agents/fixer.md", ROLE.replace("tools:", "model: its-own\ntools:"))
    agent = await koda(f'model = "scripted"\n{LINT}', model=None)
    model.script(call("delegate", task="Fix.", role="fixer"), say("Report."), say("Done."))
    await agent.prompt()
    await agent.do(commands.SetRole("fixer"))
    await agent.prompt()

    parent, delegated, _, top = model.requests
    assert "Role fixer: Fixes small bugs." in parent.tools["delegate"]["description"]
    assert delegated.tool_names == ["read_file"]
    assert agent.all(events.SubagentStarted)[0].withheld == ("edit_file", "lint")
    assert set(top.tool_names) == {"read_file", "edit_file", "lint"}
    for request in (delegated, top):
        assert "You fix bugs" in request.system
        assert request.body["model"] == "its-own"


async def test_an_unknown_role_lists_the_known_ones(koda):
    with pytest.raises(ConfigError, match="main, explorer, reviewer"):
        await koda(agent="nobody")


async def test_a_skill_that_cannot_be_looked_at_is_named_and_hides_no_other(koda, home):
    put(home / ".agents/skills/release/SKILL.md", SKILL)
    (home / ".agents/skills/shut").mkdir()
    (home / ".agents/skills/shut/SKILL.md").symlink_to("x" * 300)  # fails for root too
    agent = await koda()
    assert list(agent.toolbox.library.model_skills) == ["release"]
    assert "shut/SKILL.md: skipped: it can't be read" in agent.notices


async def test_having_no_instructions_or_skills_is_no_problem(koda):
    assert (await koda()).notices == ""


async def test_instructions_that_link_to_themselves_do_not_stop_koda(koda, project):
    (project / "AGENTS.md").symlink_to("AGENTS.md")
    assert "AGENTS.md: skipped: it can't be read" in (await koda()).notices


async def test_a_role_that_is_a_pipe_is_not_waited_for(koda, home):
    (home / ".koda/agents").mkdir(parents=True)
    os.mkfifo(home / ".koda/agents/pipe.md")
    assert "pipe.md: skipped: it is not a file" in (await koda()).notices


def test_a_cloned_skill_lists_its_own_files_and_not_gits(tmp_path, workspace):
    for name in (*(f".git/objects/{n}" for n in range(60)), "scripts/bump.sh", ".hidden"):
        put(tmp_path / name, "")
    [text] = skill_from(SKILL, path=tmp_path / "SKILL.md").fill("", workspace)
    assert text.endswith(f"in {tmp_path}: scripts/bump.sh")


prose = st.text("ab é:#'\"[]{}|>*&!%@`,-?\\", max_size=20)


@given(start=st.sampled_from("a*&!%@`#-?"), lines=st.lists(prose, min_size=1, max_size=3))
def test_any_prose_is_a_description_as_it_stands(start, lines):
    written = start + "\n  ".join(f"{line}." for line in lines)
    skill = skill_from(f"---\nname: a\ndescription: {written}\n---\n").command
    assert skill.description == " ".join(written.split())


@given(
    st.lists(prose | st.sampled_from(["\n", "\n  ", "tools: ", "name: ", "model: ", "\0", "\x85"]))
)
def test_any_front_matter_makes_a_role_or_is_named_as_bad(parts):
    try:
        role, _ = role_from(f"---\ndescription: d\n{''.join(parts)}\n---\n")
    except BadDocument:
        return
    assert all(isinstance(name, str) for name in (role.name, role.description, *(role.tools or ())))
