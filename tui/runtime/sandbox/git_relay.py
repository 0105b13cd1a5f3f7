"""Lets an approved git command sign, and reach remotes, without seeing the user's private keys.

In the sandbox, git is set to call `git/shim.py` wherever it would need a key. The shim sends its
request over a socket that only this launch can reach, and `keys.py` carries it out.
"""

import json
import os
import shlex
import shutil
import socket
import sys
import sysconfig
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from tui.runtime.sandbox.git import repos, settings
from tui.runtime.sandbox.git.keys import GitKeys, KeyRequest
from tui.runtime.sandbox.helper.wire import within
from tui.runtime.sandbox.host_files import own_folders, trace
from tui.runtime.sandbox.launch import Launch
from tui.runtime.sandbox.view.layout import VISIBLE, Layout
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.text import read_settings
from tui.runtime.workspace.workspace import Workspace

MAX_REQUEST_BYTES = 4 * 2**20
_PROGRAMS = ("gpg", "ssh-keygen", "ssh", "credential", "receive-pack", "upload-pack")


@asynccontextmanager
async def relaying(
    launch: Launch, layout: Layout, workspace: Workspace, scratch: Path
) -> AsyncIterator[None]:
    """Adds the relay to the layout, which must not have been started yet, and serves it."""
    if not (launch.writes_git and launch.use_git_key and launch.policy):
        yield
        return
    failure = None
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
        listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        keys = await to_thread.run_sync(_prepare, launch, layout, workspace, folder, listener)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_accept, listener, keys, tasks)
            try:
                yield
            except Exception as error:  # It is raised below, outside any exception group.
                failure = error
            tasks.cancel_scope.cancel()
    if failure:
        raise failure


def _prepare(
    launch: Launch, layout: Layout, workspace: Workspace, folder: Path, listener: socket.socket
) -> GitKeys:
    (shown := folder / "bin").mkdir()
    shutil.copyfile(Path(__file__).parent / "git" / "shim.py", shown / "shim.py")
    python = os.path.realpath(sys.executable)
    for program in _PROGRAMS:
        command = shlex.join([python, "-IS", f"{shown}/shim.py", str(shown), program])
        (shown / program).write_text(f'#!/bin/sh\nexec {command} "$@"\n', errors="surrogateescape")
        (shown / program).chmod(0o700)
    _bind(listener, shown)
    layout.view.show([shown, python, *_python_library()])
    layout.view.layers[f"{shown}/socket"] = "socket"

    writable = [path for path, kind in layout.view.layers.items() if kind == "write"]
    writable += [str(workspace.top), *own_folders(), *layout.private.get("/tmp", ())]
    chosen = {
        "gpg.program": f"{shown}/gpg",
        "gpg.ssh.program": f"{shown}/ssh-keygen",
        "credential.helper": f"!{shlex.quote(f'{shown}/credential')}",
    }
    remotes = set()
    for name, path in _remotes_on_disk(workspace, writable):
        remotes.add(path)
        chosen[f"remote.{name}.receivepack"] = shlex.quote(f"{shown}/receive-pack")
        if layout.view.at(path) not in VISIBLE:
            chosen[f"remote.{name}.uploadpack"] = shlex.quote(f"{shown}/upload-pack")
    layout.env["GIT_CONFIG_PARAMETERS"] = repos.config_parameters(chosen, layout.env)
    layout.env |= {"GIT_SSH_COMMAND": shlex.quote(f"{shown}/ssh"), "GIT_SSH_VARIANT": "ssh"}
    return GitKeys(launch, workspace.root, folder, writable, remotes)


def _bind(listener: socket.socket, folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:  # A socket's path may be no longer than about 100 bytes.
        short = f"/proc/self/fd/{descriptor}" if sys.platform == "linux" else folder
        listener.bind(f"{short}/socket")
    finally:
        os.close(descriptor)
    listener.listen()
    listener.setblocking(False)


def _python_library() -> Iterator[Path]:
    prefix = Path(sys.base_prefix)
    yield prefix if sysconfig.get_config_var("PYTHONFRAMEWORK") else Path(os.__file__).parent
    yield from prefix.glob("lib/libpython*")


def _remotes_on_disk(workspace: Workspace, writable: list[str]) -> Iterator[tuple[str, str]]:
    """Those that no command can have written, since a push runs their hooks."""
    found: list[settings.Setting] = []
    for config in repos.Repository(f"{workspace.top}/.git").configs:
        with suppress(ValueError):
            found += settings.parse(read_settings(config))
    for section, name, key, url in found:
        if section == "remote" and name and key in ("url", "pushurl") and url:
            real, _ = trace(os.path.join(workspace.top, url.removeprefix("file://")))
            tried = [os.path.realpath(real + suffix) for suffix in ("", "/.git", ".git")]
            is_safe = not any(within(a, b) or within(b, a) for a in tried for b in writable)
            if is_safe and os.path.isdir(real):
                yield name, real


async def _accept(listener: socket.socket, keys: GitKeys, tasks: TaskGroup) -> None:
    while True:
        await anyio.wait_readable(listener)
        with suppress(OSError):
            tasks.start_soon(_serve, listener.accept()[0], keys)


async def _serve(shim: socket.socket, keys: GitKeys) -> None:
    with shim, ExitStack() as cleanup, suppress(OSError):
        shim.setblocking(False)
        await anyio.wait_readable(shim)
        _, streams, _, _ = socket.recv_fds(shim, 1, 3)
        for stream in streams:
            os.set_inheritable(stream, False)
            cleanup.callback(os.close, stream)
        try:
            reply = await keys.use(KeyRequest.model_validate_json(await _line(shim)), streams)
        except (KodaError, OSError, ValueError) as error:
            reply = (1, "", f"koda: {explain(error)}\n")
        unsent = json.dumps(reply).encode()
        while unsent:
            await anyio.wait_writable(shim)
            unsent = unsent[shim.send(unsent) :]


async def _line(shim: socket.socket) -> bytearray:
    line = bytearray()
    while not line.endswith(b"\n"):
        await anyio.wait_readable(shim)
        if not (more := shim.recv(2**16)) or len(line) > MAX_REQUEST_BYTES:
            raise KodaError("The request is incomplete or too long.")
        line += more
    return line
