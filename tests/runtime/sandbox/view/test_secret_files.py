"""A command that can change things gets a secret file's real content or a failure."""

import tarfile

import pytest

from tests.runtime.sandbox.support import git, make_repository, python, run, write
from tui.runtime.protocol.policy import Policy
from tui.runtime.util.secrets import redact

TOKEN = "tok_0123456789abcdefghijkl"
DOTENV = f"DB=test.db\nAPI_TOKEN={TOKEN}\n"


def answering(answer, asked):
    async def ask(path, others):
        asked.append((path, list(others)))
        return answer

    return ask


def test_with_nobody_to_ask_the_open_fails_even_if_the_program_hides_that(as_user, project):
    write(project, {".env": DOTENV})
    ran = as_user("test -r .env && test -s .env && { . ./.env; } 2>/dev/null; echo ${DB:-default}")
    assert (ran.output, ran.denied) == ("default\n", [("paths", str(project / ".env"))])


@pytest.mark.parametrize("answer", [True, False])
async def test_the_command_waits_for_one_question(sandbox, project, answer):
    write(project, {".env": DOTENV, "a/id_rsa": "KEY", "plain": ""})
    asked = []
    assert (await run(sandbox, "cat plain", ask_secret=answering(answer, asked))).status == 0
    assert asked == []
    command = "cat .env >a.log 2>&1 & cat .env; wait; cat a.log; sleep 0.3; cat .env"
    ran = await run(sandbox, command, ask_secret=answering(answer, asked))
    assert asked == [(project / ".env", [project / "a/id_rsa"])]
    assert ran.output == (DOTENV if answer else "cat: .env: Permission denied\n") * 3
    assert (redact(TOKEN) != TOKEN, redact("test.db")) == (answer, "test.db")


async def test_a_copy_or_an_archive_never_holds_an_emptied_file(sandbox, project):
    write(project, {"app/.env": DOTENV, "app/code": "1"})
    for command in ("cp -r app copy", "tar cf all.tar app"):
        assert (await run(sandbox, command)).status != 0
    assert [path.name for path in (project / "copy").iterdir()] == ["code"]
    with tarfile.open(project / "all.tar") as archive:
        assert archive.getnames() == ["app", "app/code"]


async def test_a_read_call_with_a_write_grant_is_not_lied_to_either(sandbox, home, project):
    write(project, {".env": DOTENV})
    ran = await run(sandbox, "cp .env ~/out/", "throwaway", Policy(write_paths=(home / "out",)))
    assert (ran.status, list((home / "out").iterdir())) == (1, [])


@pytest.mark.parametrize("is_granted", [False, True])
async def test_git_asks_nothing_and_adds_no_secret_file(sandbox, project, is_granted):
    write(project, {"id_rsa": "tracked", "code": "1"})
    make_repository(project)
    write(project, {".env": DOTENV, "code": "22"})
    asked, policy = [], Policy((project / ".env",) * is_granted)
    command = "git status -s && git add -A && git -c user.name=T -c user.email=t@x commit -qm two"
    ran = await run(
        sandbox, command, policy=policy, writes_git=True, ask_secret=answering(True, asked)
    )
    assert (ran.status, ran.output, asked) == (0, " M code\n", [])
    assert git(project, "show", "--name-only", "--format=") == "code\n"


async def test_a_token_that_was_once_committed_is_redacted_from_gits_history(sandbox, project):
    write(project, {".env": f"{DOTENV}SECRET_KEY=development\nURL=pg://me:s3cr3t-p4ssw0rd@db/a\n"})
    make_repository(project)
    git(project, "rm", "-q", "--cached", ".env")
    shown = redact((await run(sandbox, "git show HEAD:.env", "throwaway")).output)
    assert (
        shown
        == "DB=test.db\nAPI_TOKEN={0}\nSECRET_KEY=development\nURL=pg://me:{0}@db/a\n".format(
            "[redacted]"
        )
    )


@pytest.mark.parametrize("workspace_is", ["writable", "throwaway"])
async def test_an_npmrc_loses_only_its_logins(sandbox, project, workspace_is):
    write(project, {".npmrc": "save-exact=true\n"})
    assert (await run(sandbox, "cat .npmrc", workspace_is)).output == "save-exact=true\n"
    write(project, {".npmrc": f"save-exact=true\n//mirror.example/:_authToken={TOKEN}\n"})
    assert (await run(sandbox, "cat .npmrc", workspace_is)).output == "save-exact=true\n"


async def test_only_credentials_are_withheld_and_a_missed_one_is_named(
    sandbox, project, monkeypatch
):
    kept = {"MAX_TOKENS": "4096", "AUTH_MODE": "oidc", "SORT_KEY": "name"}
    for name, value in (kept | {"MAIL_PASSWORD": "hunter2hunter2"}).items():
        monkeypatch.setenv(name, value)
    ran = await run(sandbox, "echo $MAX_TOKENS $AUTH_MODE $SORT_KEY; env | grep hunter2")
    assert (ran.output, ran.denied) == ("4096 oidc name\n", [])
    write(project, {"app.sh": "echo ${MAIL_PASSWORD:-none}"})
    ran = await run(sandbox, "sh app.sh")
    assert (ran.output, ran.denied) == ("none\n", [(None, "$MAIL_PASSWORD")])


@pytest.mark.parametrize("workspace_is", ["writable", "throwaway"])
async def test_a_deny_rule_beats_every_grant(sandbox, as_user, project, workspace_is):
    write(project, {"data/deep/a": "PRIVATE", "one": "PRIVATE", "fixed/b": "old"})
    denied = (project / "data", project / "one")
    policy = Policy(denied, (project / "data/deep",), (), denied, (project / "fixed",))
    reads = python("assert open('one').read() is None")
    changes = "rm -rf data one fixed; mv data moved; echo new > fixed/b; touch fixed/c"
    for command in ("cat data/deep/a", "cat one", "cp -r data copy", reads, changes):
        for ran in (
            await run(sandbox, command, workspace_is, policy, ask_secret=answering(True, [])),
            as_user(command, workspace_is, policy),
        ):
            assert "PRIVATE" not in ran.output
            assert ran.status != 0 or (command, workspace_is) == (changes, "throwaway")
            assert ran.denied or ran.status == 0 or workspace_is == "throwaway"
    assert [path.read_text() for path in (project / "fixed").iterdir()] == ["old"]
    assert (project / "data/deep/a").exists()
