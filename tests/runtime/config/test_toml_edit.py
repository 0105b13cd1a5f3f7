"""Edits and messages, whatever the order and the style in which a file is written."""

import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.config.parse import parse
from tui.runtime.config.store import ConfigStore
from tui.runtime.util.errors import ConfigError

PAIRED = """\
# Mine.

# Notes.
[[mcp_server]]
name = "a"
command = "/a"

# Reading only.
[[grant]]
server = "a"

# Mail.
[[mcp_server]]  # since May
name = "b"
command = "/b"

[[grant]]
server = "b"
# The end.
"""


@pytest.fixture
def edit(home, workspace):
    path = home / ".config/koda/koda.toml"
    path.parent.mkdir(parents=True)

    def edit(text, change):
        path.write_bytes(text.encode())
        ConfigStore(workspace).edit("user", change)
        return path.read_bytes().decode()

    return edit


def set_model(document):
    document["model"] = "new"


def widen_shell(document):
    document.setdefault("shell", {}).setdefault("write_paths", []).append("/new")


def widen_grant(document):
    for grant in document.get("grant", [])[:1]:
        grant.setdefault("paths", []).append("/new")


def drop_server(document):
    if servers := document.get("mcp_server"):
        del servers[0]
        if not servers:
            del document["mcp_server"]


def add_server(document):
    if "mcp_server" in document:
        document["mcp_server"].append({"name": "new", "command": "/new", "env": {"A": "b"}})


@pytest.mark.parametrize(
    ("change", "old", "new"),
    [
        (set_model, "# Mine.\n\n", '# Mine.\n\nmodel = "new"\n\n'),
        (widen_grant, 'server = "a"\n', 'server = "a"\npaths = ["/new"]\n'),
        (widen_shell, "# The end.\n", '# The end.\n\n[shell]\nwrite_paths = ["/new"]\n'),
        (drop_server, '[[mcp_server]]\nname = "a"\ncommand = "/a"\n', ""),
    ],
)
def test_an_edit_leaves_each_server_beside_its_grant_and_its_comment(edit, change, old, new):
    assert edit(PAIRED, change) == PAIRED.replace(old, new)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("", 'model = "new"\n'), ("# Mine.", '# Mine.\n\nmodel = "new"\n')],
)
def test_a_first_setting_goes_under_the_opening_comment(edit, text, expected):
    assert edit(text, set_model) == expected


TOP = [
    ["", "model = 'old'  # REMARK", '"model"="old"'],
    ["", 'theme = """\n[[grant]]\n# no comment\\"""""', "theme = '''\n[shell]'''''"],
    ["", "keys.quit = '['", "keys = { quit = '#' }"],
]
SHELLS = [
    "shell.paths = ['/a']",
    "shell = { paths = ['/a'] }",
    "[shell]",
    "[ shell ]  # REMARK\nwrite_paths = [\n  '/a',  # REMARK\n  # REMARK\n]",
    '  ["shell"]\n  write_paths = ["/a"]',
]
TABLES = [
    "[[mcp_server]]\nname = 'NAME'\ncommand = '/a'",
    "[[mcp_server]]\nname = 'NAME'\ncommand = '/a'\n\n[mcp_server.env]\nA = 'b'",
    "[[mcp_server]]\nname = 'NAME'\nenv.A = 'b'\nenv.B = 'c'\ncommand = '/a'",
    "[[grant]] # REMARK\n# REMARK\nserver = 'NAME'",
    "[[grant]]\npaths = [ '/a' ]\nserver = 'NAME'",
    "[prices.NAME]\ninput = 1\noutput = 2.50",
]
GAPS = st.sampled_from(["\n", "\n\n", "\n# REMARK\n", "\n\n# REMARK\n", "\n  # REMARK\n \n\n"])


@st.composite
def files(draw):
    shell = draw(st.sampled_from(["", *SHELLS]))
    parts = [draw(st.sampled_from(choices)) for choices in TOP]
    tables = draw(st.lists(st.sampled_from(TABLES), max_size=6))
    tables = [table.replace("NAME", f"n{number}") for number, table in enumerate(tables)]
    tables.insert(0 if shell.startswith("shell") else draw(st.integers(0, len(tables))), shell)
    text = "".join(part + draw(GAPS) for part in filter(None, ["", *parts, *tables]))
    text = draw(st.sampled_from(["", "# REMARK\n", "\n"])) + text
    text = re.sub("REMARK", lambda found: f"remark {found.start()}.", text)
    return text.rstrip() if draw(st.booleans()) else text


@given(files(), st.sampled_from([set_model, widen_shell, widen_grant, drop_server, add_server]))
def test_any_edit_makes_its_change_and_keeps_every_comment_in_order(edit, text, change):
    def landmarks(text):
        return re.findall(r"remark \d+\.|\bn\d\b", text)

    expected = tomllib.loads(text)
    change(expected)
    result = edit(text, change)
    assert tomllib.loads(result) == expected
    left = repr(expected)
    assert landmarks(result) == [m for m in landmarks(text) if m[0] == "r" or m in left]


@given(files())
def test_an_edit_that_changes_nothing_leaves_every_line(edit, text):
    assert edit(text, lambda _: None).rstrip() == text.rstrip()


@given(files(), st.data())
def test_a_fault_is_reported_on_its_own_line(text, data):
    lines = text.split("\n")
    fields = [n for n, line in enumerate(lines) if re.match("command|server|input", line)]
    for number in [data.draw(st.sampled_from(fields))] if fields else []:
        lines[number] = "x" + lines[number]
        with pytest.raises(ConfigError, match=rf"^/koda.toml:{number + 1}: .*no such field"):
            parse(Path("/koda.toml"), "\n".join(lines).encode())


def test_an_editors_schema_line_stays_first(edit):
    text = edit("#:schema ./koda.schema.json\n[shell]\n", lambda file: file.update(theme="nord"))
    assert text == '#:schema ./koda.schema.json\ntheme = "nord"\n\n[shell]\n'
