"""Runs one case bare and inside the sandbox, and grades each result."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from benchmarks.toolchains.cases import Case
from tui.runtime.bash.intent import writes_git
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.helper.folders import remove_tree
from tui.runtime.sandbox.launch import Launch, Report, Tier
from tui.runtime.sandbox.network.connections import listeners
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.workspace.workspace import Workspace
from tui.tools.shell.capture import readable

TIMEOUT_S = 120
SAME, ASKED, OFFERED, OUTSIDE, EXPLAINED, UNEXPLAINED, DIFFERENT = (
    "same",
    "asked",  # The same, after a yes to one question while the command ran.
    "offer",  # The same, after taking the grant or the write access that koda's result offers.
    "outside",  # The result names the sandbox, and offers to run the command outside it.
    "E",  # Not the same, with a note whose offer does not mend it.
    "U",  # It fails with no note.
    "D",  # It exits 0 with another result and no note.
)
# On the landlock tier, Java reports the variable that gives it a temporary folder.
_NOISE = re.compile(r"(?m)^Picked up JAVA_TOOL_OPTIONS.*\n")
SETTINGS = {
    ".gitconfig": "[user]\nname = Me\nemail = me@example.com\n",
    ".npmrc": "registry={0}/npm/\naudit=false\nfund=false\nupdate-notifier=false\n",
    ".yarnrc": 'registry "{0}/npm/"\ndisable-self-update-check true\n',
    ".config/pip/pip.conf": "[global]\nindex-url={0}/python/\ndisable-pip-version-check=1\n",
    ".config/uv/uv.toml": "python-downloads='never'\n[[index]]\nurl='{0}/python/'\ndefault=true\n",
    ".config/go/env": "GOPROXY={0}/go\nGOSUMDB=off\nGOTOOLCHAIN=local\n",
    ".cargo/config.toml": "[source.crates-io]\nreplace-with='m'\n"
    "[source.m]\nregistry='sparse+{0}/cargo/'\n",
}


@dataclass
class Result:
    seen: tuple  # the status, the key parts of the output, and the effect seen from outside
    output: str
    report: Report
    questions: int

    def __str__(self) -> str:
        status, _, effect = self.seen
        return f"exit {status}, {self.output[-500:]!r}, then {effect}; {self.report}"


class Trial:
    """It sets this process's environment, so trials run one at a time."""

    def __init__(self, case: Case, folder: Path, port: int) -> None:
        self.details: list[str] = []
        self._case, self._port = case, port
        self._home, self._saved = folder / "home", folder / "saved"
        self._root = self._home / "project" / case.folder

    def prepare(self, environment: dict[str, str]) -> None:
        url = f"http://127.0.0.1:{self._port}"
        with socket.create_server(("127.0.0.1", 0)) as unused:
            free_port = unused.getsockname()[1]
        os.environ.clear()
        os.environ.update(
            environment,
            HOME=str(self._home),
            PATH=f"{self._home}/env/bin:{self._home}/.local/bin:{environment['PATH']}",
            REGISTRY=url,
            SERVED=str(self._home.with_name("registry") / "git"),
            PORT=str(free_port),
            MAIL_PASSWORD="hunter2hunter2",
            MAVEN_OPTS=f"-Duser.home={self._home}",
        )
        for each in (self._home, self._saved):
            remove_tree(str(each))
        for name, text in (SETTINGS | {"project/.keep": ""}).items():
            (self._home / name).parent.mkdir(parents=True, exist_ok=True)
            (self._home / name).write_text(text.format(url))
        status, output = _bare(f"set -e\n{self._case.setup}", self._home / "project")
        if status:
            raise RuntimeError(f"The setup of {self._case.name!r} failed:\n{output}")
        subprocess.run(["cp", "-a", self._home, self._saved], check=True)

    async def expected(self) -> Result:
        bare = await self._run(Tier.NONE, None, writes=True)
        if bare.seen[0] != 0 or (bare.seen[2] and bare.seen[2][0]):
            raise RuntimeError(f"{self._case.name!r} fails outside the sandbox:\n{bare}")
        return bare

    async def grade(self, bare: Result, tier: Tier, *, writes: bool) -> str:
        hosts = (f"localhost:{self._port}",) * (self._case.online and writes)
        policy = Policy(network_hosts=hosts)
        first = await self._run(tier, policy, writes=writes)
        if first.seen == bare.seen:
            if first.report.denials:
                self.details.append(f"{tier}, writes={writes}: the same, with {first.report}")
            return (SAME, ASKED, EXPLAINED)[min(first.questions, 2)]
        self.details.append(f"{tier}, writes={writes}: {first}")
        denials, masked = first.report.denials, first.report.masked
        if not (denials or masked or first.report.reverted):
            return UNEXPLAINED if first.seen[0] else DIFFERENT
        offered = [(denial.field, denial.target) for denial in denials if denial.field]
        offered += [("paths", str(self._root / name)) for name in masked]
        for field, target in offered:
            value = target if field == "network_hosts" else Path(target)
            policy = replace(policy, **{field: (*getattr(policy, field), value)})
        as_write = any(d.takes_write_access or d.field not in ("paths", None) for d in denials)
        if offered or (as_write and not writes):
            second = await self._run(tier, policy, writes=writes or as_write)
            if second.seen == bare.seen:
                return OFFERED
            self.details.append(f"  and after the offer: {second}")
            return EXPLAINED
        return OUTSIDE if denials else EXPLAINED

    async def _run(self, tier: Tier, policy: Policy | None, *, writes: bool) -> Result:
        remove_tree(str(self._home))
        await anyio.run_process(["cp", "-a", self._saved, self._home])
        questions, case = [], self._case

        async def say_yes(*question) -> bool:
            questions.append(question)
            return True

        async def say_no(_) -> bool:
            return False

        bash = [shutil.which("bash"), "-c"]
        launch = Launch([*bash, case.command], "corpus", policy, "throwaway")
        if writes:
            asks = ("ask_secret", "keep_git_change", "use_git_key")
            launch = replace(launch, workspace="writable", **dict.fromkeys(asks, say_yes))
            launch = replace(launch, writes_git=writes_git(case.command), ask_host=say_no)
        workspace = Workspace(self._root.resolve())
        async with AsyncExitStack() as stack:
            sandbox = await stack.enter_async_context(aclosing(Sandbox(workspace, best=tier)))
            await sandbox.detect()
            if sandbox.tier != tier:
                raise RuntimeError(sandbox.advice)
            if script := case.job or case.service:
                server = Launch([*bash, script], "corpus", policy if case.job else None, "writable")
                await stack.enter_async_context(sandbox.spawn(replace(server, background=True)))
                await _until_it_listens(int(os.environ["PORT"]))
            process = await stack.enter_async_context(sandbox.spawn(launch))
            status, output = None, bytearray()
            with anyio.move_on_after(TIMEOUT_S):
                async for data in process.stdout:
                    output += data
                status = await process.wait()
            await process.stop()
            report = await process.report(text := readable(output))
        effect = _bare(case.check, self._root) if case.check else None
        return Result(
            (status, re.findall(case.shows, _NOISE.sub("", text)), effect),
            text,
            report,
            len(questions),
        )


async def _until_it_listens(port: int) -> None:
    with anyio.move_on_after(TIMEOUT_S):
        while not listeners(port):  # noqa: ASYNC110
            await anyio.sleep(0.05)
    await anyio.sleep(0.5)  # Postgres listens before it takes queries.


def _bare(script: str, folder: Path) -> tuple[int, str]:
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT_S,
    )
    return done.returncode, done.stdout
