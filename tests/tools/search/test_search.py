import fnmatch
import os
import shutil
from pathlib import Path

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.calls import context_for, run_tool
from tests.support.files import git, plant
from tests.support.harness import until
from tests.support.processes import children_running
from tui.runtime.protocol.tool import ToolError
from tui.runtime.util.secrets import remember
from tui.tools.search import matching, searching
from tui.tools.search.finding import compile_glob
from tui.tools.search.tools import SEARCH_TOOLS

FIND, SEARCH = SEARCH_TOOLS


@pytest.fixture(params=["ripgrep", "python"])
def grep(request, workspace, monkeypatch):
    if request.param == "python":
        monkeypatch.setenv("PATH", "")
    elif not shutil.which("rg"):
        pytest.skip("ripgrep is not installed")

    async def rows(pattern, **arguments):
        return (await run_tool(SEARCH, workspace, pattern=pattern, **arguments)).text.split("\n")

    return rows


async def test_hidden_files_are_searched_but_not_ignored_ones_or_binaries(grep, project):
    names = [".hidden/a", ".git/config", "b.log", "build/c", "src/d", "-", "x:1:y"]
    plant(project, dict.fromkeys(names, "no\nhit\n"))
    plant(
        project, {".gitignore": "*.log\nbuild/\n", "bin": b"hit\n\0", "u16": "hit".encode("utf-16")}
    )
    os.mkfifo(project / "pipe")
    assert await grep("hit") == [
        "-:2:hit",
        "u16:1:hit",
        "x:1:y:2:hit",
        ".hidden/a:2:hit",
        "src/d:2:hit",
    ]
    assert await grep("hit", path="build") == ["build/c:2:hit"]
    assert await grep("hit", path="b.log") == ["b.log:2:hit"]


async def test_files_match_however_they_were_saved(grep, project):
    plant(
        project, {"a": b"\xef\xbb\xbfhit\r\n", "b": b"caf\xe9\nhit", os.fsdecode(b"c\xff\n"): "hit"}
    )
    assert await grep("^hit$") == ["a:1:hit", "b:2:hit", '"c\\udcff\\n":1:hit']


@pytest.mark.parametrize(
    "pattern",
    [
        "--pre=x",
        "(?i)VALUE",
        r"(?<=x )val",
        r"[[:digit:]]{2}",
        r"(4)\1",
        r"\bé\w",
        r"\<value\>",
        r"x [^\n]*a$",
    ],
)
async def test_patterns_mean_the_same_to_both_engines(grep, project, pattern):
    plant(project, {"f": "other\n--pre=x value 44 éa\n"})
    assert await grep(pattern) == ["f:2:--pre=x value 44 éa"]


@pytest.mark.parametrize("pattern", ["call(", "a\nb", r"a\s*\nb", "a\0"])
async def test_a_bad_pattern_is_an_error_and_not_an_empty_result(grep, project, pattern):
    plant(project, {"f": "call("})
    with pytest.raises(ToolError):
        await grep(pattern)


@pytest.mark.parametrize("glob", ["", "*", ".env", "**/.env*", "link", "out/*"])
async def test_no_secret_and_nothing_outside_is_searched(grep, project, home, glob):
    plant(project, {".env": "KEY=1", "d/.env.local": "KEY=2", "d/id_rsa": "KEY=3"})
    plant(home, {"other/f": "KEY=4"})
    plant(project, {"d/development": "KEY=5"})
    (project / "d/.env").symlink_to("development")
    (project / "link").symlink_to(".env")
    (project / "out").symlink_to(home / "other")
    assert "KEY" not in "".join(await grep("KEY", glob=glob))


async def test_the_result_owns_up_to_skipping_secrets(grep, project):
    plant(project, {".env": "KEY=1", ".env.example": "KEY="})
    assert await grep("KEY") == [".env.example:1:KEY=", "[1 secret file not searched.]"]


async def test_a_glob_narrows_from_the_root_or_from_the_path(grep, project, home):
    plant(home, dict.fromkeys(["project/src/a/x.py", "project/src/a/x.md", "notes/n"], "hit"))
    for glob in ("*.py", "src/a/*.py", "a/*.py", "!*.md"):
        assert await grep("hit", path="src", glob=glob) == ["src/a/x.py:1:hit"]
    assert await grep("hit", path="../notes") == ["~/notes/n:1:hit"]


async def test_results_are_bounded_and_in_order_across_batches(grep, project, monkeypatch):
    monkeypatch.setattr(searching, "_BATCH_CHARS", 10)
    monkeypatch.setattr(searching, "_OPEN_AT_ONCE", 3)
    plant(project, {"a": "hit" + "é" * 10**6, **{f"f{n:02}": "hit\n" * 30 for n in range(20)}})
    first, *rows, advice = await grep("hit")
    assert first == "a:1:hit" + "é" * 297 + "…"
    assert rows == [f"f{n // 30:02}:{n % 30 + 1}:hit" for n in range(199)]
    assert "Narrow" in advice


async def test_matches_in_binaries_do_not_crowd_out_those_in_text(grep, project):
    plant(project, {f"a{n}": b"hit\0" for n in range(250)} | {"z": "hit"})
    assert await grep("hit") == ["z:1:hit"]


async def test_a_file_over_the_limit_is_named_and_the_rest_are_searched(grep, project):
    plant(project, {"image": "hit\n" * 5000, "z": "hit"})
    os.truncate(project / "image", searching.MAX_SEARCHED_BYTES + 1)
    note = "[Not searched, as over 256 MiB: image. Use run_command.]"
    assert await grep("hit") == ["z:1:hit", note]
    assert (await grep("hit", path="image"))[1:] == [note]


async def test_ripgrep_is_given_a_folder_only_if_all_its_files_may_be_read(
    workspace, project, home, monkeypatch
):
    names = ["all/a", "all/deeper/.env", "secret/a", "secret/.env", "ignored/a", "ignored/b.log"]
    plant(project, dict.fromkeys([*names, "tree/a", "tree/.git"], "") | {".ignore": "*.log"})
    plant(home, {"bin/rg": f'#!/bin/sh\necho "$@" > {home}/given\n'})
    (home / "bin/rg").chmod(0o755)
    monkeypatch.setenv("PATH", str(home / "bin"))
    await run_tool(SEARCH, workspace, pattern="hit")
    flags, given = (home / "given").read_text().split(" hit ")
    assert "--max-depth=1" in flags
    assert given.split() == ["./", "./all/", "./ignored/a", "./secret/a", "./tree/a"]


async def test_a_file_swapped_for_a_link_during_a_search_is_not_shown(
    grep, project, home, monkeypatch
):
    plant(home, {"project/d/f": "hit", "project/g": "hit", "other/f": "hit outside"})
    files = matching.Matcher.files

    async def swapping(matcher, batch):
        (project / "d").rename(project / "old")
        (project / "d").symlink_to(home / "other")
        return await files(matcher, batch)

    monkeypatch.setattr(matching.Matcher, "files", swapping)
    assert await grep("hit") == ["g:1:hit"]


def stand_ins():
    return children_running("grep.py")


async def interrupt_a_catastrophic_search(workspace, when):
    plant(workspace.root, {"f": "a" * 80})
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: run_tool(SEARCH, workspace, pattern="(?=a)(a+)+b"))
        while not when():
            await anyio.lowlevel.checkpoint()
        group.cancel_scope.cancel()


async def test_a_catastrophic_pattern_ends_on_interrupt(workspace):
    def is_matching():
        opened = (file.path for child in stand_ins() for file in child.open_files())
        return str(workspace.root / "f") in opened

    await interrupt_a_catastrophic_search(workspace, when=is_matching)
    assert not stand_ins()


async def test_a_search_interrupted_while_it_starts_ends_too(workspace):
    await interrupt_a_catastrophic_search(workspace, when=stand_ins)
    # asyncio kills it, but doesn't wait for it. Its own alarm comes later than this.
    await until(lambda: not stand_ins(), within_s=20)


async def test_a_catastrophic_pattern_ends_at_the_time_limit(workspace, project, monkeypatch):
    monkeypatch.setattr(matching, "SEARCH_SECONDS", 1)
    plant(project, {"f": "a" * 80})
    result = await run_tool(SEARCH, workspace, pattern="(?=a)(a+)+b")
    assert result.is_error and "time limit" in result.text


async def test_nothing_of_the_projects_is_run(workspace, project, home, monkeypatch):
    plant(project, {"bin/rg": f"#!/bin/sh\n: > {home}/ran\n", "f": "hit"})
    (project / "bin/rg").chmod(0o755)
    git(project, "init")
    git(project, "config", "core.fsmonitor", str(project / "bin/rg"))
    plant(home, {"rgrc": f"--pre={project}/bin/rg"})
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(home / "rgrc"))
    monkeypatch.setenv("PATH", f"{project}/bin:bin:{os.environ['PATH']}")
    assert (await run_tool(SEARCH, workspace, pattern="^hit")).text == "f:1:hit"
    assert not (home / "ran").exists()


@pytest.mark.parametrize(
    ("glob", "found"),
    [
        ("*.py", "a.py src/b.py src/x/c.py"),
        ("**/*.py", "a.py src/b.py src/x/c.py"),
        ("./*.py", "a.py"),
        ("ROOT/src/*.py", "src/b.py"),
        ("src/*", "src/b.py src/d.ts"),
        ("[ab].py", "a.py src/b.py"),
        ("no/*.py", "no/e.py"),
        ("src/", "src/b.py src/d.ts src/x/c.py"),
        ("src/**/*.py", "src/b.py src/x/c.py"),
        (" {a,d}.{py,ts} ", "a.py src/d.ts"),
    ],
)
async def test_find_files_takes_the_globs_that_people_write(workspace, project, glob, found):
    plant(project, dict.fromkeys(["a.py", "src/b.py", "src/x/c.py", "src/d.ts", "no/e.py"], ""))
    plant(project, {".gitignore": "no"})
    result = await run_tool(FIND, workspace, glob=glob.replace("ROOT", str(project)))
    assert result.text.split() == found.split()


@pytest.mark.parametrize("glob", ["out/*", "src/../../other/*"])
async def test_a_globs_folder_cannot_lead_outside(workspace, project, home, glob):
    plant(home, {"other/f": "", "project/src/a": ""})
    (project / "out").symlink_to(home / "other")
    assert (await run_tool(FIND, workspace, glob=glob)).outcome == "0 files"


async def test_installed_packages_are_searched_when_they_are_named(grep, project):
    plant(project, {"node_modules/.pnpm/a/node_modules/a/x": "hit"})
    assert (await grep("hit"))[0].startswith("[No matches")
    assert await grep("hit", path="node_modules") == ["node_modules/.pnpm/a/node_modules/a/x:1:hit"]


async def test_brackets_in_a_glob_may_be_part_of_a_name(workspace, project):
    plant(project, {"app/[id]/page.tsx": ""})
    assert (await run_tool(FIND, workspace, glob="app/[id]/*")).text == "app/[id]/page.tsx"


async def test_a_stray_byte_does_not_hide_its_line(grep, project):
    plant(project, {"f": b"caf\xe9 \\n bar"})
    assert await grep(r"caf.* \\n bar") == ["f:1:café \\n bar"]


async def test_a_guessed_path_is_answered_with_the_search_that_finds_it(grep, project):
    plant(project, {"lib/a.py": "hit"})
    with pytest.raises(ToolError, match=r'Nothing is at src/a\.py\. Search again with path "\."'):
        await grep("hit", path="src/a.py")
    assert await grep("hit", path=".") == ["lib/a.py:1:hit"]


async def test_no_matches_says_how_many_files_the_glob_left(grep, project):
    plant(project, {"a.ts": "hit"})
    assert (await grep("hit", glob="*.ts,*.tsx"))[0].startswith("[No matches in 0 files.")


@pytest.mark.parametrize("glob", ["../*", "/etc/*", "[a", "{a,b}" * 30])
async def test_a_glob_that_leaves_or_explodes_is_refused(workspace, glob):
    with pytest.raises(ToolError, match="glob"):
        await run_tool(FIND, workspace, glob=glob)


async def test_a_glob_of_many_stars_does_not_take_for_ever(workspace, project):
    plant(project, {"a" * 200: "", "a/" * 60 + "a": ""})
    for glob in ("*a" * 9 + "*b", "**/a/" * 30 + "b"):
        assert (await run_tool(FIND, workspace, glob=glob)).outcome == "0 files"


def is_match(parts, names):
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        deeper = is_match(parts, names[1:]) or len(parts) == 1
        return deeper or is_match(parts[1:], names)
    return fnmatch.fnmatchcase(names[0], parts[0]) and is_match(parts[1:], names[1:])


NAME = st.text("ab", min_size=1, max_size=4)
PIECES = st.lists(st.sampled_from(["a", "b", "?", "*a", "*b", "[ab]", "[!a]"]), max_size=3)
PART = st.just("**") | st.builds("{}{}".format, PIECES.map("".join), st.sampled_from("*ab"))


@given(
    st.lists(PART, min_size=1, max_size=4), st.lists(NAME, min_size=1, max_size=5), st.booleans()
)
def test_a_glob_chooses_what_fnmatch_would_for_each_part(parts, names, negated):
    glob = compile_glob("!" * negated + "/".join(parts), Path("/project"))
    expected = is_match(parts if len(parts) > 1 else ["**", *parts], names)
    assert bool(glob("/".join(names))) == (expected != negated)


@given(st.text("ab/*?[]!^-\\{},:. \n", max_size=12))
def test_any_text_is_a_glob_or_is_refused_in_words(text):
    text = text.strip().lstrip("! \n")
    try:
        glob = compile_glob(text, Path("/project"))
    except ToolError as error:
        assert "glob" in str(error)
    else:
        assert bool(glob("a/b")) != bool(compile_glob("!" + text, Path("/project"))("a/b"))


async def test_find_files_counts_what_it_leaves_out(workspace, project):
    plant(project, {str(n): "" for n in range(2010)})
    result = await run_tool(FIND, workspace, glob="*")
    assert result.text.endswith("[10 more. Narrow the glob.]") and result.outcome == "2,010 files"


async def test_context_case_and_files_only(grep, project):
    plant(project, {"a": "1\nHit\n3\n4\n5\nhit\n", "b": "hit\n2\n"})
    assert await grep("hit", context=1, ignore_case=True) == [
        *("a-1-1", "a:2:Hit", "a-3-3", "--", "a-5-5", "a:6:hit", "--", "b:1:hit", "b-2-2")
    ]
    assert await grep("hit", files_only=True, ignore_case=True, context=2) == ["a", "b"]


@pytest.mark.parametrize(
    ("encoding", "word"), [("utf-16", "Größe"), ("latin-1", "Größe"), ("shift_jis", "こんにちは")]
)
async def test_letters_are_found_in_any_encoding(grep, project, encoding, word):
    plant(project, {"f": f"x\r\n# {word}\r\n".encode(encoding), "other": b"caf\xe9"})
    assert await grep(word) == [f"f:2:# {word}"]


async def test_a_search_cannot_spell_out_a_secret(grep, project):
    key = f"-----BEGIN PRIVATE KEY-----\n{'QUJD' * 16}\n-----END PRIVATE KEY-----\n"
    npmrc = "save-exact=true\n//r.example/:_authToken=opensesame\n"
    plant(project, {"notes": f"hit\n{key}", ".npmrc": npmrc, "a": remember("hunter2-long")})
    for guess in ("QUJD", "=opens", "hunter2"):
        assert (await grep(guess))[:-1] == []
    assert (await grep("hit"))[1:] == ["[1 secret file not searched.]"]
    assert await grep("exact|Token") == [
        *(".npmrc:1:save-exact=true", ".npmrc:2://r.example/:_authToken=[redacted]")
    ]


async def test_find_files_looks_under_a_path_and_names_ignored_files(workspace, project):
    plant(project, {"a/x.py": "", "b/x.py": "", "b/TODOS.txt": "", ".gitignore": "TODOS.txt"})
    plant(project, {"re\u0301sume\u0301.md": ""})
    for glob in ("*.py", "./x.py", "b/*.py"):
        assert (await run_tool(FIND, workspace, glob=glob, path="b")).text == "b/x.py"
    assert (
        "ignored files match: b/TODOS.txt"
        in (await run_tool(FIND, workspace, glob="TODOS.txt")).text
    )
    assert (await run_tool(FIND, workspace, glob="r\xe9sum\xe9.*")).outcome == "1 file"


async def test_what_a_rule_forbids_reading_is_neither_searched_nor_named(workspace, project):
    plant(project, {"data/open": "hit", "data/closed": "hit"})
    context = context_for(workspace, unreadable=lambda path: path == f"{project}/data/closed")
    for tool, arguments in ((SEARCH, {"pattern": "hit"}), (FIND, {"glob": "*"})):
        text = (await (await tool.prepare(arguments, context)).run()).text
        assert "open" in text and "closed" not in text
