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
from tui.runtime.permissions.hook_protocol import BLOCKING_STATUS, HookReply, read_reply
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.policy import Policy
from tui.runtime.protocol.questions import NO, YES, Choice, Question, confirm
from tui.runtime.sandbox.launch import HostRequest, Launch, Tier
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.util import network_log
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.naming import some
from tui.runtime.util.secrets import redact
from tui.runtime.util.text import one_line
from tui.runtime.util.timeout import UserClock

MAX_OUTPUT_BYTES = 2**20
DEFAULT_TIMEOUT_S = 600.0
_SHORTER_TIMEOUTS_S = {"UserPromptSubmit": 30.0, "SessionEnd": 1.5}


class HostAnswers:
    """The hosts that the user has let hooks reach in this session, or kept from them.

    Hooks that start with `uv run` or `npx` download their packages when they first run.
    """

    def __init__(self, bus: Bus) -> None:
        self._bus, self._one_at_a_time = bus, anyio.Lock()
        self._answers: dict[str, bool] = {}

    async def allows(self, hook: Hook, request: HostRequest) -> bool:
        target = network_log.address(request.host, request.port)
        needed = (target, request.address) if request.address else (target,)
        async with self._one_at_a_time:
            answers = [self._answers.get(each) for each in needed]
            if None not in answers or hook.event == "SessionEnd":  # the user is leaving
                return all(answers)
            hosts = dict.fromkeys((target, *request.also))
            note = f"The {hook.event} hook `{one_line(hook.command, 80)}` is connecting to it."
            if request.address:
                note += f" It is at {request.address}, an address on a private network."
            what = f"the {request.registry} registry" if request.registry else target
            question = Question(
                f"Let hooks connect to {what}?",
                (Choice(YES.key, "Yes, in this session", meaning="allow_always"), NO),
                "\n".join(hosts),
                note=redact(f"{note} To grant it for good, add it to that hook's network_hosts."),
            )
            is_allowed = await confirm(self._bus.ask, question)
            self._answers |= dict.fromkeys((*hosts, *needed), is_allowed)
            return is_allowed


async def run_hook(
    hook: Hook,
    payload: Json,
    store: ConfigStore,
    sandbox: Sandbox,
    hosts: HostAnswers,
    *,
    may_write: bool,
) -> HookReply:
    seconds = hook.timeout_s or _SHORTER_TIMEOUTS_S.get(hook.event, DEFAULT_TIMEOUT_S)
    stdout, stderr, status = bytearray(), bytearray(), None
    clock = UserClock()

    async def ask_host(request: HostRequest) -> bool:
        with clock.paused():
            return await hosts.allows(hook, request)

    try:
        launch = await to_thread.run_sync(_launch, hook, payload, store, sandbox, may_write)
        if store.options.attended:
            launch = replace(launch, ask_host=ask_host)
        async with sandbox.spawn(launch) as process:
            assert process.stdin and process.stderr
            async with anyio.create_task_group() as pipes:
                pipes.start_soon(_send, process.stdin, json.dumps(payload).encode() + b"\n")
                pipes.start_soon(_collect, process.stdout, stdout)
                pipes.start_soon(_collect, process.stderr, stderr)
                with clock.limit(seconds):
                    status = await process.wait()
                if status is None:
                    await process.stop()
            report = await process.report(stderr.decode(errors="replace"))
    except (KodaError, OSError) as error:
        return HookReply(failure=f"could not start: {explain(error)}")
    if status is None:
        return HookReply(failure=f"timed out after {seconds:g} s")
    said = stderr.decode(errors="replace")
    # When uv can't download a script's packages, it exits with the status that means "refused".
    unreached = (d.target.rsplit(":", 1)[0] for d in report.denials if d.field == "network_hosts")
    if status == BLOCKING_STATUS and any(f"://{host}" in said for host in unreached):
        reply = HookReply(failure=f"could not start: {one_line(said, 300)}")
    else:
        reply = read_reply(status, stdout.decode(errors="replace"), said)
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
