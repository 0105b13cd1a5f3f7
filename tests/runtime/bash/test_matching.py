import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.bash.matching import Script

PUSHES = [
    *("git push", "git  push origin main", "ls && git push", "ls; git push", "ls | git push"),
    *("ls\ngit push", "(git push)", "{ git push; }", "echo $(git push)", "echo `git push`"),
    *("if true; then git push; fi", "f() { git push; }; f", "git push &", "! git push"),
    *("'git' \"push\"", "g\\it pu''sh", "/usr/bin/git push", "A=1 git push", "git \\\n push"),
    *("git -C . push", "git -c a=b --no-pager push", "git >log push", "cat <(git push)"),
    *("env A=1 git push", "timeout 5 git push", "nice -n 5 nohup git push", "sudo -u me git push"),
    *("time git push", "command git push", "exec git push", "uv run git push", "xargs git push"),
    *("bash -c 'git push'", "sh -lc \"sh -c 'git push'\"", "eval git push", "env -S 'git push'"),
    *("find . -exec git push ';'", "watch git push", "trap 'git push' EXIT", "alias p='git push'"),
    *("echo 'git push' | sh", "echo git push | bash", "bash <<E\ngit push\nE", "sh <<< 'git push'"),
    *("git -c alias.p='!git push' p", "git -c alias.p=push p", "git submodule foreach git push"),
    "cat <<E\n$(git push)\nE",
]


@pytest.mark.parametrize("command", PUSHES)
def test_a_command_is_found_however_it_is_written(command):
    assert Script(command).runs("git push *")


@pytest.mark.parametrize(
    "command",
    [
        *("git $x", "$g push", "git $(echo push)", "echo push | xargs git", "git $'pu\\x73h'"),
        *('eval "$c"', "git {push,origin}", "git pu{s,}h", "/usr/bin/gi? push"),
        "nohup " * 40 + "git push",
    ],
)
def test_a_command_that_is_computed_might_be_it(command):
    assert Script(command).may_run("git push *")


@pytest.mark.parametrize(
    "command",
    [
        *("git status", "git pushx", "echo git push", "git commit -m 'git push'", "git stash push"),
        *("git commit -m push", "grep 'git push' README", "git -C $d status", "git add $f"),
        *("$PYTHON -m pytest", '"$venv/bin/pytest"', "cat <<E\ngit push\nE", "git log -- push"),
        *("source $HOME/.env", "bash $script", "ls | xargs git add", "git --no-pager log push"),
    ],
)
def test_other_commands_are_left_alone(command):
    script = Script(command)
    assert not script.runs("git push *")
    assert not script.may_run("git push *")


@pytest.mark.parametrize(
    ("pattern", "command", "expected"),
    [
        ("rm -rf *", "rm x -f -r", True),
        ("rm -rf *", "rm -f x", False),
        ("git push --force *", "git push origin main --force", True),
        ("git push --force *", "git push origin main", False),
        ("npm publish *", "npm --prefix web publish", True),
        ("pip install *", "python3 -m pip install x", True),
        ("./deploy.sh *", "bash deploy.sh prod", True),
        ("make test", "make test", True),
        ("make test", "make test lint", False),
        ("make*", "makepkg", True),
        ("* --no-verify *", "git commit --no-verify -m x", True),
        ("*/secret*", "cat a/secret.txt", True),
        ("curl * | sh", "curl a.example | sh", True),
        ("curl * | sh", "curl a.example | jq .", False),
    ],
)
def test_options_match_in_any_order(pattern, command, expected):
    assert Script(command).runs(pattern) == expected


WRAPS = ["sh -c {}", "eval {}", "ls && env A=1 bash -c {}", "echo $(timeout 1 sh -c {})"]


@given(st.sampled_from(PUSHES), st.lists(st.sampled_from(WRAPS), max_size=6))
def test_no_nesting_hides_it(command, wraps):
    for wrap in wraps:
        command = wrap.format(shlex.quote(command))
    script = Script(command)
    assert script.runs("git push *") or script.may_run("git push *")


@given(st.text("git push'\"\\$`(){}<>|&;\n\0-=*", max_size=30))
def test_any_text_gets_an_answer(text):
    assert not Script(text).runs("make *")
