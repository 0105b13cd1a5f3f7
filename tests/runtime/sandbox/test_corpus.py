"""Each case of benchmarks/toolchains keeps its grade. Its registry is on loopback."""

import os
import pwd
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.toolchains.cases import CASES
from tests.runtime.sandbox.conftest import LINUX_TIERS, why_not

pytestmark = [pytest.mark.toolchain, pytest.mark.timeout(600)]
# A write and a read call on `namespaces`, and then on `landlock`. Every other case is the same as
# outside in each column. A case that changes files has no read call.
GRADES = {
    "pseudo-terminal": "same same outside outside",
    "pip install, venv under home": "offer offer",
    "poetry add, then the user's run": "offer offer",
    "flask command reads .env": "asked offer asked offer",
    "flask migration reads .env": "asked asked",
    "app reads exported MAIL_PASSWORD": "outside outside outside outside",
    "sqlite3, WAL": "same same same offer",
    "flask run job, then curl": "same offer same offer",
    "pre-commit install": "asked asked",
    "npx, used before": "same same same offer",
    "pnpm add, after the user's": "same offer",
    "pnpm install, after the user's": "same offer",
    "pnpm install, fresh, with husky": "outside E",
    "vitest run": "same same same offer",
    "vite job, then curl": "same offer same offer",
    "make test": "same same same offer",
    "program built in /tmp": "same same outside outside",
    "git worktree add ../x": "offer offer",
    "git commit, SSH-signed": "asked asked",
    "git commit, GPG-signed": "asked asked",
    "git push, remote on disk": "asked asked",
    "psql to the user's Postgres": "offer offer offer offer",
    "redis-cli to the user's Redis": "offer offer offer offer",
    "test starts its own Postgres": "same same outside outside",
    "lsof finds the user's server": "outside outside outside outside",
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_command_keeps_its_grade(case, tmp_path_factory):
    for each in LINUX_TIERS:
        if reason := why_not(each, tmp_path_factory.getbasetemp()):
            pytest.skip(reason)
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.toolchains", "-v", case.name],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"HOME": pwd.getpwuid(os.getuid()).pw_dir},  # rustup is found there.
        capture_output=True,
        text=True,
        check=True,
    )
    grades = done.stdout.splitlines()[1].split("|", 2)[2].replace("|", " ").split()
    if "skipped" in grades:
        pytest.skip(f"it needs {case.needs}")
    if "counted" in grades:  # A plugin may be missing, for example.
        pytest.skip(done.stderr)
    usual = "same " * (2 if case.check else 4)
    assert grades == GRADES.get(case.name, usual).split(), done.stdout + done.stderr
