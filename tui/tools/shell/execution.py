"""The one path of every shell command: its effect for the broker, its launch, and its result."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio
from anyio import to_thread

from tui.runtime.config.models import CustomTool, ShellTable
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.deny import DenyRules
from tui.runtime.protocol.effects import (
    ChangesGitSettings,
    Effect,
    OpensSecrets,
    ReachesHost,
    RunsCommand,
)
from tui.runtime.protocol.policy import Policy
from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import CallContext, Refusal
from tui.runtime.sandbox.launch import HostRequest, Launch, Process, Tier
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.util import network_log
from tui.runtime.util.timeout import UserClock
from tui.tools.shell.capture import Capture, Live
from tui.tools.shell.command import Command
from tui.tools.shell.outcomes import Ending, result_of

_AND_DOWNLOADS = "and the host that it names for its package downloads, if there is one"


@dataclass(frozen=True)
class Execution:
    """A command whose effect is settled. Nothing has run yet."""

    command: Command
    effect: RunsCommand
    context: CallContext
    store: ConfigStore
    sandbox: Sandbox
    output: Capture = field(default_factory=Capture)

    async def run(self) -> ToolResult:
        live = Live(self.context.output)
        self.context.output(live.flush)
        try:
            ending = await self.perform(live.write, anyio.CancelScope())
        finally:
            live.flush(final=True)
        return self.result(ending)

    def result(self, ending: Ending) -> ToolResult:
        from tui.runtime.bash import intent  # `settle` has loaded it.

        only_searches = bool(ending.report.masked) and intent.only_reads(self.command.text)
        return result_of(self.command, self.output, ending, self.context, only_searches)

    async def perform(self, watch: Callable[[bytes], None], stop: anyio.CancelScope) -> Ending:
        """Runs it to its end, its timeout or `stop`. Cancelling ends all its processes too."""
        clock = UserClock()
        status = None

        async def drain(process: Process) -> None:
            async for chunk in process.stdout:
                self.output.write(chunk)
                watch(chunk)

        async with self.sandbox.spawn(self._launch(clock, stop)) as process:
            async with anyio.create_task_group() as group:
                group.start_soon(drain, process)
                with stop, clock.limit(self.command.timeout_s):
                    status = await process.wait()
                if status is None:
                    await process.stop()
            report = await process.report(self.output.sample)
        return Ending(status, report, stopped=status is None and stop.cancel_called)

    def _launch(self, clock: UserClock, stop: anyio.CancelScope) -> Launch:
        command, policy = self.command, self.effect.policy
        if policy:
            policy = replace(policy, unwritable=(*policy.unwritable, *self.context.read_only))

        async def is_permitted(effect: Effect) -> bool:
            with clock.paused(), suppress(Refusal):
                if not stop.cancel_called:
                    await self.context.permit(effect)
                    return True
            return False

        async def ask_secret(path: Path, others: Sequence[Path]) -> bool:
            grants = (command.grant("paths", str(each)) for each in (path, *others))
            return await is_permitted(OpensSecrets(tuple(grants)))

        agreed: set[str] = set()

        async def ask_host(request: HostRequest) -> bool:
            host, port, granted = request.host, request.port, _table(self.store, command).policy
            if all(granted.allows_host(each, port) for each in (host, request.address or host)):
                return True  # It was granted after the command started.
            # An answer covers a registry's download host. A line in koda.toml names one host.
            registry = command.grant("network_hosts", request.named_by)
            if request.named_by in agreed or self.store.answers.has_grant(registry):
                return True
            entries = (network_log.address(host, port), *request.also)
            line, *also = (command.grant("network_hosts", entry) for entry in entries)
            shown = "\n".join((*entries, _AND_DOWNLOADS)) if request.may_be_registry else ""
            effect = ReachesHost(
                host, port, line, shown, tuple(also), request.registry, request.address
            )
            if is_allowed := await is_permitted(effect):
                agreed.update(entries)
            return is_allowed

        reads = command.access == "read"
        return Launch(
            argv=[shutil.which("bash") or "/bin/sh", *command.arguments],
            origin=f"tool:{command.tool.name}" if command.tool else command.origin,
            policy=policy,
            workspace="throwaway" if reads and policy else "writable",
            writes_git=self.effect.writes_git,
            background=command.background and not reads,
            writes_repository=self.store.repository_open,
            ask_secret=None if reads and not command.background else ask_secret,
            ask_host=None if reads else ask_host,
            keep_git_change=None if reads else lambda diff: is_permitted(ChangesGitSettings(diff)),
            use_git_key=is_permitted,
        )


def _table(store: ConfigStore, command: Command) -> ShellTable | CustomTool:
    """The command's grant as it is now."""
    if command.tool is None:
        return store.config.shell
    return next((t for t in store.config.tools if t.name == command.tool.name), command.tool)


async def settle(
    command: Command, context: CallContext, store: ConfigStore, sandbox: Sandbox
) -> Execution:
    def examine() -> Execution:
        from tui.runtime.bash import intent

        table = command.tool or store.config.shell
        name = command.tool.name if command.tool else ""
        effect = RunsCommand(command.shown, command.access, None, name)
        if command.access == "full" or not table.sandbox or sandbox.tier is Tier.NONE:
            return Execution(command, effect, context, store, sandbox)
        policy = table.policy
        if command.access == "read" and not command.tool:
            # A socket would let it change things through whatever listens there.
            granted = () if context.agent.is_subagent else (*policy.paths, *policy.write_paths)
            policy = Policy(tuple(path for path in granted if not path.is_socket()))
        writes_git = command.access == "write" and intent.writes_git(command.text)
        effect = replace(effect, policy=DenyRules(store).restrict(policy), writes_git=writes_git)
        return Execution(command, effect, context, store, sandbox)

    return await to_thread.run_sync(examine)
