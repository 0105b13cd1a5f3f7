"""The official client conformance suite. It needs Node 22 or later on PATH, and npm's registry."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import mkdtemp

import pytest

pytestmark = [pytest.mark.toolchain, pytest.mark.timeout(3600)]
SUITE = "@modelcontextprotocol/conformance@0.2.0-alpha.12"
CLIENT = Path(__file__).parents[2] / "support" / "mcp_conformance.py"
BROWSER = "import sys, urllib.request as r; r.urlopen(sys.argv[1])"
# docs/mcp.md gives the reason for each.
KNOWN_FAILURES = {
    "auth/basic-cimd",
    "auth/client-credentials-basic",
    "auth/client-credentials-jwt",
    "auth/dpop",
    "auth/dpop-nonce",
    "auth/enterprise-managed-authorization",
    "auth/wif-jwt-bearer",
}


def test_only_the_known_scenarios_fail(tmp_path):
    install = ["npm", "install", "--ignore-scripts", "--fetch-retries=5", "--prefix", tmp_path]
    assert any(subprocess.run([*install, SUITE]).returncode == 0 for _ in range(3))
    suite = tmp_path / "node_modules/.bin/conformance"
    listed = subprocess.check_output([suite, "list", "--client"], text=True)
    scenarios = re.findall(r"^  - (\S+) \[(.+)\]", listed, re.MULTILINE)
    assert len(scenarios) == 48

    def failure(case):
        name, version = case
        ran = subprocess.run(
            [
                *(suite, "client", "--scenario", name, "--timeout", "120000"),
                *("--command", f"{sys.executable} -I {CLIENT}"),
                *(("--spec-version", version) if version[0].isdigit() else ()),
            ],
            cwd=tmp_path,
            env=os.environ
            | {
                "BROWSER": f"{sys.executable} -I -S -c '{BROWSER}'",
                "XDG_STATE_HOME": mkdtemp(dir=tmp_path),
            },
            capture_output=True,
            text=True,
        )
        return ran.returncode and f"{name} {version}\n{ran.stdout}{ran.stderr}"

    cases = [(name, each) for name, versions in scenarios for each in versions.split(",")[-2:]]
    with ThreadPoolExecutor(2) as pool:
        failed = [case for case, said in zip(cases, pool.map(failure, cases), strict=True) if said]
    assert {name for name, _ in failed} >= KNOWN_FAILURES
    # Some scenarios time the client, so on a busy machine they get two more tries, alone.
    for case in failed:
        if case[0] not in KNOWN_FAILURES:
            said = failure(case) and failure(case)
            assert not said, said
