import shlex
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.bash.prefixes import covered, propose


@pytest.mark.parametrize(
    ("command", "rules"),
    [
        ("git status --short", "git status …"),
        ("npm run test -- --watch=false", "npm run test …"),
        ("npm run -s typecheck", "npm run -s typecheck …"),
        ("pytest -q tests/test_*.py -k 'a or b' 2>&1", "pytest …"),
        (".venv/bin/python -m pytest -x", ".venv/bin/python -m pytest …"),
        ("uv run ruff check .", "uv run ruff check …"),
        ("CI=1 cargo test parser >/dev/null", "CI=1 cargo test …"),
        ("cd web && npm test | tail -5", "cd web, npm test …, tail …"),
        ('git commit -m "Fix (a) #1\n\nWhy."', "git commit …, git add …"),
        ("python script.py a", "python script.py a"),
        ('python -c "print(1)"', "python -c 'print(1)'"),
        ("bash -c 'ls'", "bash -c ls"),
        ("sudo pytest -q", "sudo pytest -q"),
        ("env A=1 ./run", "env A=1 ./run"),
        ("npx cowsay hi", "npx cowsay hi"),
        ("rm -rf build", "rm -rf build"),
        ("git push origin main", "git push origin main"),
        ("git -c core.pager=x log", "git -c core.pager=x log"),
        ("make test", "make test"),
    ],
)
def test_the_proposed_rule_names_one_job(command, rules):
    assert ", ".join(map(str, propose(command))) == rules
    assert covered(command, propose(command))


@pytest.mark.parametrize(
    "command",
    [
        *("python --version", "pytest > log", "make -j$(nproc)", "(cd web && npm test)"),
        *("bash", "cat a | python3", "ls | xargs rm", "ls > f", "ls $HOME", "A=1; ls", "ls 'a"),
        *("for f in *; do ls; done", "cat <<E\na\nE", "eval ls", "ls " + "a" * 10_000),
        "; ".join(f"rm {n}" for n in range(13)),
    ],
    ids=lambda command: command[:20],
)
def test_what_no_rule_could_describe_is_allowed_as_that_very_text(command):
    rules = propose(command)
    assert list(map(str, rules)) == ["exactly this command"]
    assert covered(command, rules)
    assert not any(covered(other, rules) for other in (f"{command} x", f"{command}; ls", "ls"))


def test_a_command_allowed_in_one_folder_is_not_allowed_in_another():
    assert not covered("rm -r *", propose("cd build && rm -r *"))
    assert not covered("cd src && rm a", propose("rm a") + propose("cd src && ls"))


@pytest.mark.parametrize(
    "command",
    [
        *(
            "git status && touch M",
            "git status $(touch M)",
            "git status > f",
            "git status; touch M",
        ),
        *("git status `touch M`", 'git status "$(touch M)"', "git status <(touch M)"),
        *(
            "git status\ntouch M",
            "git status\n\\\ntouch M",
            "git status & touch M",
            "git status | sh",
        ),
        *("git status >&f", "git status 2>f", "git status >/dev/null/../f", "git status\rx"),
        *("git statusx", "git status\\\nx", "git 'status x'", "./git status", "git -c a=b status"),
        *("PATH=. git status", "PATH=.; git status", "git() { touch M; }; git status"),
        *("git status ${x:=a}", "git diff --output=f", "git diff {--output=f,}", "git push"),
        *("git diff >/dev/null --output=f", "sudo git status", "git status #\ntouch M"),
    ],
)
def test_a_rule_covers_nothing_but_its_command(command):
    assert not covered(command, propose("git status; git diff"))


@pytest.mark.parametrize(
    "command",
    ["pytest -q 2>&1", "  'pytest'\t-k \"a; b\"", "pytest 2> /dev/null || git status\npytest"],
)
def test_a_rule_covers_other_arguments_and_spellings(command):
    assert covered(command, propose("pytest && git status"))


def test_an_exact_rule_tells_a_pattern_from_a_name():
    rules = propose("rm '*'")
    assert covered('rm "*"', rules)
    assert not covered("rm *", rules)
    assert not covered("rm '*' b", rules)


@given(st.lists(st.text(st.characters(min_codepoint=32, max_codepoint=126)), max_size=4))
def test_any_quoted_arguments_are_covered(arguments):
    assert covered(shlex.join(["pytest", *(f"a{each}" for each in arguments)]), propose("pytest"))


TOKENS = [
    *("git status", "git status", "&&", "||", "2>&1", ">/dev/null", "a=", "''", '""'),
    *"   \n\t\r\xa0x2-é'\"\\;&|#$()`{}<>!*[]~=",
]
# No program can be found, so bash reports each one that it would have started.
RECORD = 'command_not_found_handle() { printf "%s\\0" "$1 $2" >> "$LOG"; }; trap wait EXIT\n'


@given(
    st.lists(st.lists(st.sampled_from(TOKENS), max_size=6).map("".join), min_size=20, max_size=20)
)
def test_bash_runs_nothing_else_for_any_covered_text(project, tmp_path, endings):
    log, rules = tmp_path / "log", propose("git status")
    for command in (f"git status{ending}" for ending in set(endings)):
        if covered(command, rules):
            log.write_text("")
            subprocess.run(
                [shutil.which("bash"), "-c", RECORD + command],
                cwd=project,
                env={"PATH": str(project), "LOG": str(log)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
            assert set(log.read_text().split("\0")) <= {"git status", ""}, repr(command)
            assert not list(project.iterdir()), repr(command)


MESSAGE = 'Fix it\n\nDon\'t call `f()` with $x; say "why".\n'


@pytest.mark.parametrize(
    "command",
    [
        f"git add -A && git commit -m \"$(cat <<'EOF'\n{MESSAGE}EOF\n)\"",
        f"git commit -F - <<'END'\n{MESSAGE}END\ngit log -1 | head",
        'cd web && git commit -am "$(cat <<EOF\nPlain.\nEOF\n)"',
    ],
)
def test_a_commit_rule_covers_a_message_in_a_here_document(command, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    assert covered(command, propose("git commit -m x"), sandboxed=True)


@pytest.mark.parametrize(
    "command",
    [
        'git commit -m "$(cat <<EOF\n$(touch M)\nEOF\n)"',
        "git commit -m \"$(cat <<'EOF'\nEOF\ntouch M\nEOF\n)\"",
        'git commit -m "$(cat <<\'EOF\'\nEOF)"; touch M; : "\nEOF\n)"',
        "git commit 'm \"$(cat <<EOF\n'; touch M; '\nEOF\n)\"'",
        "git commit -F - <<'EOF'\nx\nEOF\ntouch M",
        "rm \"$(cat <<'EOF'\nx\nEOF\n)\"",
        "git commit -m x; cat .env",
    ],
)
def test_a_here_document_hides_no_other_command(command):
    rules = propose("git commit -m x") + propose("rm koda-commit-message")
    assert not covered(command, rules, sandboxed=True)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("npm install", True),
        ("cd web && npm 'install' left-pad 2>&1 | tail -3", True),
        ("npm installx", False),
        ("npm install x && rm -r src", False),
        ("npm install $(touch M)", False),
        ("npm install > package.json", False),
        ("sudo npm install", False),
        ("NODE_OPTIONS=-rx npm install", False),
        ("ls", False),
    ],
)
def test_an_allow_pattern_has_to_fit_each_part(command, expected):
    assert covered(command, (), ["npm install *"], sandboxed=True) == expected
