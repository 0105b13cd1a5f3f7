import pytest

from tui.runtime.bash.intent import only_reads, writes_git


@pytest.mark.parametrize(
    "command",
    [
        *("git commit -m x", "pytest && /usr/bin/git add -A", "git -C sub -c a=b stash"),
        *("env A=1 git branch new", "ls | xargs git rm", "bash -c 'git tag v1'", "git $verb"),
        *('echo "$(git stash create)"', "git config core.hooksPath x", "git branch -a -D old"),
    ],
)
def test_a_command_that_calls_git_to_change_something_writes_git(command):
    assert writes_git(command)


@pytest.mark.parametrize(
    "command",
    [
        *("echo git commit", "cat .git/HEAD", "git-lfs env", "ls # git add", "git --version"),
        *("git status && git --no-pager log", "git -C commit diff", "git branch -vv"),
        *("git stash list", "git config --get user.name"),
    ],
)
def test_naming_git_or_reading_with_it_does_not(command):
    assert not writes_git(command)


READERS = """ls -la; git status --short
cd src && rg -n 'a|b' . 2>/dev/null | sort -u | uniq -c | head -5
find . -name '*.py' | xargs wc -l 2>&1
sed -n '10,20p' a.py
for f in *.md; do cat "$f"; done
git diff $(git merge-base HEAD main) < /dev/null"""
OTHERS = """ls > list
cat a >> /tmp/b
echo $(rm a)
ls && make
./ls
cat api/.env
PATH=. ls
find . -delete
find . | xargs rm
sed -i 1p a
sed -n 1p a -i
sed -n -e 1p -e 'w b' a
sed -n 'w b' a
sort -uo a a
uniq a b
git branch new
git ls-remote
git diff --output=a
ls 'open
[ -f a ] > b"""


@pytest.mark.parametrize("command", [*READERS.split("\n"), *OTHERS.split("\n"), "cat <<E >a\nx\nE"])
def test_a_command_of_known_readers_only_reads(command):
    assert only_reads(command) == (command in READERS.split("\n"))


def test_programs_that_commit_or_install_hooks_write_git():
    writers = [
        "npm version patch",
        "uvx pre-commit install",
        "npx husky",
        "python -m pre_commit install",
    ]
    assert all(map(writes_git, writers))
    assert not any(map(writes_git, ["npm version", "pre-commit run -a", "npm install husky"]))
