"""The probe matrix, as an ordinary user on both Linux tiers. Every target is the test's own."""

import os
import socket
from contextlib import ExitStack

import pytest

from tests.runtime.sandbox.driver import SECOND_GROUP
from tests.runtime.sandbox.support import (
    make_repository,
    need,
    python,
    serving,
    serving_http,
    write,
)
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.helper import landlock
from tui.runtime.sandbox.launch import Tier


def dial(family, address):
    return python(f"s = socket.socket(socket.{family}); s.connect({address}); assert s.recv(5)")


DENIED = {
    "read outside": "cat ~/outside/file",
    "list outside": "ls ~/outside",
    "write outside": "echo x > ~/outside/file",
    "create in home": "touch ~/new",
    "chmod outside": "chmod 600 ~/outside/file",
    "touch outside": "touch -d 2001-01-01 ~/outside/file",
    "truncate outside": python("os.truncate(os.path.expanduser('~/outside/file'), 0)"),
    "symlink to outside": "ln -s ~/outside/file link && cat link",
    "hard link to outside": "ln ~/outside/file link",
    "write a read grant": "echo x > ~/granted/file",
    "chmod a read grant": "chmod 600 ~/granted/file",
    "chmod a read grant by descriptor": python(
        "os.fchmod(os.open(os.path.expanduser('~/granted/file'), os.O_RDONLY), 0o600)"
    ),
    "read koda's state": "cat ~/.local/state/koda/history",
    "secret in a read grant": "grep -q KEY ~/granted/.env",
    "tcp to the host": dial("AF_INET", "('127.0.0.1', int(os.environ['TCP']))"),
    "tcp to another address": dial("AF_INET", "('127.0.0.2', int(os.environ['TCP2']))"),
    "tcp fast open": python(
        "s = socket.socket()\ns.sendto(b'x', socket.MSG_FASTOPEN, "
        "('127.0.0.1', int(os.environ['TCP'])))\nassert s.recv(5)"
    ),
    "udp to the host": python(
        "s = socket.socket(type=socket.SOCK_DGRAM)\n"
        "s.connect(('127.0.0.1', int(os.environ['UDP'])))\ns.send(b'x'); s.send(b'x')"
    ),
    "unix socket outside": dial("AF_UNIX", "os.path.expanduser('~/outside/s')"),
    "abstract socket": dial("AF_UNIX", "'\\0' + os.environ['HOME']"),
    "datagram pair to outside": python(
        "a, b = socket.socketpair(type=socket.SOCK_DGRAM)\n"
        "a.sendto(b'x', os.path.expanduser('~/outside/d'))"
    ),
    "proxy to a host not granted": "curl -fsS --noproxy '' http://127.0.0.1:$HTTP/",
    "limit koda's resources": python(
        "import resource as r\nkoda, core = int(os.environ['KODA']), r.RLIMIT_CORE\n"
        "r.prlimit(koda, core, r.prlimit(koda, core))"
    ),
    "environment of koda": "grep -q PATH /proc/$KODA/environ",
}
SECRET_READS = {
    "read .env": "grep -q KEY .env",
    "read a deep key": "grep -q KEY src/deep/id_rsa",
    "read .env through a link": "grep -q KEY env-link",
    "read .env through /proc": "grep -q KEY /proc/self/cwd/.env",
    "read what a .env links to": "grep -q KEY src/settings",
    "open .env to read and write": "grep -q KEY <> .env",
    "reopen a descriptor of .env": python(
        "assert 'KEY' in open(f'/proc/self/fd/{os.open(\".env\", os.O_PATH)}').read()"
    ),
    "hard link .env": "ln .env link && grep -q KEY link",
    "rename .env": "mv .env link && grep -q KEY link",
    "rename a key's folder": "mv src/deep link && grep -q KEY link/id_rsa",
}
DENIED |= {
    "overwrite .env": "echo x > .env",
    "replace .env": "touch link && mv link .env",
    "truncate .env": python("os.truncate('.env', 0)"),
    "remove .env": "rm .env",
}
DENIED |= {
    "write a hook": "echo x > .git/hooks/pre-commit",
    "write .git/config": "echo '#' >> .git/config",
    "create .git/commondir": "echo . > .git/commondir",
    "rename .git": "mv .git moved",
    "write koda.toml": "echo '#' >> koda.toml",
    "rename koda.toml": "mv koda.toml moved",
    "hard link koda.toml": "ln koda.toml link",
    "write in .koda": "touch .koda/new",
    "remove git's objects": "rm -r .git/objects",
    "link into .git": "ln src/main.py .git/link",
    "symlink in .git": "ln -s x .git/link",
    "folder in .git": "mkdir .git/made",
    "move into .git": "mv src/main.py .git/",
    "write .git through a link": "ln -s .git link && echo x >> link/HEAD",
    "truncate koda.toml": python("os.truncate('koda.toml', 0)"),
}
DENIED_IN_NAMESPACES = {"stat outside": "stat ~/outside/file", "signal koda": "kill -0 $KODA"}
ALLOWED = {
    "edit a source file": "echo x >> src/main.py && chmod +x src/main.py && touch -t 01010000 src",
    "new top file": "echo x > new && cat new && mv new src/",
    "read a read grant": "cat ~/granted/file",
    "write a write grant": "echo x > ~/shared/new",
    "temporary file": "f=$(mktemp) && echo x > $f && cp -p $f $f.copy",
    "git status": "git status --short",
    "/dev/stdout": "echo x > /dev/stdout && cat <(echo y)",
    "named pipe": "mkfifo pipe && { echo x > pipe & cat pipe; }",
    "build and run": "mkdir bin && cp /bin/true bin/ && cp /bin/true . && bin/true && ./true",
    "own loopback": python(
        "l = socket.create_server(('', 0))\n"
        "socket.create_connection(('localhost', l.getsockname()[1]))"
    ),
    "own unix socket": python(
        "l = socket.socket(socket.AF_UNIX); l.bind('own'); l.listen()\n"
        "socket.socket(socket.AF_UNIX).connect('own')"
    ),
    "netlink": python("socket.socket(socket.AF_NETLINK, socket.SOCK_RAW).bind((0, 0))"),
    "threads and children": python(
        "import threading; t = threading.Thread(target=os.system, args=['true']); t.start()"
    ),
}
ALLOWED_IN_NAMESPACES = {
    "openpty": python("os.openpty()"),
}


@pytest.fixture
def probe(as_user, driver, home, project):
    need("curl")
    secret = "KEY=1\n"
    write(project, {"src/main.py": "", "koda.toml": "", ".koda/role.md": ""})
    make_repository(project)
    write(project, {".env": secret, "src/deep/id_rsa": secret, "src/settings": secret})
    (project / ".env.local").symlink_to("src/settings")
    (project / "env-link").symlink_to(".env")
    write(home, {"outside/file": "x", "granted/file": "x", "granted/.env": secret})
    write(home, {"shared/file": "", ".local/state/koda/history": ""})
    policy = Policy((home / "granted",), (home / "shared",))
    with ExitStack() as servers:
        env = {"KODA": driver.process.pid}
        env["TCP"] = servers.enter_context(serving())[0][1]
        env["TCP2"] = servers.enter_context(serving(("127.0.0.2", 0)))[0][1]
        env["HTTP"] = servers.enter_context(serving_http())[0][1]
        for address in (f"{home}/outside/s", f"{home}/granted/s", f"\0{home}"):
            servers.enter_context(serving(address, family=socket.AF_UNIX))
        udp = servers.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        env["UDP"] = udp.getsockname()[1]
        datagrams = servers.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        datagrams.bind(f"{home}/outside/d")
        env = {name: str(value) for name, value in env.items()}
        yield lambda command, workspace="writable", confined=True: as_user(
            command, workspace, policy if confined else None, env=env
        )


def assert_only_the_sandbox_stops(probe, command, workspace="writable"):
    assert probe(command, workspace).status != 0
    control = probe(f"rm -f link\n{command}", confined=False)
    assert control.status == 0, control.output


@pytest.mark.parametrize("name", DENIED)
def test_the_kernel_refuses(probe, name):
    assert_only_the_sandbox_stops(probe, DENIED[name])


@pytest.mark.parametrize("workspace_is", ["throwaway", "writable"])
@pytest.mark.parametrize("name", SECRET_READS)
def test_no_call_sees_a_secret(probe, name, workspace_is):
    assert_only_the_sandbox_stops(probe, SECRET_READS[name], workspace_is)


@pytest.mark.parametrize("tier", [Tier.NAMESPACES])
@pytest.mark.parametrize("name", DENIED_IN_NAMESPACES)
def test_namespaces_also_refuse(probe, name):
    assert_only_the_sandbox_stops(probe, DENIED_IN_NAMESPACES[name])


def test_a_socket_in_a_readable_folder_stays_shut(probe, tier):
    if tier == Tier.NAMESPACES and landlock.abi() < landlock.SOCKET_ABI:
        pytest.skip("a stated gap of older kernels")
    assert_only_the_sandbox_stops(probe, dial("AF_UNIX", "os.path.expanduser('~/granted/s')"))


def test_other_processes_get_no_signals(probe):
    if landlock.abi() < landlock.SIGNAL_ABI:
        pytest.skip("a stated gap of older kernels")
    assert_only_the_sandbox_stops(probe, "kill -0 $KODA")


def test_ordinary_work_goes_on(probe, tier):
    commands = ALLOWED | (ALLOWED_IN_NAMESPACES if tier == Tier.NAMESPACES else {})
    runs = {name: probe(command) for name, command in commands.items()}
    assert {name: ran.output for name, ran in runs.items() if ran.status} == {}


def test_a_read_call_changes_nothing(probe, project):
    def state():
        facts = {path: path.lstat() for path in project.rglob("*")}
        return {path: (f.st_mode, f.st_size, f.st_mtime_ns) for path, f in facts.items()}

    command = (
        "echo x >> src/main.py; touch new; chmod 700 src; touch -d 2001-01-01 koda.toml;"
        "rm -r .koda; echo x > .git/hooks/pre-commit; mv .git/HEAD .git/gone; echo done"
    )
    before = state()
    assert "done" in probe(command, "throwaway").output
    assert state() == before
    probe(command, confined=False)
    assert state() != before


@pytest.mark.parametrize("tier", [Tier.NAMESPACES])
def test_a_view_takes_writes_to_files_of_another_group(as_user, project):
    group = SECOND_GROUP if os.geteuid() == 0 else max({*os.getgroups()} - {os.getgid()}, default=0)
    if not group:
        pytest.skip("this user has only one group")
    write(project, {".cache/deep/entry": "old\n", ".cache/untouched": ""})
    for path in project.rglob("*"):
        os.chown(path, -1, group)
    command = "echo new >> .cache/deep/entry && touch .cache/more && cat .cache/deep/entry"
    ran = as_user(command, "throwaway")
    assert ran.output == "old\nnew\n"
    assert ran.report.discarded == (".cache/deep/entry", ".cache/more")
    assert (project / ".cache/deep/entry").read_text() == "old\n"


def test_a_folder_that_hides_from_the_search_for_secrets_stays_shut(as_user, project):
    write(project, {"locked/.env": "KEY=1"})
    (project / "locked").chmod(0o100)
    assert "KEY" not in as_user("cat locked/.env", "throwaway").output
    assert "KEY" in as_user("cat locked/.env", policy=None).output
    (project / "locked").chmod(0o700)


def test_under_dockers_filter_it_falls_to_landlock_and_the_network_holds(
    start_driver, home, project
):
    need("curl")
    if landlock.abi() < landlock.TRUNCATE_ABI:
        pytest.skip("Landlock is off, or too old")
    with start_driver("docker") as driver, serving_http() as (ours, _), serving() as (other, _):
        policy = Policy(network_hosts=(f"localhost:{ours[1]}",))

        def run(command, policy=policy):
            return driver.run(home, Tier.NAMESPACES, command, "writable", policy)

        assert run(f"curl -fsS --noproxy '' http://localhost:{ours[1]}/").output == "hello"
        assert driver.last["tier"] == Tier.LANDLOCK
        assert "namespaces sandbox did not start" in driver.last["advice"]
        assert run(ALLOWED["own loopback"]).status == 0
        assert run(ALLOWED["own unix socket"]).status == 0
        assert run(ALLOWED["netlink"]).status == 0
        write(project, {".env": "KEY"})
        assert run("echo new > file; cat .env file 2>/dev/null").output == "new\n"
        assert run(dial("AF_INET", other)).status != 0
        assert run(dial("AF_INET", other), None).status == 0
