"""Turns a `[[tools]]` table into a tool."""

import json
from collections.abc import Awaitable, Callable, Iterator

from tui.runtime.config.models import CustomTool, ShellTable
from tui.runtime.protocol.messages import Json, ToolSpec
from tui.runtime.protocol.tool import Action, CallContext, Tool, ToolError
from tui.runtime.util.text import one_line
from tui.tools.shell.command import Command


def custom_tool(
    entry: CustomTool,
    action_for: Callable[[Command, CallContext], Awaitable[Action]],
    *,
    has_sandbox: bool,
) -> Tool:
    from tui.runtime.bash.template import compile_template  # loads the parser

    template = compile_template(entry.command, entry.args)
    reads, sandboxed = entry.mutating is False, has_sandbox and entry.sandbox

    async def prepare(arguments: Json, context: CallContext) -> Action:
        try:
            values = _values(entry, arguments)
            template.check(values)
        except ValueError as error:
            raise ToolError(f"Not run: {error}.") from None
        command = Command(
            template.shell_arguments(values),
            template.standalone(values),
            template.show(values),
            "read" if reads else "write",
            entry.timeout_s,
            entry,
        )
        return await action_for(command, context)

    def summary(arguments: Json) -> str:
        given = {name: arguments[name] for name in entry.args if name in arguments}
        pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in given.items())
        return " ".join(pairs) or template.command

    workspace = "changes are discarded" if reads else "writable"
    schema: Json = {"type": "object", "properties": {n: {"type": "string"} for n in entry.args}}
    if entry.args:
        schema["required"] = list(entry.args)
    return Tool(
        ToolSpec(entry.name, entry.description, schema),
        prepare,
        source="custom",
        asks="no" if reads else "yes",
        details=(("command", template.command), *describe_grant(entry, workspace, sandboxed)),
        summary=summary,
        parallel=lambda _: reads and sandboxed and not entry.write_paths,
    )


def _values(entry: CustomTool, arguments: Json) -> dict[str, str]:
    faults = [f"{name} is missing" for name in entry.args if arguments.get(name) is None]
    faults += (f"{one_line(name, 64)} is unknown" for name in arguments if name not in entry.args)
    faults += (
        f"{name} must be one string, number or boolean"
        for name in entry.args
        if isinstance(arguments.get(name), list | dict)
    )
    if faults:
        takes = ", ".join(entry.args) or "no arguments"
        raise ValueError(f"{'; '.join(faults)}. {entry.name} takes: {takes}")
    return {n: v if isinstance(v, str) else json.dumps(v) for n, v in arguments.items()}


def describe_grant(
    table: CustomTool | ShellTable, workspace: str, sandboxed: bool
) -> Iterator[tuple[str, str]]:
    """Lines for /tools."""
    if sandboxed:
        yield "workspace", workspace
        for field in ("paths", "write_paths", "network_hosts"):
            yield field, ", ".join(getattr(table, field)) or "none"
    else:
        yield "sandbox", "none: it can do all that you can"
    yield "timeout", f"{table.timeout_s:g} s"
