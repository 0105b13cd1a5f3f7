import subprocess

import pytest

from tests.runtime.sandbox.support import need, serving_http
from tests.support.model import call, say
from tests.support.shell import sandboxed
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.results import GrantLine
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.workspace.workspace import Workspace

TOOL = '[[tools]]\nname = "t"\ndescription = "d"\ncommand = "true"\n'


def git(folder, *arguments):
    return subprocess.check_output(["git", "-C", folder, *arguments], text=True)


@pytest.fixture
def repository(project, home):
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    (project / "packages/web").mkdir(parents=True)
    (project / "packages/web/a.txt").write_text("web\n")
    (project / "shared.txt").write_text("shared\n")
    git(project, "init", "-q", "-b", "main")
    git(project, "add", "-A")
    git(project, "commit", "-qm", "Start")
    return project


@pytest.fixture
def worktree(repository, home):
    git(repository, "worktree", "add", "-q", str(home / "side"))
    return home / "side"


async def test_an_answer_for_the_project_lasts_and_holds_in_its_worktrees(
    koda, repository, worktree
):
    first, beside = await koda(), await koda(folder=worktree)
    await first.call("run_command", "s", command="mkdir a")
    await beside.call("run_command", command="mkdir b")
    await (await koda()).call("run_command", command="mkdir c")
    assert not git(repository, "status", "--porcelain", "--ignored", "-uall")
    await (await koda(no_sandbox=True)).call("run_command", "n", command="mkdir d")


async def test_a_first_days_task_takes_three_questions_and_the_next_days_none(
    koda, model, repository, monkeypatch
):
    need("curl")

    async def to_loopback(host, port):
        return ["127.0.0.1"]

    async def work(day, branch, registry, answers):
        sandbox = Sandbox(Workspace(repository), resolver=to_loopback)
        agent = await sandboxed(koda, "namespaces", sandbox=sandbox, auto=True)
        model.script(
            call("run_command", command=f"git {branch} {day}"),
            call("run_command", command=f"curl -fsS {registry} -o {day}.whl"),
            call("write_file", path=f"{day}.sh", content=f"grep hello {day}.whl\n"),
            call("run_command", command=f"sh {day}.sh"),
            call("run_command", command="git add -A"),
            call("run_command", command=f"git commit -m \"$(cat <<'EOF'\nAdd {day}\nEOF\n)\""),
            say("Committed."),
        )
        await agent.prompt(answers=answers)
        assert [each.result.is_error for each in agent.all(events.CallFinished)] == [False] * 6

    with serving_http() as ((_, port), _):
        monkeypatch.setenv("PIP_INDEX_URL", registry := f"http://index.example:{port}/")
        await work("monday", "checkout -b", registry, "sss")
        await work("tuesday", "switch -c", registry, "")
    assert git(repository, "log", "-2", "--format=%s", "tuesday") == "Add tuesday\nAdd monday\n"
    assert not git(repository, "ls-files", "koda.toml")


async def test_a_registry_on_this_machine_keeps_auto_mode_quiet(koda, monkeypatch):
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", "http://localhost:4873")
    config = '[shell]\nnetwork_hosts = ["localhost:4873"]'
    agent = await sandboxed(koda, "namespaces", config=config, auto=True)
    await agent.call("run_command", command="touch a")
    agent.store.add_grants([GrantLine("shell", "network_hosts", "localhost:5432")])
    await agent.call("run_command", "n", command="touch b")


async def test_it_does_not_hold_in_another_project(koda, home):
    await (await koda()).call("write_file", "s", path="a", content="")
    (home / "other").mkdir()
    await (await koda(folder=home / "other")).call("write_file", "n", path="a", content="")


async def test_it_ends_when_it_is_revoked_or_the_tool_changes(koda):
    await (await koda(TOOL)).call("t", "s")
    agent = await koda(TOOL)
    await agent.call("t")
    await (await koda(TOOL.replace("true", "false"))).call("t", "n")
    await agent.koda.revoke(*agent.koda.permissions())
    await (await koda(TOOL)).call("t", "n")


def test_a_saved_path_names_the_same_file_in_a_worktree(repository, worktree):
    ConfigStore(Workspace(repository)).add_grants([GrantLine("shell", "paths", "~/project/.env")])
    assert ConfigStore(Workspace(worktree)).config.shell.paths == (str(worktree / ".env"),)
    assert not (repository / "koda.toml").exists()


@pytest.mark.parametrize(
    "damage",
    [
        "{",
        "[]",
        '{"rules": [3]}',
        '{"rules": [{"kind": "prefix", "subject": 3}]}',
        '{"grants": [{}]}',
    ],
)
async def test_a_damaged_file_is_named_and_costs_only_the_answers(koda, workspace, damage):
    (file := ConfigStore(workspace).answers.file).parent.mkdir(parents=True)
    file.write_text(damage)
    agent = await koda()
    assert "koda will ask again" in agent.notices
    await agent.call("write_file", "s", path="a", content="")
    await (await koda()).call("write_file", path="b", content="")


async def test_only_the_users_own_file_starts_auto_mode(koda, home):
    assert (await koda('mode = "auto"')).runtime.status.mode == "ask"
    (home / ".config/koda").mkdir(parents=True)
    (home / ".config/koda/koda.toml").write_text('mode = "auto"')
    assert (await koda(plan=True)).runtime.status.mode == "plan"
    agent = await koda(attended=False)
    if agent.runtime.status.sandbox == "landlock":
        pytest.skip("this tier's gaps have to be accepted first")
    await agent.call("write_file", path="a", content="")
    first = agent.koda.session_id
    for session in (None, first):
        await agent.do(commands.OpenSession(session))
        assert agent.runtime.status.mode == "auto"


async def test_in_a_subfolder_the_repository_is_the_project(koda, repository):
    agent = await koda(TOOL, folder=repository / "packages/web")
    await agent.call("t", "y")
    assert "shared" in (await agent.call("read_file", path="../../shared.txt")).result.text
    agent.runtime.session.set_mode("auto")
    await agent.call("write_file", "a", path="../../shared.txt", content="changed\n")
    await agent.call("write_file", path="../api/b.txt", content="")
    await agent.call("write_file", "n", path="../../.koda/agents/a.md", content="")
    assert (repository / "shared.txt").read_text() == "changed\n"


async def test_file_tools_read_what_commands_may_write(koda, home):
    (home / "out").mkdir()
    for name in ("a", ".env"):
        (home / "out" / name).write_text("TOKEN=made")
    agent = await koda('[shell]\nwrite_paths = ["~/out"]')
    assert "made" in (await agent.call("read_file", path="~/out/a")).result.text
    assert isinstance(await agent.call("read_file", "n", path="~/out/.env"), events.CallRefused)


def trusted(folder):
    store = ConfigStore(Workspace(folder))
    store.trust(store.project)


def test_trust_holds_in_worktrees_and_subfolders_for_the_same_content(repository, worktree):
    for folder in (repository, worktree):
        (folder / "koda.toml").write_text(TOOL)
    trusted(worktree)
    for folder in (repository, repository / "packages/web"):
        assert not ConfigStore(Workspace(folder)).awaits_trust
    (worktree / "koda.toml").write_text(TOOL + "mutating = false")
    assert ConfigStore(Workspace(worktree)).awaits_trust
    trusted(repository)
    trusted(worktree)
    assert ConfigStore(Workspace(repository)).config.tools[0].mutating is None


def test_a_subfolders_own_settings_lie_over_the_repositorys(repository):
    web = repository / "packages/web"
    (web / "koda.toml").write_text('model = "web"')
    trusted(web)
    (repository / "koda.toml").write_text(f'model = "top"\n{TOOL}')
    store = ConfigStore(Workspace(web))
    assert (store.awaits_trust, store.config.model, store.config.tools) == (True, "web", ())
    store.trust(store.project)
    assert (store.config.model, len(store.config.tools)) == ("web", 1)


def test_another_agents_command_waits_for_trust_by_itself(repository):
    (repository / "koda.toml").write_text(TOOL)
    trusted(repository)
    (repository / ".claude/commands").mkdir(parents=True)
    (repository / ".claude/commands/ship.md").write_text("Ship it. !`git log -1`")
    store = ConfigStore(Workspace(repository))
    assert (store.awaits_trust, store.documents_trusted, len(store.config.tools)) == (
        True,
        False,
        1,
    )
    assert "runs: git log -1" in store.project.preview()
    store.trust(store.project)
    assert ConfigStore(Workspace(repository)).documents_trusted


async def test_a_task_shares_trust_and_answers_and_leaves_the_original_alone(
    koda, repository, worktree
):
    (worktree / "koda.toml").write_text(TOOL + '[permissions]\ndeny = ["read_file(./private)"]')
    trusted(worktree)
    await (await koda()).call("write_file", "s", path="a", content="")
    task = await koda(folder=worktree, task="side", trust=False)
    assert "t" in task.runtime.session.offer().names
    assert "shared" in (await task.call("read_file", path="shared.txt")).result.text
    await task.call("write_file", path=str(worktree / "b"), content="")
    assert (task.koda.workspace.root / "b").exists()
    assert not (worktree / "b").exists()
    refused = await task.call("write_file", path=str(repository / "c"), content="")
    assert "which a task never changes" in refused.reason
    assert "deny rule" in (await task.call("read_file", path=str(repository / "private"))).reason
