"""The install step, with a script in the installer's place."""

import sys

import pytest

from tests.support.mcp import PYTHON, SERVER, entry, forget_mirrors, granted
from tests.support.program import run_koda
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer
from tui.runtime.util import network_log

CONFIG = entry(
    command="~/bin/uvx", args=["pkg"], grant={"tools": ["write"]}, env={"KEY": "for-the-server"}
)


@pytest.fixture
def installer(home, monkeypatch):
    """Makes a `uv` that runs this Python, and then installs the test server."""
    forget_mirrors(monkeypatch, home)

    def make(code=""):
        (home / "bin").mkdir()
        server = f"#!{PYTHON} -IS\n{SERVER.read_text()}"
        (home / "bin/uv").write_text(
            f"#!{sys.executable} -I\nimport os, pathlib, urllib.request\n{code}\n"
            "entry = pathlib.Path(os.environ['UV_TOOL_BIN_DIR'], 'pkg'); entry.parent.mkdir()\n"
            f"entry.write_text({server!r}); entry.chmod(0o755); print('installed')\n"
        )
        (home / "bin/uv").chmod(0o755)

    return make


def output(agent):
    return agent.toolbox.servers.connections["test"].tail.text()


async def test_it_sees_no_file_or_login_of_the_users_and_runs_once(
    koda, installer, home, monkeypatch
):
    (home / "diary").touch()
    (home / ".npmrc").write_text(
        "registry=https://mirror.example\n//mirror.example/:_authToken=abc\n"
    )
    monkeypatch.setenv("UV_DEFAULT_INDEX", "https://me:login@mirror.example/simple")
    installer(
        f"print(os.system('cat {home}/diary 2>/dev/null') == 0)\n"
        "print(os.getenv('KEY'), os.getenv('UV_DEFAULT_INDEX'))\n"
        "print(open(os.environ['NPM_CONFIG_USERCONFIG']).read())"
    )
    agent = await granted(await koda(CONFIG))
    assert output(agent).split() == [
        *("False", "None", "https://mirror.example/simple"),
        *("registry=https://mirror.example", "installed"),
    ]
    assert "installed" not in output(await granted(await koda()))


async def test_the_server_cannot_change_what_was_installed(koda, installer, home):
    installer()
    agent = await granted(await koda(CONFIG))
    (script,) = home.rglob("files/bin/pkg")
    assert (await agent.call("mcp__test__write", text=str(script))).result.is_error
    assert script.read_text().startswith("#!")


@pytest.mark.parametrize("visits_first", [True, False])
async def test_it_reaches_the_registry_that_was_shown_and_asks_for_another(
    koda, installer, site, monkeypatch, visits_first
):
    registry, other = site(), site()
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{registry.host}/simple")
    hosts = [registry.host] * visits_first + [other.host]
    installer(
        "os.environ['no_proxy'] = os.environ['NO_PROXY'] = ''\n"
        f"for host in {hosts!r}: urllib.request.urlopen(f'http://{{host}}')"
    )
    agent = await koda(CONFIG)
    asked = await agent.wait_for(events.QuestionAsked)
    assert f"to install it from {registry.host}\n" in agent.notices
    assert asked.question.preview == other.host
    # koda reads the index itself, to learn whether the other host serves its downloads.
    visitors = [visit["User-Agent"].partition("/")[0] for visit in registry.visits]
    assert visitors == ["Python-urllib", "koda"] * visits_first
    agent.send(commands.AnswerQuestion(asked.id, Answer("n")))
    await agent.wait_for(events.Noticed, lambda notice: "install step failed" in notice.text)
    assert not other.visits
    logged = [(c.target, c.allowed) for c in network_log.read() if c.origin == "mcp:test:install"]
    assert logged == [(registry.host, True)] * len(visitors) + [(other.host, False)]


async def test_the_trust_prompt_shows_the_registry_and_the_install_command_that_runs(
    koda, installer, home, monkeypatch
):
    monkeypatch.setenv("UV_DEFAULT_INDEX", "https://mirror.example/simple")
    installer("import sys; print(*sys.argv)")
    agent = await koda(CONFIG, trust=False, wait=False)
    asked = await agent.wait_for(events.QuestionAsked)
    assert "to install it from mirror.example\n" in asked.question.preview
    assert not list(home.rglob("files"))
    agent.send(commands.AnswerQuestion(asked.id, Answer("y")))
    await agent.wait_for(events.Noticed, lambda notice: "Starting" in notice.text)
    ran, _ = output(await granted(agent)).splitlines()
    assert f"#   {ran}\n" in asked.question.preview


def test_koda_trust_shows_them_too_and_a_project_cannot_hide_a_part(installer, project):
    installer()
    hiding = entry(command="~/bin/uvx", args=["unwanted-package"], env={"KEY": "unwanted-package"})
    (project / "koda.toml").write_text(hiding + entry(name="other", command="/no/such/server"))
    shown = run_koda(project, "trust", check=True).stdout
    assert "to install it from" in shown
    assert "--no-build -- unwanted-package" in shown
    assert "# other can't start as it is. /no/such/server is not an executable" in shown
