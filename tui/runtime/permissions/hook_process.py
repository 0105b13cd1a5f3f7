"""Runs one hook in the sandbox, with its own grant."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio
from anyio import to_thread
from anyio.abc import ByteReceiveStream, ByteSendStream

from tui.runtime.config.models import Hook
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.deny import DenyRules, project_dir
from tui.runtime.permissions.hook_protocol import Reply, read_reply
from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.launch import Launch, Tier
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.naming import some

MAX_OUTPUT_BYTES = 2**20
DEFAULT_TIMEOUT_S = 600.0
_SHORTER_TIMEOUTS_S = {"UserPromptSubmit": 30.0, "SessionEnd": 1.5}


async def run_hook(
    hook: Hook, payload: Json, store: ConfigStore, sandbox: Sandbox, *, may_write: bool
) -> Reply:
    seconds = hook.timeout_s or _SHORTER_TIMEOUTS_S.get(hook.event, DEFAULT_TIMEOUT_S)
    stdout, stderr, status = bytearray(), bytearray(), None
    try:
        launch = await to_thread.run_sync(_launch, hook, payload, store, sandbox, may_write)
        async with sandbox.spawn(launch) as process:
            assert process.stdin and process.stderr
            async with anyio.create_task_group() as pipes:
                pipes.start_soon(_send, process.stdin, json.dumps(payload).encode() + b"\n")
                pipes.start_soon(_collect, process.stdout, stdout)
                pipes.start_soon(_collect, process.stderr, stderr)
                with anyio.move_on_after(seconds):
                    status = await process.wait()
                if status is None:
                    await process.stop()
            report = await process.report(stderr.decode(errors="replace"))
    except (KodaError, OSError) as error:
        return Reply(failure=f"could not start: {explain(error)}")
    if status is None:
        return Reply(failure=f"timed out after {seconds:g} s")
    reply = read_reply(status, stdout.decode(errors="replace"), stderr.decode(errors="replace"))
    if not report.denials:
        return reply
    denied = some([f"{denial.target} {denial.reason}" for denial in report.denials])
    note = f"Denied by the sandbox: {denied}. Its [[hook]] entry can grant paths and hosts."
    if reply.failure:
        return replace(reply, failure=f"{reply.failure}. {note}")
    return replace(reply, message=f"{reply.message} {note}".strip())


def _launch(
    hook: Hook, payload: Json, store: ConfigStore, sandbox: Sandbox, may_write: bool
) -> Launch:
    if policy := _policy(hook, store, sandbox, may_write):
        policy = replace(policy, paths=(*policy.paths, Path(payload["transcript_path"])))
    folder = str(project_dir(store))
    return Launch(
        [shutil.which("bash") or "/bin/sh", "-c", "--", hook.command],
        f"hook:{hook.event}",
        policy,
        "writable" if may_write or policy is None else "throwaway",
        env={"CLAUDE_PROJECT_DIR": folder, "KODA_PROJECT_DIR": folder},
        pipes=True,
        writes_repository=store.repository_open,
    )


def _policy(hook: Hook, store: ConfigStore, sandbox: Sandbox, may_write: bool) -> Policy | None:
    """A hook that must change nothing is confined even if its entry has `sandbox = false`."""
    has_sandbox = sandbox.tier is not Tier.NONE
    if store.options.no_sandbox:
        return None
    if not hook.sandbox and (may_write or not has_sandbox or hook.event == "Notification"):
        return None
    policy = hook.policy
    if not may_write and hook.event != "Notification":
        readable = (path for path in (*policy.paths, *policy.write_paths) if not path.is_socket())
        policy = replace(policy, paths=tuple(readable), write_paths=())
    return DenyRules(store).restrict(policy)


async def _send(stream: ByteSendStream, data: bytes) -> None:
    """A hook need not read its input."""
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
        async with stream:
            await stream.send(data)


async def _collect(stream: ByteReceiveStream, kept: bytearray) -> None:
    async for chunk in stream:
        kept += chunk[: MAX_OUTPUT_BYTES - len(kept)]
