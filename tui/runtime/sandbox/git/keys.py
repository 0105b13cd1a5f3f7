"""Uses the user's keys and logins for a sandboxed git command, outside the sandbox.

A request comes from the command, so nothing in it is trusted. Each program is started with
arguments that are built here, from the user's own settings, and only after an approval.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

import anyio
from pydantic import BaseModel

from tui.runtime.protocol.effects import UsesGitKey
from tui.runtime.sandbox.helper.wire import within
from tui.runtime.sandbox.host_files import trace
from tui.runtime.sandbox.launch import Launch
from tui.runtime.util import network_log
from tui.runtime.util.errors import KodaError
from tui.runtime.util.secrets import remember

Reply = tuple[int, str, str]  # the exit status, the output as Latin-1, and the errors
_COMMIT_OR_TAG = re.compile(r"(tree|object) [0-9a-f]{40,64}\n")
_SSH_CALL = re.compile(
    r"(?:-o\0SendEnv=GIT_PROTOCOL\0)?(?P<options>(?:-[46]\0)?(?:-p\0(?P<port>\d{1,5})\0)?)"
    r"(?P<login>(?:\w[\w.-]*@)?(?P<host>\w[\w.-]*))\0"
    r"(?P<command>git-(?P<service>receive|upload)-pack '(?P<path>[\w~/][\w.~+@/ -]*)')",
    re.ASCII,
)
# All that a repository's own core.sshCommand may say, since a command could have written it.
_CHOOSES_A_KEY = re.compile(r"ssh( -i [\w~/][\w.@~/-]*| -o IdentitiesOnly=yes| -F /dev/null)*")
_HOST = re.compile(r"\w[\w.-]*(:\d{1,5})?", re.ASCII)


class KeyRequest(BaseModel, frozen=True):
    program: Literal["gpg", "ssh-keygen", "ssh", "credential", "receive-pack", "upload-pack"]
    arguments: list[str]
    data: str  # bytes, as Latin-1
    key: str
    protocol: str


class GitKeys:
    def __init__(
        self,
        launch: Launch,
        root: Path,
        private: Path,
        writable: Collection[str],
        remotes: Collection[str],
    ) -> None:
        """`private` is a folder that the command can't see. `remotes` are repositories on disk."""
        self._launch, self._root, self._private, self._remotes = launch, root, private, remotes
        self._answers: dict[tuple[str, str], bool] = {}
        self._asking = anyio.Lock()

        def is_safe(folder: str) -> bool:
            real, links = trace(folder)
            return not any(within(place, top) for place in (real, *links) for top in writable)

        folders = [each for each in os.get_exec_path() if each.startswith("/") and is_safe(each)]
        # Without a terminal, no prompt for a passphrase can draw over the console.
        self._env = {name: value for name, value in os.environ.items() if name != "GPG_TTY"}
        self._env |= {"PATH": os.pathsep.join(folders) or os.defpath, "GIT_TERMINAL_PROMPT": "0"}

    async def use(self, request: KeyRequest, streams: Sequence[int]) -> Reply:
        match request.program:
            case "gpg" | "ssh-keygen":
                return await self._sign(request)
            case "credential":
                return await self._log_in(request)
            case "ssh":
                argv = await self._over_ssh(request)
            case _:
                argv = await self._on_disk(request)
        stdin, stdout, stderr = streams
        protocol = {"GIT_PROTOCOL": "version=2"} if request.protocol == "version=2" else {}
        async with await anyio.open_process(
            argv,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd="/",
            env=self._env | protocol,
            start_new_session=True,
        ) as process:
            return await process.wait(), "", ""

    async def _sign(self, request: KeyRequest) -> Reply:
        key, data = request.key, request.data.encode("latin-1")
        if not _COMMIT_OR_TAG.match(request.data) or not key.isprintable():
            raise KodaError("Only a commit or a tag can be signed from the sandbox.")
        await self._approve(UsesGitKey("sign", key, data.decode(errors="replace")))
        chosen = await self._settings()
        if request.program == "gpg":
            program = chosen.get("gpg.openpgp.program") or chosen.get("gpg.program", "gpg")
            return await self._run([program, "--status-fd=2", "-bsau", key], data)
        with tempfile.TemporaryDirectory(dir=self._private) as folder:
            await (file := anyio.Path(folder, "data")).write_bytes(data)
            if key.startswith("key::"):  # a public key, whose private half is in the SSH agent
                await anyio.Path(folder, "key").write_text(key.removeprefix("key::") + "\n")
                key = f"{folder}/key"
            program = chosen.get("gpg.ssh.program", "ssh-keygen")
            argv = [program, "-Y", "sign", "-n", "git", "-f", key, str(file)]
            status, _, errors = await self._run(argv)
            signature = b"" if status else await file.with_suffix(".sig").read_bytes()
            return status, signature.decode("latin-1"), errors

    async def _log_in(self, request: KeyRequest) -> Reply:
        """The command can read a login this way, but it can't store or erase one."""
        asked = dict(line.partition("=")[::2] for line in request.data.split("\n"))
        host, user = asked.get("host", ""), asked.get("username", "")
        is_plain = asked.get("protocol") == "https" and _HOST.fullmatch(host) and user.isprintable()
        if request.arguments != ["get"] or not is_plain:
            return 0, "", ""
        helpers = ["git", "config", "--get-urlmatch", "credential.helper", f"https://{host}"]
        if not (await self._run(helpers))[1].strip():
            return 0, "", ""
        await self._approve(UsesGitKey("login", host))
        wanted = f"protocol=https\nhost={host}\n" + f"username={user}\n" * bool(user)
        status, login, errors = await self._run(["git", "credential", "fill"], wanted.encode())
        given = re.findall(r"(?m)^(username|password)=(.*)$", login)
        remember(dict(given).get("password", ""))
        return status, "".join(f"{name}={value}\n" for name, value in given), errors

    async def _over_ssh(self, request: KeyRequest) -> list[str]:
        if not (call := _SSH_CALL.fullmatch("\0".join(request.arguments))):
            raise KodaError('From the sandbox, ssh is for fetch and push. Use access="full".')
        port = f" (port {call['port']})" if call["port"] else ""
        action: Literal["push", "fetch"] = "push" if call["service"] == "receive" else "fetch"
        await self._approve(UsesGitKey(action, f"{call['login']}:{call['path']}{port}"))
        chosen = await self._settings()
        ssh = os.environ.get("GIT_SSH_COMMAND") or chosen.get("core.sshcommand")
        ssh = ssh or shlex.quote(os.environ.get("GIT_SSH") or "ssh")
        target = network_log.address(call["host"], int(call["port"] or 22))
        network_log.record(self._launch.origin, target, note=f"git {action} over ssh")
        options = ["-o", "BatchMode=yes", "-o", "SendEnv=GIT_PROTOCOL"]
        options += call["options"].split("\0")[:-1]
        return [
            "/bin/sh",
            "-c",
            f'exec {ssh} "$@"',
            "ssh",
            *options,
            call["login"],
            call["command"],
        ]

    async def _on_disk(self, request: KeyRequest) -> list[str]:
        (given,) = request.arguments
        if (path := trace(given)[0]) not in self._remotes:
            raise KodaError(f"{given} was not one of the remotes when this command started.")
        is_push = request.program == "receive-pack"
        await self._approve(UsesGitKey("push" if is_push else "fetch", path))
        return [self._find("git"), request.program, path]

    async def _approve(self, effect: UsesGitKey) -> None:
        """One answer holds for the whole command, as for each commit of a rebase."""
        assert self._launch.use_git_key
        async with self._asking:
            if (use := (effect.action, effect.target)) not in self._answers:
                self._answers[use] = await self._launch.use_git_key(effect)
        if not self._answers[use]:
            raise KodaError(f"The user did not approve this ({effect.action}: {effect.target}).")

    async def _settings(self) -> dict[str, str]:
        """The user's and the system's. The command may have changed the repository's just now."""
        argv = ["git", "-C", str(self._root), "config", "--list", "--show-scope", "-z"]
        fields = os.fsdecode((await self._run(argv))[1].encode("latin-1")).split("\0")
        chosen = {}
        for scope, setting in zip(fields[::2], fields[1::2], strict=False):
            name, _, value = setting.partition("\n")
            if scope not in ("local", "worktree") or (
                name == "core.sshcommand" and _CHOOSES_A_KEY.fullmatch(value)
            ):
                chosen[name] = value
        return chosen

    async def _run(self, argv: Sequence[str], data: bytes = b"") -> Reply:
        done = await anyio.run_process(
            [self._find(argv[0]), *argv[1:]],
            input=data or None,
            stdin=None if data else subprocess.DEVNULL,
            check=False,
            cwd="/",
            env=self._env,
            start_new_session=True,
        )
        return done.returncode, done.stdout.decode("latin-1"), done.stderr.decode(errors="replace")

    def _find(self, program: str) -> str:
        program = os.path.expanduser(program)
        is_relative = "/" in program and not program.startswith("/")
        if is_relative or not (found := shutil.which(program, path=self._env["PATH"])):
            raise KodaError(f"{program} was not found outside the workspace.")
        return found
