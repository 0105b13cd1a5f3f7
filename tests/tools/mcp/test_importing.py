import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.protocol.policy import Policy
from tui.runtime.util.errors import ConfigError
from tui.tools.mcp.importing import read_servers
from tui.tools.mcp.setup.plan import make_plan

NOTES = {
    "command": "npx",
    "args": ["-y", "pkg", "//not a comment,]"],
    "env": {"LEVEL": "${LEVEL:-1}"},
}
CLEAN = json.dumps({"mcpServers": {"notes": NOTES}}, indent=2)


def read(document, folder=Path("/nowhere"), keep_secrets=True):
    text = document if isinstance(document, str | bytes) else json.dumps(document)
    data = text.encode() if isinstance(text, str) else text
    return read_servers(data, folder, Path("/work"), keep_secrets=keep_secrets)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "// mine\n" + CLEAN.replace('"npx",', '"npx", /* "quoted */').replace("\n  }", ",\n  }"),
        CLEAN[1:-1] + ",",
        f"```json\n{CLEAN}\n```\n".replace(" ", "\xa0"),
        {"notes": NOTES},
        {"servers": {"notes": NOTES | {"type": "stdio"}}, "inputs": []},
        {"mcp": {"servers": {"notes": NOTES}}},
        {
            "projects": {
                "/work": {"mcpServers": {"notes": NOTES}},
                "/other": {"mcpServers": {"x": {}}},
            }
        },
        {
            "MCPServers ": {
                " notes ": {"Command": " npx ", "ARGS": NOTES["args"], "Env": NOTES["env"]}
            }
        },
        {"mcp": {"notes": {"command": ["npx", *NOTES["args"]], "environment": NOTES["env"]}}},
        {"notes": {"command": "npx -y pkg '//not a comment,]'", "args": None, "env": NOTES["env"]}},
        {"notes": NOTES | {"command": "cmd", "args": ["/c", "npx.cmd", *NOTES["args"]]}},
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    (server,) = read(saved).servers
    assert server.model_dump(mode="json", exclude_defaults=True) == {"name": "notes", **NOTES}


def test_commands_and_scripts_become_absolute(home):
    (home / "server.sh").touch()
    (server,) = read(
        {"a b": {"command": "sh", "args": ["server.sh", "server.sh", 80]}}, home
    ).servers
    assert (server.name, server.command) == ("a-b", shutil.which("sh"))
    assert server.args == (f"{home}/server.sh", "server.sh", "80")


def test_an_editors_placeholders_become_kodas():
    env = {"A": "${env:A}", "B": "${input:api-key}", "C": "${workspaceFolder}/c", "D": True}
    (server,) = read({"s": NOTES | {"env": env}}).servers
    assert server.env == {"A": "${A}", "B": "${API_KEY}", "C": "/work/c", "D": "true"}


def test_an_endpoint_signs_in_unless_it_has_a_key():
    url = {"type": "http", "url": "https://mcp.example/mcp"}
    found = read({"a": url, "b": url | {"headers": {"Authorization": "Bearer ${T}"}}})
    assert [server.oauth for server in found.servers] == [True, False]


def test_one_bad_entry_is_named_and_hides_no_other():
    bad = {"a": {"command": "no-such-program"}, "b": {}, "c": {"url": "ftp://x"}, "d": 5}
    found = read({"mcpServers": {**bad, "off": NOTES | {"disabled": True}, "notes": NOTES}})
    assert [server.name for server in found.servers] == ["notes"]
    assert [note.partition(":")[0] for note in found.notes] == [*bad, "off"]


def test_literal_secrets_are_kept_out_of_a_shared_file():
    local = {
        "command": "npx",
        "args": ["p", "--token", "sesame-1", "db://me:sesame-2@h/x"],
        "env": {"API_KEY": "sesame-3"},
    }
    remote = {
        "url": "https://h.example/?apiKey=sesame-4",
        "headers": {"Authorization": "Bearer sesame-5"},
    }
    found = read({"a": local, "b": remote}, keep_secrets=False)
    assert "sesame" not in str(found)
    assert found.servers[0].env == {"API_KEY": "${API_KEY}"}
    assert found.servers[1].headers == {"Authorization": "Bearer ${B_AUTHORIZATION}"}
    assert len(found.notes) == 5


def test_two_servers_keys_of_one_name_get_a_variable_each():
    both = {name: NOTES | {"env": {"API_KEY": f"sesame-{name}"}} for name in "ab"}
    found = read(both, keep_secrets=False)
    assert [server.env["API_KEY"] for server in found.servers] == ["${API_KEY}", "${API_KEY_2}"]


@pytest.mark.parametrize("word", ["~nobody-at-all", "/" + "x" * 300, "é" * 200], ids=range(3))
def test_a_word_that_can_be_no_path_is_just_an_argument(word):
    (server,) = read({"s": {"command": "/bin/sh", "args": ["-c", word], "cwd": word}}).servers
    assert make_plan(server).argv(Policy()) == ["/bin/sh", "-c", word]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "not JSON"),
        ("\n/*\n*/{\n,,", "line 4"),
        ("[]", "Expected"),
        ("[" * 10**5, "not JSON"),
        (b'{"\xe9"', "UTF-8"),
    ],
    ids=range(5),
)
def test_what_is_not_such_a_file_says_why(text, said):
    with pytest.raises(ConfigError, match=said):
        read(text)


def test_arguments_alone_are_no_command(project):
    data = b'{"mcpServers": {"a": {"command": "", "args": ["npx", "pkg"]}}}'
    found = read_servers(data, project, project, keep_secrets=True)
    assert found.notes == ["a: not imported: it has neither a command nor a url."]


KEYS = st.sampled_from(["command", "args", "env", "url", "headers", "cwd", "servers"])
PROGRAMS = ["npx", "uvx", "sh", "/bin/sh", "~x", "~/", "./x", "\0", "é" * 200, "/" + "x" * 300]
OTHERS = ["-c", "--from", "https://a.example", "http://[", "${env:A}", "${input:1}"]
WORDS = st.sampled_from(PROGRAMS + OTHERS) | st.text()
VALUES = st.recursive(
    WORDS | st.sampled_from([None, 1]),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)
COMMANDS = st.fixed_dictionaries(
    {"command": st.sampled_from(PROGRAMS)},
    optional={"args": st.lists(WORDS, max_size=4), "cwd": WORDS},
)


@given(st.dictionaries(KEYS, VALUES) | COMMANDS)
def test_any_entry_is_imported_or_named_and_then_planned_or_refused(entry):
    found = read({"mcpServers": {"s": entry}}, Path(__file__).parent, keep_secrets=False)
    assert len(found.servers) + found.skipped == 1
    for server in found.servers:
        with suppress(ConfigError):
            assert make_plan(server).show(Policy())


TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0{"))
TEXTS |= st.text('/*,]}"\\\n\xa0` ')
GAPS = st.sampled_from(["", "\n", ' // "a, \n', '/* ] " // */'])


@given(st.lists(TEXTS, min_size=1), GAPS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_comments_and_commas_go_and_no_text_changes(args, gap, encoding):
    listed = "".join(f"{gap}{json.dumps(arg, ensure_ascii=False)}{gap}," for arg in args)
    text = f'{{"s":{gap}{{"command": "npx", "args": [{listed}{gap}],{gap}}}}}'
    assert read(text.encode(encoding)).servers[0].args == tuple(args)


@given(st.lists(st.text("XY+%2B", min_size=8, max_size=10), min_size=4, max_size=4))
def test_each_secret_that_is_left_out_gets_a_variable_of_its_own(values):
    def entry(a, b, c, d):
        args = ["p", f"db://me:{a}@one/", f"db://me:{b}@two/", f"https://h.example/?key={c}"]
        return {"command": "npx", "args": args, "env": {"API_KEY": d}}

    (server,) = read({"s": entry(*values)}, keep_secrets=False).servers
    variables = re.findall(r"\$\{(\w+)\}", server.model_dump_json())
    written = entry(*(f"${{{variable}}}" for variable in variables))
    assert (list(server.args), server.env) == (written["args"], written["env"])
    assert len(set(zip(variables, values, strict=True))) == len(set(variables))


@pytest.mark.parametrize(
    ("extra", "said", "timeout_s"),
    [
        ({"cwd": "/srv"}, "cwd was dropped", 120),
        ({"envFile": ".env"}, "envFile was dropped", 120),
        ({"autoApprove": ["a"]}, "autoApprove was dropped", 120),
        ({"whatever": 1}, "whatever was dropped", 120),
        ({"timeout": 30_000}, "timeout was read as 30 s", 30),
        ({"timeout": "60"}, "timeout was read as 60 s", 60),
        ({"tool_timeout_sec": 1800}, "tool_timeout_sec was read as 1800 s", 1800),
        ({"timeout": "long"}, "timeout was dropped", 120),
    ],
)
def test_a_setting_is_kept_or_named_as_dropped(extra, said, timeout_s):
    found = read({"notes": NOTES | extra})
    assert said in found.notes[0]
    assert found.servers[0].timeout_s == timeout_s
