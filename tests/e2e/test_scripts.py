"""`koda -p` under a script: structured answers, bounds, and its standard input."""

import json
import subprocess

import pytest

from tests.support.model import call, calls, say
from tests.support.program import KODA, run_koda, scripted

SCHEMA = {
    "type": "object",
    "properties": {"count": {"type": "integer"}},
    "required": ["count"],
    "additionalProperties": False,
}


@pytest.fixture
def ask(project, model):
    (project / "schema.json").write_text(json.dumps(SCHEMA))
    return lambda *arguments: run_koda(project, *scripted(model), "-p", "Count.", *arguments)


def test_an_answer_that_does_not_fit_is_asked_for_again(ask, model):
    fenced = 'Here:\n```json\n{"count": 3}\n```'
    model.script(call("list_dir", path="."), say("Three."), say('{"count": "3"}'), say(fenced))
    done = ask("--output-schema", "schema.json")
    assert (done.returncode, done.stdout) == (0, '{"count": 3}\n')
    assert "It is not JSON." in model.requests[2].user_texts[-1]
    assert "At $.count: '3' is not of type 'integer'" in model.requests[3].user_texts[-1]


def test_no_fitting_answer_exits_1_with_nothing_on_stdout(ask, model):
    model.script(say("{}"), say('{"count": NaN}'), say("{}"))
    done = ask("--output-schema", "schema.json")
    assert (done.returncode, done.stdout) == (1, "")
    assert "No answer fit the schema in 3 tries" in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_fitting_value_is_an_event(ask, model, project, encoding):
    (project / "schema.json").write_text(json.dumps(SCHEMA), encoding)
    model.script(say('{"count": 3}'))
    lines = map(json.loads, ask("--output-schema", "schema.json", "--json").stdout.splitlines())
    assert {"type": "AnswerValidated", "value": {"count": 3}} in lines


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "line 1 column 2"), ("[]", "not a JSON object"), ('{"type": "int"}', "At $.type")],
)
def test_a_bad_schema_is_refused_before_any_request(ask, model, project, text, cause):
    (project / "schema.json").write_text(text)
    done = ask("--output-schema", "schema.json")
    assert (done.returncode, model.requests) == (2, [])
    assert cause in done.stderr


def test_a_schema_is_never_fetched(ask, model, project):
    (project / "schema.json").write_text(json.dumps({"$ref": f"{model.url}/other.json"}))
    done = ask("--output-schema", "schema.json")
    assert (done.returncode, model.requests, model.visits) == (2, [], [])
    assert "leads to nothing in the file" in done.stderr


def test_json_names_the_session_first(ask):
    first = json.loads(ask("--json", "--plan").stdout.splitlines()[0])
    again = json.loads(ask("--json", "--resume", first["id"]).stdout.splitlines()[0])
    assert first == again == {"type": "SessionOpened", "id": first["id"], "past": []}


def test_max_steps_stops_the_turn(ask, model):
    model.script(*(call("find_files", glob=f"*.{n}") for n in range(5)))
    done = ask("--max-steps", "2")
    assert (done.returncode, len(model.requests)) == (1, 2)
    assert "Stopped at --max-steps 2" in done.stderr


def test_max_cost_counts_subagents(ask, model):
    steps = [call("delegate", task="Look."), *(call("find_files", glob=f"*.{n}") for n in range(5))]
    model.script(*(calls(step, cost=0.4) for step in steps))
    done = ask("--max-cost", "1")
    assert (done.returncode, len(model.requests)) == (1, 3)
    assert "Stopped at --max-cost 1, after $1.2000" in done.stderr


def test_max_cost_stops_a_model_whose_cost_is_unknown(ask, model):
    model.script(call("list_dir", path="."))
    done = ask("--max-cost", "1")
    assert (done.returncode, len(model.requests)) == (1, 1)
    assert "[prices]" in done.stderr


def test_a_pipe_left_open_does_not_hang_a_prompt(project, model):
    command = [KODA, *scripted(model), "-p", "Hi"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=project, text=True, **pipes) as koda:
        assert koda.wait(60) == 0
        assert "the prompt goes alone" in koda.stderr.read()


def test_a_slow_program_in_the_pipeline_is_waited_for(project, model):
    writer = "until grep -q Waiting said; do sleep 0.1; done; echo late"
    line = f'touch said; ({writer}) | "$0" "$@" -p Hi 2>said'
    subprocess.run(["sh", "-c", line, KODA, *scripted(model)], cwd=project, timeout=60, check=True)
    assert model.requests[0].user_texts[0] == "Hi\n\nlate\n"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["doctr"], "Did you mean doctor?"),
        (["fix it", "--plan"], "needs a terminal"),
        (["-p", "fix", "it"], "'it' is left over"),
    ],
)
def test_a_word_that_is_no_subcommand(project, arguments, said):
    done = run_koda(project, *arguments)
    assert done.returncode == 2
    assert said in done.stderr


def test_an_answer_that_a_hook_sent_back_is_not_printed(ask, model, project):
    again = '[[hook]]\nevent = "Stop"\ncommand = "exit 2"\nsandbox = false\n'
    (project / "koda.toml").write_text(again)
    model.script(say('{"count": 3}'))
    done = ask("--output-schema", "schema.json", "--trust")
    assert (done.returncode, done.stdout, len(model.requests)) == (1, "", 4)
