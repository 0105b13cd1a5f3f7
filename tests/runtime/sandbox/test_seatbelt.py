"""The generated profile, read as Seatbelt documents it. None of this has run on a Mac."""

import re
import subprocess

import pytest

from tests.runtime.sandbox.support import launch, make_repository, write
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox import seatbelt
from tui.runtime.sandbox.launch import Tier
from tui.runtime.sandbox.view import toolchains
from tui.runtime.sandbox.view.planner import Planner
from tui.runtime.sandbox.view.tmp import SharedTmp


@pytest.fixture
def profile(workspace, project, home, tmp_path):
    write(home, {"project/.env": "", "project/sub/.env": "", 'odd") (allow default/file': ""})
    make_repository(project)
    policy = Policy((home / 'odd") (allow default',), (), ("localhost:5432", "example.com"))

    tmp = SharedTmp(workspace)

    def make(kind):
        layout = Planner(workspace, tmp_path, tmp).plan(launch("", kind, policy), Tier.SEATBELT)
        return seatbelt.wrap(["true"], layout.view.layers, policy, [7000], online=False)

    yield make
    tmp.remove()


def allows(argv, operation, path):
    """The last rule that matches decides."""
    paths = dict(word.split("=", 1) for word in argv if re.match(r"P\d+=", word))
    rules = re.findall(r'^\((allow|deny) ([\w* -]+) \(subpath \(param "(\w+)"', argv[2], re.M)
    matching = [
        v for v, ops, name in rules if operation in ops and path.is_relative_to(paths[name])
    ]
    return matching[-1:] == ["allow"]


def test_a_write_call_changes_the_workspace_but_not_what_is_protected(profile, project, home):
    argv = profile("writable")
    assert allows(argv, "file-write*", project / "new")
    for name in (".git/config", "koda.toml", ".koda/new", ".env"):
        assert not allows(argv, "file-write*", project / name)
    assert allows(argv, "file-read*", project / ".git/config")
    assert not allows(argv, "file-read*", project / ".env")
    assert not allows(argv, "file-read*", home / "other")


def test_a_read_call_cannot_write_and_a_server_cannot_read(profile, project):
    assert allows(profile("throwaway"), "file-read*", project / "file")
    assert not allows(profile("throwaway"), "file-write*", project / "file")
    assert not allows(profile("absent"), "file-read*", project / "file")


def test_it_denies_by_default_and_no_path_is_part_of_its_text(profile, home):
    program, flag, text, *rest = profile("writable")
    assert (program, flag, rest[-2:]) == ("/usr/bin/sandbox-exec", "-p", ["--", "true"])
    assert text.startswith("(version 1)\n(deny default)")
    assert "allow default" not in text
    assert text.count("(") == text.count(")")
    assert re.findall(r'remote ip "(.*?)"', text) == ["localhost:7000", "localhost:5432"]


def test_the_folder_around_a_secret_cannot_be_renamed(profile, project):
    argv = profile("writable")
    (name,) = [word.partition("=")[0] for word in argv if word.endswith(f"={project}/sub")]
    assert f'(deny file-write-unlink (require-all (literal (param "{name}"))' in argv[2]


def test_homebrews_data_is_shut_and_the_chosen_xcode_is_open(profile, home, monkeypatch):
    files = ("brew/bin/tool", "brew/var/postgres/data", "brew/etc/key", "Xcode-beta.app/Contents/a")
    write(home, dict.fromkeys(files, ""))
    (home / "brew/etc/key").chmod(0o600)
    (home / "link").symlink_to("Xcode-beta.app/Contents")
    monkeypatch.setattr(toolchains, "SYSTEM", (*toolchains.SYSTEM, str(home / "brew")))
    monkeypatch.setattr(toolchains, "PACKAGE_PREFIXES", (str(home / "brew"),))
    monkeypatch.setattr(toolchains, "XCODE_LINK", str(home / "link"))
    for argv in (profile("throwaway"), profile("absent")):
        assert [allows(argv, "file-read*", home / f) for f in files] == [True, False, False, True]


@pytest.mark.parametrize(
    ("arguments", "start"), [([], "t/tmp."), (["-d", "-t", "a"], "t/a."), (["own.XXX"], "own.")]
)
def test_mktemp_uses_tmpdir_unless_it_has_a_template(home, arguments, start):
    (home / "t").mkdir()
    seatbelt.write_programs(home)
    command, env = [home / "mktemp", *arguments], {"TMPDIR": str(home / "t")}
    made = home / subprocess.check_output(command, cwd=home, env=env, text=True).strip()
    assert (str(made).startswith(f"{home}/{start}"), made.is_dir()) == (True, "-d" in arguments)
