import json

import pytest

from tests.support.shell import sandboxed
from tui.runtime.protocol import events
from tui.runtime.protocol.results import GrantLine
from tui.runtime.util.errors import ConfigError


def declared(command, args=(), more="mutating = false", name="mine"):
    return (
        f'[[tools]]\nname = "{name}"\ndescription = "Mine."\n'
        f"command = {json.dumps(command)}\nargs = {json.dumps(list(args))}\n{more}\n"
    )


async def test_the_model_is_offered_the_arguments_in_their_declared_order(koda, model):
    agent = await koda(config=declared("echo {a} {z} {m}", "zam"))
    assert (await agent.call("mine", m="3", a="2", z="1")).result.text == "2 1 3\n[exit 0]"
    offered = model.requests[0].tools["mine"]
    assert offered["description"] == "Mine."
    assert (
        list(offered["parameters"]["properties"])
        == offered["parameters"]["required"]
        == list("zam")
    )


@pytest.mark.parametrize("more", ["", "mutating = true"])
async def test_a_tool_asks_unless_it_is_marked_and_its_value_stays_literal(koda, project, more):
    agent = await koda(config=declared("printf '[%s]' 'TODO.*{term}' > out", ["term"], more))
    await agent.call("mine", "y", term="x'; touch M; echo '")
    assert agent.questions[0].preview == (
        "printf '[%s]' 'TODO.*{term}' > out\n\n{term} = \"x'; touch M; echo '\""
    )
    assert (project / "out").read_text() == "[TODO.*x'; touch M; echo ']"
    assert not (project / "M").exists()


async def test_numbers_and_booleans_get_their_json_spelling(koda):
    agent = await koda(config=declared("echo {a} {b} {c}", "abc"))
    assert (await agent.call("mine", a=3, b=True, c=1.5)).result.text == "3 true 1.5\n[exit 0]"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({}, "path is missing. mine takes: path"),
        ({"path": None}, "path is missing"),
        ({"path": "M", "more": "x"}, "more is unknown"),
        ({"path": ["M"]}, "path must be one string"),
        ({"path": "M\0"}, "NUL"),
        ({"path": "--reference=M"}, "as an option"),
    ],
)
async def test_bad_values_are_an_error_and_nothing_runs(koda, model, arguments, said):
    agent = await koda(config=declared("touch {path}", ["path"]))
    assert (await agent.call("mine", **arguments)).result.is_error
    assert said in model.last_tool_result
    assert not agent.all(events.CallStarted)


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (declared("sh -c 'echo {x}'", "x"), r"mine.*\{x\} would be run as code by sh"),
        (declared("ls", "x"), "'x', which the command never uses"),
        (declared("ls {x}"), r"\{x\} is not in args"),
        (declared("ls", name="read_file"), "read_file is taken"),
        (declared("ls") * 2, "mine"),
    ],
)
async def test_a_faulty_tool_is_rejected_at_load(koda, config, said):
    with pytest.raises(ConfigError, match=f"(?s){said}"):
        await koda(config=config)


async def test_an_unmutating_tool_changes_only_its_own_write_paths(koda, home, project):
    (home / "out").mkdir()
    more = 'mutating = false\nwrite_paths = ["~/out"]'
    agent = await sandboxed(koda, config=declared("touch made ~/out/made", more=more))
    await agent.call("mine")
    assert (home / "out/made").exists()
    assert not (project / "made").exists()


async def test_a_tool_does_not_inherit_the_grant_of_run_command(koda, home):
    secret = home / "notes.txt"
    secret.write_text("outside\n")
    config = f'[shell]\npaths = ["{secret}"]\n' + declared(
        "echo '{note}'; cat {path}", ["note", "path"]
    )
    agent = await sandboxed(koda, config=config)

    result = (await agent.call("mine", note="it's $(id)", path=str(secret))).result

    assert "outside" not in result.text
    assert result.grants == (GrantLine("tools", "paths", f"~/{secret.relative_to(home)}", "mine"),)
    again = await agent.call(result.rerun.name, "y", **json.loads(result.rerun.arguments))
    assert again.result.text == "it's $(id)\noutside\n[exit 0]"


async def test_a_secret_file_given_as_a_value_can_be_unmasked_for_that_tool(koda, project):
    (project / ".env").write_text("A=hidden\n")
    agent = await sandboxed(koda, config=declared("cat {path}", ["path"], ""))
    assert (await agent.call("mine", "yy", path=".env")).result.text == "A=hidden\n[exit 0]"
    assert agent.store.config.tools[0].paths == (str(project / ".env"),)
    assert agent.store.config.shell.paths == ()


async def test_sandbox_false_runs_outside_it_and_says_so(koda, home):
    agent = await koda(config=declared("touch ~/made", more="sandbox = false"))
    await agent.call("mine", "y")
    assert "No sandbox" in agent.questions[0].note
    assert (home / "made").exists()
    details = dict(agent.runtime.session.offer().find("mine").details)
    assert (details["command"], details["sandbox"][:4]) == ("touch ~/made", "none")


async def test_with_no_sandbox_an_unmutating_tool_still_runs_unasked(koda):
    agent = await koda(config=declared("echo ran"), no_sandbox=True)
    assert (await agent.call("mine")).result.text == "ran\n[exit 0]"


async def test_a_tool_has_its_own_timeout(koda):
    agent = await koda(config=declared("sleep 600", more="mutating = false\ntimeout_s = 0.2"))
    assert "timed out after 0.2 s" in (await agent.call("mine")).result.text


async def test_plan_mode_refuses_even_an_unmutating_tool(koda):
    agent = await koda(config=declared("ls"), plan=True)
    assert "plan mode" in (await agent.call("mine")).reason
