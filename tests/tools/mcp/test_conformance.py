"""The official client conformance suite. It needs Node 22 or later on PATH, and npm's registry."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.toolchain, pytest.mark.timeout(1800)]
SUITE = "@modelcontextprotocol/conformance@0.2.0-alpha.12"
CLIENT = Path(__file__).parents[2] / "support" / "mcp_conformance.py"
BROWSER = "import sys, urllib.request as r; r.urlopen(sys.argv[1])"
# docs/mcp.md gives the reason for each.
KNOWN_FAILURES = {
    "auth/basic-cimd",
    "auth/pre-registration",
    "auth/client-credentials-basic",
    "auth/client-credentials-jwt",
    "auth/dpop",
    "auth/dpop-nonce",
    "auth/enterprise-managed-authorization",
    "auth/wif-jwt-bearer",
}


def test_only_the_known_scenarios_fail(tmp_path):
    subprocess.run(["npm", "install", "--ignore-scripts", "--prefix", tmp_path, SUITE], check=True)
    suite = tmp_path / "node_modules/.bin/conformance"
    listed = subprocess.check_output([suite, "list", "--client"], text=True)
    scenarios = re.findall(r"^  - (\S+) \[(.+)\]", listed, re.MULTILINE)
    failures = {}
    for name, versions in scenarios:
        for version in versions.split(",")[-2:]:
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
                    "XDG_STATE_HOME": str(tmp_path / name / version),
                },
                capture_output=True,
                text=True,
            )
            print(name, version, "FAILED" if ran.returncode else "passed")
            if ran.returncode:
                failures[name] = ran.stdout + ran.stderr
    for name in failures.keys() - KNOWN_FAILURES:
        print(name, failures[name])
    assert len(scenarios) == 48
    assert failures.keys() == KNOWN_FAILURES
