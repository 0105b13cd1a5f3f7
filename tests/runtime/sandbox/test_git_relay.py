"""Signing and pushing, with keys that no command can read."""

import os
import subprocess
import tempfile

import pytest

from tests.runtime.sandbox.support import git, make_repository, need, run, write
from tui.runtime.util.secrets import redact

COMMIT = "git commit -q --allow-empty -m Signed"


@pytest.fixture(autouse=True)
def repository(home, project):
    write(home, {".gitconfig": "[user]\nname = T\nemail = t@example.com\n"})
    make_repository(project)


async def with_answer(sandbox, command, answer=True, writes_git=True):
    asked = []

    async def use(effect):
        asked.append((effect.action, effect.target))
        return answer

    return await run(sandbox, command, writes_git=writes_git, use_git_key=use), asked


@pytest.fixture
def ssh_key(home, project):
    need("ssh-keygen")
    (home / ".ssh").mkdir()
    key = home / ".ssh/id_ed25519"
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key], check=True)
    write(home, {"signers": f"t@example.com {key.with_suffix('.pub').read_text()}"})
    chosen = {"gpg.format": "ssh", "user.signingkey": key, "commit.gpgsign": "true"}
    for name, value in (chosen | {"gpg.ssh.allowedSignersFile": home / "signers"}).items():
        git(project, "config", "--global", name, value)
    return key


async def test_commits_and_tags_are_signed_after_one_answer(sandbox, project, ssh_key):
    command = f"{COMMIT}; {COMMIT}; git tag -sm One v1; cat {ssh_key}"
    ran, asked = await with_answer(sandbox, command)
    assert asked == [("sign", str(ssh_key))] and "PRIVATE" not in ran.output
    assert git(project, "log", "-2", "--format=%G?") == "G\nG\n"
    git(project, "verify-tag", "v1")


async def test_a_refused_signature_fails_the_commit(sandbox, project, ssh_key):
    ran, _ = await with_answer(sandbox, COMMIT, answer=False)
    assert ran.status and "did not approve" in ran.output
    assert git(project, "log", "--format=%s") == "first\n"


async def test_gpg_signs_too(open_sandbox, project, monkeypatch):
    need("gpg")
    with tempfile.TemporaryDirectory() as short:
        monkeypatch.setenv("GNUPGHOME", short)
        generate = [
            "--batch",
            "--passphrase",
            "",
            "--quick-gen-key",
            "T <t@example.com>",
            "ed25519",
        ]
        subprocess.run(["gpg", *generate], check=True, capture_output=True)
        try:
            ran, asked = await with_answer(await open_sandbox(), f"{COMMIT} -S")
            assert asked == [("sign", "T <t@example.com>")], ran.output
            assert git(project, "log", "-1", "--format=%G?") == "G\n"
        finally:
            subprocess.run(["gpgconf", "--kill", "gpg-agent"], check=True)


@pytest.fixture
def forge(home, project):
    """A bare repository behind an ssh program that runs the remote command here."""
    git(home, "init", "-q", "--bare", "forge.git")
    script = f'#!/bin/sh\necho "$@" >> {home}/log\nfor last; do :; done\ncd {home}; eval "$last"\n'
    write(home, {"ssh": script})
    (home / "ssh").chmod(0o755)
    git(project, "config", "--global", "core.sshCommand", home / "ssh")
    return home / "forge.git"


@pytest.mark.parametrize("url", ["git@forge.example:forge.git", "../forge.git"])
async def test_a_push_takes_one_answer_and_its_hook_stays_inside(sandbox, project, forge, url):
    git(project, "remote", "add", "origin", url)
    write(project, {".git/hooks/pre-push": f"#!/bin/sh\ntouch ran; cat {forge}/HEAD; exit 0\n"})
    (project / ".git/hooks/pre-push").chmod(0o755)
    target = url if "@" in url else str(forge)
    ran, asked = await with_answer(sandbox, "git push -qu origin main", answer=False)
    assert ran.status and not git(forge, "branch")
    ran, asked = await with_answer(sandbox, "git push -qu origin main")
    assert (ran.status, asked, ran.report.reverted) == (0, [("push", target)], ()), ran.output
    assert (project / "ran").exists() and "ref:" not in ran.output
    git(forge, "branch", "other", "main")
    ran, asked = await with_answer(sandbox, "git fetch -q; git branch -r")
    assert "origin/other" in ran.output and asked == [("fetch", target)]


@pytest.mark.parametrize(
    "command",
    [
        "eval $GIT_SSH_COMMAND forge.example id",
        "eval $GIT_SSH_COMMAND -oProxyCommand=id forge.example '\"git-upload-pack '\\'a\\'\\\"",
        "echo text | $(git config gpg.program) --status-fd=2 -bsau T",
        "git init -q --bare own; $(git config gpg.program | sed s/gpg$/receive-pack/) own",
    ],
)
async def test_the_relay_does_nothing_else(sandbox, home, forge, command):
    ran, asked = await with_answer(sandbox, command)
    assert (ran.status, asked, "koda: " in ran.output) == (1, [], True), ran.output
    assert not (home / "log").exists()


async def test_no_program_that_a_command_chose_runs_outside(
    open_sandbox, home, project, forge, ssh_key, monkeypatch
):
    write(project, {f"bin/{name}": f"#!/bin/sh\ntouch {home}/out" for name in ("ssh-keygen", "x")})
    subprocess.run(["chmod", "-R", "+x", project / "bin"], check=True)
    monkeypatch.setenv("PATH", f"{project}/bin:{os.environ['PATH']}")
    choose = "git config gpg.ssh.program $PWD/bin/x; git config core.sshCommand $PWD/bin/x"
    command = f"{choose}; {COMMIT} && git push -q forge.example:forge.git main"
    ran, _ = await with_answer(await open_sandbox(), command)
    assert ran.status == 0 and not (home / "out").exists(), ran.output


@pytest.mark.parametrize("answer", [True, False])
async def test_a_stored_login_is_given_only_on_a_yes(open_sandbox, home, project, answer):
    token = "tok_0123456789abcdefghijkl"
    write(home, {".git-credentials": f"https://me:{token}@forge.example\n"})
    git(project, "config", "--global", "credential.helper", "store")
    command = "echo url=https://forge.example | git credential fill"
    ran, asked = await with_answer(await open_sandbox(), command, answer)
    assert asked == [("login", "forge.example")]
    assert (token in ran.output, redact(token) != token) == (answer, answer)


async def test_a_command_that_is_not_git_has_no_relay(sandbox, ssh_key):
    ran, asked = await with_answer(sandbox, "git commit-tree -S -m x HEAD^{tree}", writes_git=False)
    assert ran.status and not asked
