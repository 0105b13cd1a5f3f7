import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.config.parse import MAX_CONFIG_BYTES, parse, read
from tui.runtime.config.schema import schema
from tui.runtime.util.errors import ConfigError

ROOT = Path(__file__).parents[3]
FILE = Path("/work-tree/koda.toml")
TOOL = (
    '[[tools]]\nname = "todos"\ndescription = "Find."\ncommand = "rg -- {term}"\nargs = ["term"]\n'
)


def fault(text):
    with pytest.raises(ConfigError) as raised:
        parse(FILE, text.encode() if isinstance(text, str) else text)
    return str(raised.value).splitlines()[0].removeprefix(str(FILE))


def test_the_example_file_loads():
    config = parse(FILE, (ROOT / "koda.toml.example").read_bytes())
    assert [tool.name for tool in config.tools] == ["typecheck", "grep_todos", "migrate"]
    assert config.grant[0].paths == ("~/notes",)


def test_every_example_in_the_docs_loads():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    examples = [
        (p, e) for p in pages for e in re.findall(r"```toml\n(.*?)```", p.read_text(), re.S)
    ]
    assert len(examples) > 5
    for page, example in examples:
        assert parse(page, example.encode()).model_fields_set


def test_the_published_schema_is_the_generated_one():
    assert (ROOT / "docs/koda.schema.json").read_text() == schema() + "\n", "run make schema"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\n\nmodle = 'x'", ":3: modle: no such field. Did you mean model?"),
        (
            TOOL + "\n" + TOOL.replace("todos", "other").replace("command", "comand"),
            ":10: tools[other].comand: no such field. Did you mean command?",
        ),
        (
            "# c\n[[tools]]\nname = 'a'\ncommand = 'ls'",
            ":2: tools[a].description: this field is required. Add it.",
        ),
        ("model='m'\n[[tool]]\nname = 'a'", ":2: tool: no such field. Did you mean tools?"),
        ("[tools]\nname = 'a'", ":1: tools: write it as [[tools]], with double brackets."),
        (TOOL + "mutating = 'perhaps'", ":6: tools[todos].mutating: should be true or false."),
        (TOOL + TOOL, ":6: tools[todos]: todos is declared twice. Rename or remove one."),
        (
            "[shell]\npaths = [\n '/ok',\n 'docs',\n]",
            ":4: shell.paths: 'docs' is not an absolute path. Start it with / or ~/.",
        ),
        (
            "[prices.m]\ninput = 1\nouput = 2",
            ":3: prices.m.ouput: no such field. Did you mean output?",
        ),
        (
            TOOL.replace("Find.", " "),
            ":3: tools[todos].description: '' won't do: use a sentence or two.",
        ),
        (
            "[prices.input]\ninput = 1\nouput = 2",
            ":3: prices.input.ouput: no such field. Did you mean output?",
        ),
        (
            "[shell]\nmode = 'auto'",
            ":2: shell.mode: this is a top-level setting. Move it above the first [table].",
        ),
        ("[prices.m]\ninput = inf\noutput = 2", ":2: prices.m.input: should be a number."),
        ("[shell]\ntimeout_s = true", ":2: shell.timeout_s: should be a number."),
        ("model = " + "[" * 150 + "]" * 150, ':1: model: should be text, in "quotes".'),
        (
            "api_key_env = 'sk-the-key-itself'",
            ":1: api_key_env: should be the name of an environment variable, such as MY_KEY.",
        ),
        (
            "base_url = 'me:password@host:port/v1?key=k'",
            ":1: base_url: 'host:port/v1' is not a URL. Write it as http://host:port/path.",
        ),
        ("api = 'soap'", ":1: api: should be 'chat', 'responses' or 'anthropic'."),
        ("[[mcp_server]]\nname = 'a'", ":1: mcp_server[a]: give it either a command or a url."),
        ("model = 'a'\nModel = 'b'", ":1: file: model is set twice, once as Model. Remove one."),
        ("model = 'é'".encode("utf-16"), ":1: not UTF-8. Save it as UTF-8."),
    ],
)
def test_an_error_names_the_line_and_the_field(text, expected):
    assert fault(text) == expected


def test_bad_toml_names_its_line():
    assert "line 2" in fault("model = 'a'\nbase_url = http")
    assert fault("model =\xa0'a'").endswith("Retype the no-break space there.")
    assert fault("model = “a”").endswith("Retype the left double quotation mark there.")


@pytest.mark.parametrize("name", ["read_file", "Search", "mcp__a__b"])
def test_a_tool_cannot_take_a_built_in_name(name):
    assert "taken by koda's own tools" in fault(TOOL.replace("todos", name))


def test_a_template_that_would_run_its_value_is_rejected_by_name():
    assert fault(TOOL.replace("rg --", "eval")).startswith(":4: tools[todos].command: ")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("name", "Name").replace("[[tools]]", "[[Tools]]"),
        lambda text: text.replace('"todos"', '" todos "').replace("\n", "  \n"),
        lambda text: text.replace("base_url", "base-url").replace("chat", "Chat"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(saved):
    clean = 'base_url = "http://localhost:1/v1"\napi = "chat"\n' + TOOL
    assert parse(FILE, saved(clean).encode()) == parse(FILE, clean.encode())


def test_input_past_the_limits_is_refused(tmp_path):
    path = tmp_path / "koda.toml"
    path.write_text("#" * (MAX_CONFIG_BYTES + 1))
    with pytest.raises(ConfigError, match="over the limit"):
        read(path)
    assert "not valid TOML" in fault("context_window = " + "1" * 5000)
    many = "".join(TOOL.replace("todos", f"t{number}") for number in range(2001))
    assert fault(many) == ":1: tools: there are over 2,000 tools. Remove some."
    assert "nested too deeply" in fault("model = " + "[" * 5000 + "]" * 5000)


EXAMPLE = (ROOT / "koda.toml.example").read_bytes()
SLIPS = [b"", b"\n", b"[", b"]", b'"', b"'", b"#", b".", b"=", b"1", b"{}", b"[1]", b"\r", b"\xff"]
VALUES = [b"1", b"-1", b"nan", b"true", b"''", b"[]", b"[[]]", b"{}", b"[{a=1}]", b"2026-01-01"]


@given(st.data())
def test_any_slip_in_a_file_is_read_or_named(data):
    lines = EXAMPLE.splitlines(keepends=True)
    for _ in range(data.draw(st.integers(1, 3))):
        number = data.draw(st.integers(0, len(lines) - 1))
        line, at = lines[number], data.draw(st.integers(0, 30))
        slipped = st.sampled_from([line[:at] + slip + line[at + 1 :] for slip in SLIPS])
        retyped = st.sampled_from([line.partition(b"=")[0] + b"= " + v + b"\n" for v in VALUES])
        lines[number] = data.draw(slipped | retyped | st.sampled_from([b"", *lines]))
    try:
        parse(FILE, b"".join(lines))
    except ConfigError as error:
        assert re.match(rf"{FILE}(:\d+: |: not valid TOML: )", str(error))
