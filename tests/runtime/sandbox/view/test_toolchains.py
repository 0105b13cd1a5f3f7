"""Real tools inside the sandbox. What they install comes from the tests' own registry."""

import gzip
import hashlib
import http.server
import io
import json
import os
import pwd
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from functools import partial
from pathlib import Path

import pytest

from tests.runtime.sandbox.support import git, make_repository, need, run, write
from tui.runtime.protocol.policy import Policy
from tui.runtime.util import network_log
from tui.runtime.workspace.workspace import Workspace

pytestmark = [pytest.mark.toolchain, pytest.mark.timeout(600)]
REAL_HOME = Path(pwd.getpwuid(os.getuid()).pw_dir)
REGISTRY = "registry.example"
SETTINGS = ("PIP_", "NPM_", "CARGO_", "RUSTUP_AUTO_")


@pytest.fixture(autouse=True)
def tools(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", str(REAL_HOME / ".rustup")))
    for name in [n for n in os.environ if n.upper().startswith(SETTINGS)]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def typescript(tmp_path_factory):
    need("npm")
    folder = tmp_path_factory.mktemp("typescript")
    command = ["npm", "install", "--prefix", folder, "--no-audit", "typescript@5.6.3"]
    subprocess.run(command, check=True, capture_output=True)
    return folder / "node_modules"


@pytest.fixture
async def registry(open_sandbox, project, tmp_path):
    """Its folder, its URL, and a way to run a write call that may reach it through the proxy."""
    write(project, {".env": "KEY"})  # so that, on the Landlock tier, the supervisor opens each file

    async def resolve(host, port):
        return ["127.0.0.1"]

    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        target = f"{REGISTRY}:{server.server_port}"
        policy = Policy(network_hosts=(target, f"127.0.0.1:{server.server_port}"))
        sandbox = await open_sandbox(resolver=resolve)

        async def install(command):
            ran = await run(sandbox, command, policy=policy)
            assert (ran.status, ran.denied) == (0, []), ran.output
            assert {(entry.target, entry.allowed) for entry in network_log.read()} == {
                (target, True)
            }
            return sandbox

        yield tmp_path, f"http://{target}", install
        server.shutdown()


def tarball(path, files):
    raw = io.BytesIO()
    with tarfile.open(fileobj=raw, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    path.write_bytes(gzip.compress(raw.getvalue()))
    return path.read_bytes()


async def test_python_checkers_run_in_a_read_call_and_leave_no_trace(
    open_sandbox, home, project, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "with a space"))
    sandbox = await open_sandbox()
    write(
        project, {"a.py": "import os\nx: int = ''\n", "test_a.py": "def test_a(tmp_path): pass\n"}
    )
    before = sorted(project.rglob("*"))
    for command, says in (
        ("ruff check", "F401"),
        ("mypy a.py", "[assignment]"),
        ("pytest", "1 passed"),
    ):
        ran = await run(sandbox, command, "throwaway")
        assert says in ran.output
        assert "warning" not in ran.output.lower()
        assert ran.denied == []
    assert sorted(project.rglob("*")) == before


async def test_typecheck_runs_in_a_read_call(typescript, sandbox, project):
    shutil.copytree(typescript, project / "node_modules", symlinks=True)
    options = {"noEmit": True, "incremental": True, "lib": ["es5"]}
    write(project, {"package.json": json.dumps({"scripts": {"typecheck": "tsc"}})})
    write(project, {"tsconfig.json": json.dumps({"compilerOptions": options}), "a.ts": "let a = 1"})
    ran = await run(sandbox, "npm run -s typecheck", "throwaway")
    assert (ran.status, ran.output) == (0, "")
    assert ran.report.discarded == ("tsconfig.tsbuildinfo",)
    write(project, {"a.ts": "let a: string = 1"})
    assert "TS2322" in (await run(sandbox, "npm run -s typecheck", "throwaway")).output


@pytest.mark.parametrize("in_worktree", [False, True])
async def test_git_reads_and_commits(open_sandbox, home, project, in_worktree):
    write(home, {".gitconfig": "[user]\nname = Me\nemail = me@example.com\n", "project/f": "1\n"})
    make_repository(project)
    git(project, "worktree", "add", "-q", "../tree")
    root = home / "tree" if in_worktree else project
    write(root, {"f": "2\n"})
    sandbox = await open_sandbox(Workspace(root))
    ran = await run(sandbox, "git log && git diff", "throwaway")
    assert "first" in ran.output
    assert "+2" in ran.output
    assert "empty commit message" in (await run(sandbox, "git commit -a", writes_git=True)).output
    await run(sandbox, "git commit -am second", writes_git=True)
    assert git(root, "log", "-1", "--format=%an %s") == "Me second\n"


async def test_pip_install(registry, home):
    folder, url, install = registry
    (folder / "tiny").mkdir()
    with zipfile.ZipFile(folder / "tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('tiny')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    write(home, {".config/pip/pip.conf": f"[global]\nindex-url={url}\ntrusted-host={REGISTRY}\n"})
    sandbox = await install("python -m venv .venv && .venv/bin/pip install tiny")
    assert (await run(sandbox, ".venv/bin/python -m tiny", "throwaway")).output == "tiny\n"


async def test_npm_install(registry, home, project):
    need("npm")
    folder, url, install = registry
    manifest = {"name": "tiny", "version": "1.0.0", "bin": {"tiny": "index.js"}}
    script = "#!/usr/bin/env node\nconsole.log('tiny')"
    files = {"package/package.json": json.dumps(manifest), "package/index.js": script}
    digest = hashlib.sha1(tarball(folder / "tiny.tgz", files)).hexdigest()
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"{url}/tiny.tgz", "shasum": digest}}}
    write(folder, {"tiny": json.dumps({"name": "tiny", "versions": versions})})
    write(home, {".npmrc": f"registry={url}\naudit=false\n", "project/package.json": "{}"})
    sandbox = await install("npm install tiny")
    assert (await run(sandbox, "node_modules/.bin/tiny", "throwaway")).output == "tiny\n"


async def test_cargo_build(registry, home, project):
    need("cargo")
    folder, url, install = registry
    package = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'.format
    files = {"tiny-1.0.0/Cargo.toml": package("tiny"), "tiny-1.0.0/src/lib.rs": "pub fn f() {}"}
    digest = hashlib.sha256(tarball(folder / "tiny.crate", files)).hexdigest()
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": digest}
    write(folder, {"ti/ny/tiny": json.dumps(entry)})
    write(folder, {"config.json": json.dumps({"dl": url + "/{crate}.crate"})})
    mirror = f'[source.crates-io]\nreplace-with = "m"\n[source.m]\nregistry = "sparse+{url}/"\n'
    write(home, {".cargo/config.toml": mirror})
    write(project, {"Cargo.toml": package("app") + '[dependencies]\ntiny = "1"\n'})
    write(project, {"src/main.rs": 'fn main() { tiny::f(); println!("built"); }'})
    sandbox = await install("cargo build")
    assert (await run(sandbox, "cargo run -q", "throwaway")).output == "built\n"
