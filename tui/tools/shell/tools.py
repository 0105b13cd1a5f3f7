"""The tools that run shell commands: `run_command`, `job`, custom tools, and the user's `!`."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from anyio import to_thread
from pydantic import Field

from tui.runtime.bash.guards import check_passable
from tui.runtime.config.models import MAX_TIMEOUT_S, Config
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol.effects import Access
from tui.runtime.protocol.events import Emit
from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.tool import Action, Availability, CallContext, Refusal, Tool, ToolError
from tui.runtime.sandbox.launch import Tier
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.util.secrets import MARKER
from tui.tools.define import Arguments, builtin
from tui.tools.files.redactions import MARKER_REFUSED
from tui.tools.files.seen import has_seen_redaction
from tui.tools.shell.command import Command
from tui.tools.shell.custom import custom_tool, describe_grant
from tui.tools.shell.jobs import END_WAIT_S, NEW_OUTPUT_WAIT_S, JobAction, Jobs
from tui.tools.shell.user_shell import bash_arguments

_RUN = "Run a bash command in the project root, with no stdin."
_ACCESS = (
    ' access: "read" runs unasked, offline, and {}: use it for tests, linters,'
    ' git log. "write" (default, unless it only reads) asks.'
    ' "full" leaves the sandbox (docker, sudo).'
)
_READ_ONLY = " It is offline and {}."
_BACKGROUND = " background: for servers; returns a job id."


class RunArguments(Arguments):
    command: str
    access: Access | None = None
    timeout_s: float | None = Field(None, gt=0, le=MAX_TIMEOUT_S)
    background: bool = False


class PlanArguments(RunArguments):
    access: Access = "read"  # Any other is valid here, so that the broker gets to refuse it.


class UserArguments(Arguments):
    command: str


class JobArguments(Arguments):
    id: int
    action: JobAction = "output"
    wait_s: float | None = Field(None, ge=0, le=MAX_TIMEOUT_S)


class Shell:
    def __init__(self, store: ConfigStore, sandbox: Sandbox, emit: Emit) -> None:
        self._store = store
        self._sandbox = sandbox
        self.jobs = Jobs(emit)
        self.user_shell = builtin("shell", "The user's own command.", UserArguments, self._as_user)
        self._built: tuple[Config, Tier, tuple[Tool, ...]] | None = None

    def tools(self) -> tuple[Tool, ...]:
        config, tier = self._store.config, self._sandbox.tier
        if not self._built or self._built[0] is not config or self._built[1] is not tier:
            has_sandbox = tier is not Tier.NONE
            sandboxed = has_sandbox and config.shell.sandbox
            custom = (custom_tool(t, self._action, has_sandbox=has_sandbox) for t in config.tools)
            self._built = (
                config,
                tier,
                (self._run_tool(sandboxed), self._job_tool(sandboxed), *custom),
            )
        return self._built[2]

    async def run(self) -> None:
        """Hosts background jobs until it is cancelled."""
        await self.jobs.run()

    async def forget(self) -> None:
        await self.jobs.clear()

    def _run_tool(self, sandboxed: bool) -> Tool:
        table = self._store.config.shell
        writes = "discards writes" if self._sandbox.tier is Tier.NAMESPACES else "cannot write"
        tool = builtin(
            "run_command",
            _RUN + (_ACCESS.format(writes) if sandboxed else "") + _BACKGROUND,
            RunArguments,
            self._prepare,
            asks='unless access is "read"' if sandboxed else "yes",
            details=tuple(describe_grant(table, 'writable, unless access is "read"', sandboxed)),
            summary=lambda arguments: str(arguments.get("command", "")),
        )
        if not sandboxed:
            return tool
        reading = _RUN + _READ_ONLY.format(writes)
        in_plan = self._reading_tool(reading + _BACKGROUND, self._prepare, tool)
        in_subagent = self._reading_tool(reading, self._for_subagent, tool)
        for name in ("access", "background"):
            del in_subagent.spec.parameters["properties"][name]
        parallel = partial(_is_quick_read, "write")
        return replace(tool, in_plan=in_plan, in_subagent=in_subagent, parallel=parallel)

    @staticmethod
    def _reading_tool(
        description: str,
        prepare: Callable[[RunArguments, CallContext], Awaitable[Action]],
        full: Tool,
    ) -> Tool:
        tool = builtin(
            full.name,
            description,
            PlanArguments,
            prepare,
            availability=Availability.PLAN,
            summary=full.summary,
            parallel=partial(_is_quick_read, "read"),
        )
        tool.spec.parameters["properties"]["access"]["enum"] = ["read"]
        return tool

    def _job_tool(self, sandboxed: bool) -> Tool:
        def tool(*, in_plan: bool) -> Tool:
            return builtin(
                "job",
                "Get a background job's new output, wait for its end, or stop it.",
                JobArguments,
                partial(self._prepare_job, in_plan),
                summary=lambda given: f"{given.get('action') or 'output'} {given.get('id', '')}",
            )

        return replace(tool(in_plan=False), in_plan=tool(in_plan=True) if sandboxed else None)

    async def _prepare(self, arguments: RunArguments, context: CallContext) -> Action:
        usual = math.inf if arguments.background else self._store.config.shell.timeout_s
        access = arguments.access or "write"
        command = _command(arguments.command, access, arguments.timeout_s or usual)
        is_sandboxed = self._sandbox.tier is not Tier.NONE and self._store.config.shell.sandbox
        may_infer = is_sandboxed and not arguments.access and not arguments.background
        if may_infer and await to_thread.run_sync(_only_reads, command.text):
            command = replace(command, access="read")
        if command.access != "read" and MARKER in command.text and has_seen_redaction(context):
            raise ToolError(f"Not run. {MARKER_REFUSED} Leave it out of the command.")
        return await self._action(replace(command, background=arguments.background), context)

    async def _for_subagent(self, arguments: RunArguments, context: CallContext) -> Action:
        if arguments.access != "read" or arguments.background:
            raise Refusal('A subagent runs only commands with access "read", and starts no job.')
        return await self._prepare(arguments, context)

    async def _as_user(self, arguments: UserArguments, context: CallContext) -> Action:
        command = _command(arguments.command, "full", MAX_TIMEOUT_S)
        command = replace(command, arguments=bash_arguments(command.text), origin="user")
        return replace(await self._action(command, context), effect=None)

    async def _action(self, command: Command, context: CallContext) -> Action:
        from tui.tools.shell.execution import settle  # A first reply does not need it.

        execution = await settle(command, context, self._store, self._sandbox)
        if not command.background:
            return Action(execution.effect, execution.run)
        self.jobs.check_room()
        return Action(execution.effect, partial(self.jobs.start, execution))

    async def _prepare_job(self, in_plan: bool, arguments: JobArguments, _: CallContext) -> Action:
        job = self.jobs.find(arguments.id)
        if in_plan and arguments.action == "stop" and job.access != "read":
            raise Refusal('Plan mode stops only jobs that were started with access="read".')

        usual = END_WAIT_S if arguments.action == "wait" else NEW_OUTPUT_WAIT_S
        wait_s = usual if arguments.wait_s is None else arguments.wait_s
        return Action(None, partial(job.read, wait_s, arguments.action))


def _only_reads(script: str) -> bool:
    from tui.runtime.bash.intent import only_reads  # A first reply does not need the parser.

    return only_reads(script)


def _command(text: str, access: Access, timeout_s: float) -> Command:
    if not text.strip():
        raise ToolError("Not run: the command is empty.")
    try:
        check_passable(text, "the command")
    except ValueError as error:
        raise ToolError(f"Not run: {error}.") from None
    return Command(("-c", "--", text), text, text, access, timeout_s)


def _is_quick_read(default: Access, arguments: Json) -> bool:
    return (arguments.get("access") or default) == "read" and not arguments.get("background")
