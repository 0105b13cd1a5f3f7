"""Whole guided turns. The scripted model gives the replies that a small model would."""

import json
import shutil

import pytest

from tests.support.model import say
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer

GUIDED = "guided = true\n"
FEES = "MINIMUM = 50\n\n\ndef total(amount):\n    return max(MINIMUM, amount)\n"
REPORT = 'from fees import total\n\nprint("The total is", total(3))\n'
EDIT = say("Label: edit")
TICKET = """
[[tools]]
name = "ticket"
description = "Look up a ticket."
command = "echo {number} is open"
args = ["number"]
mutating = false
"""


@pytest.fixture(autouse=True)
def files(project):
    (project / "fees.py").write_text(FEES)
    (project / "report.py").write_text(REPORT)


def code(text):
    return say(f"I will change it.\n\n```python\n{text}\n```")


def wrong_line(old, new):
    return say(f"The bug is here.\n\nWrong line: `{old}`\nCorrected line: `{new}`")


def tools_called(agent):
    return [event.tool for event in agent.all(events.CallOpened)]


def answer(agent):
    return agent.all(events.ReplyFinished)[-1].message.text


def sent(model):
    return "\n".join(text for request in model.requests for text in request.user_texts)


@pytest.mark.parametrize(("parameters", "is_guided"), [(3e9, True), (8.03e9, True), (9e9, False)])
async def test_the_size_that_the_server_reports_decides(koda, model, parameters, is_guided):
    model.pages["/v1/models"]["data"][0]["meta"] = {"n_params": int(parameters)}
    model.pages["/props"] = {"default_generation_settings": {"n_ctx": 8192}}
    model.script(say("Label: question"))
    await (await koda()).prompt("Hello")
    assert ("grammar" in model.requests[0].body) == is_guided != bool(model.requests[0].tools)


async def test_a_small_model_behind_ollama_is_guided_without_a_grammar(koda, model, project):
    model.pages["/api/version"] = {"version": "0.24.0"}
    model.pages["/api/show"] = {"model_info": {"general.parameter_count": 3 * 10**9}}
    agent = await koda(yes=True)
    model.script(say("Hard to say."), say('"edit"'), code("MINIMUM = 75"))
    await agent.prompt("The minimum in fees.py is 75.")
    first, second, _ = (request.body for request in model.requests)
    assert ("grammar" in first, first["options"]["temperature"]) == (False, 0)
    assert "edit" in second["format"]["enum"]
    assert "75" in (project / "fees.py").read_text()


async def test_a_guided_turn_goes_on_after_a_resume(koda, model, project):
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT, code("MINIMUM = 75"))
    await agent.prompt("The minimum in fees.py is 75.")
    await agent.stop()
    agent = await koda(GUIDED, yes=True, resume="last")
    model.script(EDIT, code("MINIMUM = 80"))
    await agent.prompt("No, 80 in fees.py")
    assert "Your reply: I edited fees.py." in model.requests[-1].user_texts[0]
    assert "80" in (project / "fees.py").read_text()


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
async def test_an_edit_passes_the_broker_and_can_be_undone(koda, model, project, line_end):
    (project / "fees.py").write_bytes(saved := FEES.replace("\n", line_end).encode())
    agent = await koda(GUIDED)
    model.script(EDIT, code("MINIMUM = 75"))
    assert (await agent.prompt("The minimum in fees.py is 75.", answers="y")).outcome == "done"
    assert (project / "fees.py").read_bytes() == saved.replace(b"50", b"75")
    assert tools_called(agent) == ["read_file", "edit_file"]
    assert "+MINIMUM = 75" in agent.questions[0].preview
    assert agent.all(events.TurnSummarized)[0].files == ("fees.py",)
    await agent.do(commands.Undo())
    assert (project / "fees.py").read_bytes() == saved


async def test_a_refusal_ends_the_work_and_an_instruction_redirects_it(koda, model, project):
    agent = await koda(GUIDED)
    model.script(EDIT, code("MINIMUM = 75"), EDIT, code("MINIMUM = 80"))
    await agent.prompt("Raise the minimum in fees.py.", answers=[Answer("i", "Use 80"), "n"])
    assert "Correction: Use 80" in model.requests[-1].user_texts[0]
    assert answer(agent) == "I stopped at edit_file. The user said no."
    assert (project / "fees.py").read_text() == FEES


async def test_useless_code_goes_back_and_no_change_is_ever_claimed(koda, model):
    agent = await koda(GUIDED)
    model.script(EDIT, code("MINIMUM = (7"), code(FEES), say("All done!"))
    await agent.prompt("Raise the minimum in fees.py.")
    assert "syntax error" in model.requests[2].user_texts[0]
    assert answer(agent).startswith("I could not work out the change in fees.py.")


@pytest.mark.parametrize(
    "replies",
    [
        [say("Label: rename"), say('{"old": "total", "new": "charge"}')],
        [EDIT, code(FEES.replace("total", "charge"))],
    ],
)
async def test_a_rename_reaches_every_user_and_no_prose(koda, model, project, replies):
    (project / "other.py").write_text("total = 0\n")
    agent = await koda(GUIDED, yes=True)
    model.script(*replies)
    await agent.prompt("In fees.py, total should be charge.")
    assert (project / "report.py").read_text() == (
        'from fees import charge\n\nprint("The total is", charge(3))\n'
    )
    assert set(agent.all(events.TurnSummarized)[0].files) == {"fees.py", "report.py"}


async def test_a_reply_that_repeats_itself_is_cut_and_asked_for_again(koda, model, project):
    agent = await koda(GUIDED, yes=True)
    endless = code("MINIMUM = 1\n" + "assert total(100) == total(100)\n" * 5000)
    model.script(EDIT, endless, code("MINIMUM = 75"))
    await agent.prompt("The minimum in fees.py is 75.")
    assert (project / "fees.py").read_text() == FEES.replace("50", "75")


async def test_a_complaint_is_a_request_to_mend(koda, model, project):
    agent = await koda(GUIDED, yes=True)
    model.script(say("Label: question"), code("MINIMUM = 75"))
    await agent.prompt("fees.py doesn't charge 75 at least.")
    assert "75" in (project / "fees.py").read_text()


async def test_each_of_two_places_gets_its_share_of_the_work(koda, model, project):
    agent = await koda(GUIDED, yes=True)
    plan = say("fees.py: raise it\nreport.py: print 4")
    model.script(EDIT, plan, code("MINIMUM = 75"), code(REPORT.replace("3", "4")))
    await agent.prompt("Change fees.py and report.py.")
    assert "only this part: print 4" in model.requests[-1].user_texts[0]
    assert agent.all(events.TurnSummarized)[0].files == ("fees.py", "report.py")


async def test_a_new_file_gets_the_path_that_the_request_names(koda, model, project):
    agent = await koda(GUIDED, yes=True)
    model.script(say("Label: create"), code("# lib/tax.py\nRATE = 2"))
    await agent.prompt("Write lib/tax.py, like fees.py.")
    assert (project / "lib/tax.py").read_text() == "RATE = 2\n"


@pytest.mark.parametrize(("last", "left"), [("70", FEES.replace("50", "70")), ("61", FEES)])
async def test_a_fix_is_kept_only_if_the_named_command_passes(koda, model, project, last, left):
    (project / "check.sh").write_text("grep -q 70 fees.py || { echo wanted-70; exit 1; }")
    agent = await koda(GUIDED, yes=True)
    model.script(say("Label: fix"), wrong_line("MINIMUM = 50", "MINIMUM = 60"))
    model.respond = lambda _: wrong_line("MINIMUM = 50", f"MINIMUM = {last}")
    await agent.prompt("`sh ./check.sh` fails because of fees.py")
    assert "wanted-70" in model.requests[1].user_texts[0]
    assert (project / "fees.py").read_text() == left
    assert ("as it was" if left == FEES else "passes now") in answer(agent)


async def test_a_try_that_is_left_behind_is_named(koda, model, project):
    (project / "check.sh").write_text("grep -q 70 fees.py")
    agent = await koda(GUIDED)
    tries = (wrong_line("MINIMUM = 50", f"MINIMUM = {n}") for n in (60, 61))
    model.script(say("Label: fix"), *tries)
    await agent.prompt("`sh ./check.sh` fails because of fees.py", answers="yn")
    assert "fees.py holds a try that did not pass" in agent.notices


async def test_a_named_file_that_cannot_be_edited_is_not_swapped_for_another(koda, model, project):
    (project / "big.py").write_text("MINIMUM = 1\n" * 100_000)
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT)
    await agent.prompt("Set MINIMUM to 2 in big.py")
    assert (answer(agent)[:19], tools_called(agent)) == ("I can't edit big.py", [])


async def test_a_command_that_is_only_quoted_is_not_run(koda, model):
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT, code("MINIMUM = 75"))
    await agent.prompt("Say in fees.py never to run `sh deploy.sh`, or `npm run lint --fix`")
    assert "run_command" not in tools_called(agent)


async def test_a_failed_check_goes_back_with_its_output(koda, model, project):
    check = TICKET.replace("echo {number} is open", "grep 70 fees.py || (echo not-70; false)")
    agent = await koda(GUIDED + check.replace('args = ["number"]', "check = true"), yes=True)
    model.script(EDIT, code("MINIMUM = 60"), code("MINIMUM = 70"))
    assert (await agent.prompt("Raise the minimum in fees.py.")).outcome == "done"
    assert "not-70" in model.requests[2].user_texts[0]
    assert agent.all(events.TurnSummarized)[0].passed


async def test_a_custom_tool_is_called_and_its_result_answered_from(koda, model):
    agent = await koda(GUIDED + TICKET)
    model.script(*map(say, ["Label: tool ticket", '{"number": "7"}', "Label: question", "Open."]))
    await agent.prompt("How is ticket 7?")
    assert "7 is open" in model.requests[-1].user_texts[0]
    assert (tools_called(agent), answer(agent)) == (["ticket"], "Open.")


async def test_the_web_is_a_choice_only_if_the_request_speaks_of_it(koda, model):
    agent = await koda(GUIDED)
    model.respond = lambda _: say("Label: question")
    await agent.prompt("Why does searching fees.py find nothing?")
    assert "web_" not in sent(model)
    await agent.prompt("Look online for the usual fee.")
    assert "tool web_search" in sent(model)


async def test_plan_mode_lists_no_change_and_no_custom_tool(koda, model):
    agent = await koda(GUIDED + TICKET, plan=True)
    model.script(say("Label: tool ticket"), say('"question"'), say("1. Edit it."))
    assert (await agent.prompt("Raise the minimum.")).plan_ready
    assert "edit" not in model.requests[0].user_texts[0]
    assert "ticket" not in model.requests[0].user_texts[0]
    assert set(tools_called(agent)) == {"read_file"}


async def test_the_model_sees_no_secret_denied_or_guarded_file(koda, model, project):
    for name in (".env", "denied.py", "guarded.py"):
        (project / name).write_text(f"MINIMUM = 'inside-{name}'\n")
    (project / "link.py").symlink_to(".env")
    rules = """
[permissions]
deny = ["read_file(denied.py)"]
[[hook]]
event = "PreToolUse"
command = "! grep -q guarded || exit 2"
"""
    agent = await koda(GUIDED + rules)
    model.script(say("Label: question"), say("50."))
    await agent.prompt("What is MINIMUM in fees.py, .env, link.py, denied.py and guarded.py?")
    assert "MINIMUM = 50" in sent(model)
    assert "inside-" not in sent(model)


async def test_a_follow_up_knows_the_turn_before(koda, model, project):
    agent = await koda(GUIDED, yes=True)
    model.script(say("Label: question"), say("It is 50."))
    await agent.prompt("What is the minimum in fees.py?")
    model.script(EDIT)
    model.respond = lambda r: say("fees.py") if "NAME" in r.user_texts[0] else code("MINIMUM = 9")
    await agent.prompt("Make it 9")
    assert "Your reply: It is 50." in model.requests[-1].user_texts[0]
    assert "MINIMUM = 9" in (project / "fees.py").read_text()


async def test_the_answer_to_a_change_can_fit_a_schema(koda, model):
    schema = {"type": "object", "required": ["ok"]}
    agent = await koda(GUIDED, yes=True, output_schema=schema)
    model.script(EDIT, code("MINIMUM = 75"), say("Yes."), say(json.dumps({"ok": True})))
    await agent.prompt("The minimum in fees.py is 75.")
    assert agent.all(events.AnswerValidated)[0].value == {"ok": True}
    assert tools_called(agent).count("edit_file") == 1


async def test_a_file_that_is_spoken_of_as_new_is_created(koda, model, project):
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT, code("fees.json"))
    await agent.prompt("We need a .gitignore for fees.json")
    assert (project / ".gitignore").read_text() == "fees.json\n"


@pytest.mark.parametrize("words", ["a console.log that shows it", "a pathlib.Path for it"])
async def test_a_dotted_name_is_no_new_file(koda, model, words):
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT, code("MINIMUM = 75"))
    await agent.prompt(f"In fees.py, add {words}")
    assert answer(agent) == "I edited fees.py."


async def test_an_ignored_file_is_not_taken_for_a_new_one(koda, model, project):
    (project / ".gitignore").write_text("own.py\n")
    (project / "own.py").write_text("MINE = 1\n")
    agent = await koda(GUIDED, yes=True)
    model.script(say("Label: create"), code("NEW = 2"))
    await agent.prompt("Create own.py")
    assert (project / "own.py").read_text() == "MINE = 1\n"
    assert "MINE" not in str(agent.events)


async def test_a_command_that_is_missing_gets_no_tries(koda, model):
    agent = await koda(GUIDED, yes=True)
    model.script(say("Label: fix"))
    await agent.prompt("`./no-such-tests all` fails")
    assert (answer(agent)[:15], len(model.requests)) == ("I could not run", 1)


async def test_the_code_that_is_called_is_shown_and_tried_second(koda, model, project):
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT, *[code(REPORT)] * 3, code("MINIMUM = 3"))
    await agent.prompt("report.py prints 50, not 3")
    assert "MINIMUM = 50" in model.requests[1].user_texts[0]
    assert answer(agent) == "I edited fees.py."


async def test_a_new_flag_goes_where_the_arguments_are_parsed(koda, model, project):
    source = 'parser = object()\nparser.add_argument("--all")\n'
    (project / "main.py").write_text(source)
    (project / "version.py").write_text("version = 1\n")
    (project / "test.py").write_text('# the version flag\nmain(["--version"])\n')
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT)
    new = code(source + 'parser.add_argument("--version")')
    model.respond = lambda r: say("main.py") if "NAME" in r.user_texts[0] else new
    await agent.prompt("Add a --version flag")
    assert answer(agent) == "I edited main.py."


async def test_in_a_large_project_the_words_lead_to_the_constant(koda, model, project):
    for number in range(60):
        (project / f"part{number}.py").write_text("def retry():\n    return 'the upload'\n")
    filler = "".join(f"\n\ndef helper{n}():\n    return {n}\n" for n in range(80))
    source = f"MAX_TRIES = 3\n{filler}\n\ndef upload():\n    return range(MAX_TRIES)\n"
    (project / "net.py").write_text(source)
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT, code("MAX_TRIES = 5"))
    model.respond = lambda _: code("MAX_TRIES = 5")
    await agent.prompt("An upload should get 5 tries.")
    assert (project / "net.py").read_text() == source.replace("= 3", "= 5")
    assert len(sent(model)) < 3000


async def test_a_module_that_is_added_with_a_function_is_created(koda, model, project):
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT, code("def tax():\n    return 2"))
    await agent.prompt("Could you add lib/tax.py with a tax() function?")
    assert answer(agent) == "I edited lib/tax.py."


async def test_the_reasons_for_a_place_are_not_taken_for_the_choice(koda, model, project):
    agent = await koda(GUIDED, yes=True)
    choice = say("The call in report.py only shows it.\n\nEdit: fees.py")
    model.script(EDIT, choice, code("fees.py\nMINIMUM = 75"))
    await agent.prompt("Nobody should pay under 75.")
    assert (project / "fees.py").read_text() == FEES.replace("50", "75")


async def test_code_that_is_copied_from_another_file_goes_back(koda, model, project):
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT, code(FEES + REPORT), code(REPORT.replace("3", "4")))
    await agent.prompt("report.py should price 4")
    assert "which fees.py has" in model.requests[-1].user_texts[0]
    assert (project / "report.py").read_text() == REPORT.replace("3", "4")


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ("print(1)", "I edited log.py, main.py."),
        ("show_all(2)", "I edited log.py. `show_all` is still in main.py."),
    ],
)
async def test_a_removed_function_takes_its_uses_along(koda, model, project, reply, said):
    (project / "log.py").write_text("LEVEL = 1\n\n\ndef show_all(x):\n    print(x)\n")
    (project / "main.py").write_text("from log import show_all\n\nshow_all(2)\nprint(1)\n")
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT, code("LEVEL = 1"))
    model.respond = lambda _: code(reply)
    await agent.prompt("Remove show_all.")
    assert answer(agent) == said


@pytest.mark.skipif(not shutil.which("cc"), reason="It needs a C compiler.")
@pytest.mark.parametrize(
    ("first", "last", "left"),
    [("1", "2", "2"), ("1", "other()", "1"), ("broken()", "2", "two()")],
)
async def test_code_that_stops_compiling_goes_back(koda, model, project, first, last, left):
    source = "int main(void) {{\n    return {};\n}}\n".format
    (project / "main.c").write_text(source(first))
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT, code(source("two()")))
    model.respond = lambda _: code(source(last))
    await agent.prompt("main.c should return 2")
    assert (project / "main.c").read_text() == source(left)
    assert ("implicit declaration" in sent(model)) == (first == "1")


@pytest.mark.skipif(not shutil.which("cc"), reason="There is no C compiler.")
async def test_code_that_never_compiles_is_not_tried_in_another_file(koda, model, project):
    source = "int one(void);\nint main(void) {{\n    return {};\n}}\n".format
    files = {"main.c": source("one()"), "one.c": "int one(void) {\n    return 1;\n}\n"}
    for name, text in files.items():
        (project / name).write_text(text)
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT, *[code(source("two()"))] * 3)
    model.respond = lambda _: code(source("2"))
    await agent.prompt("main.c should return 2")
    assert {name: (project / name).read_text() for name in files} == files
    assert answer(agent).startswith("I could not work out the change in main.c.")


async def test_a_request_that_gives_no_new_name_is_not_a_rename(koda, model, project):
    (project / "stack.yaml").write_text("web:\n  port: 80\nredis:\n  port: 6379\n")
    agent = await koda(GUIDED, yes=True)
    model.script(say("Label: rename"), say('{"old": "redis", "new": "stack"}'))
    model.respond = lambda _: code("web:\n  port: 80")
    await agent.prompt("Take redis out of stack.yaml")
    assert (project / "stack.yaml").read_text() == "web:\n  port: 80\n"


async def test_data_that_is_named_along_with_code_is_not_edited(koda, model, project):
    (project / "paid.csv").write_text("amount\n3\n")
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT, code("MINIMUM = 0"))
    await agent.prompt("fees.py charges too much for paid.csv")
    assert answer(agent) == "I edited fees.py."


async def test_a_new_file_may_be_followed_by_its_place(koda, model, project):
    agent = await koda(GUIDED, yes=True)
    model.script(EDIT, code("fees.py export-ignore"))
    await agent.prompt("Add a .gitattributes at the root, so that fees.py is not exported.")
    assert (project / ".gitattributes").read_text() == "fees.py export-ignore\n"
