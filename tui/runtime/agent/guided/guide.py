"""Takes a small model through a request: what kind it is, where the code is, and the new code.

Left to choose its own calls, such a model guesses at paths and stops before the work is done. Here
koda makes the calls, from the agent's own offer, and the model answers one question at a time.
"""

import re
from dataclasses import replace

from tui.runtime.agent.guided import questions
from tui.runtime.agent.guided.editing import Editor
from tui.runtime.agent.guided.finding import Finder
from tui.runtime.agent.guided.project import Project
from tui.runtime.agent.guided.ranking import best_fitting
from tui.runtime.agent.guided.steps import Call, Steps, Stopped
from tui.runtime.agent.guided.task import Task
from tui.runtime.permissions.offer import Offer
from tui.runtime.protocol.messages import AssistantMessage, Json, ToolSpec
from tui.runtime.protocol.results import as_told
from tui.runtime.util.text import clip, one_line

__all__ = ["Project", "Steps", "Task", "answer"]

MAX_TOOLS_LISTED = 8
MAX_TOOL_CALLS = 4
MAX_RESULT_CHARS = 2500
# Listed always, these would be chosen for any request that speaks of searching or fetching.
_WEB_TOOLS = {
    "web_fetch": re.compile(r"https?://"),
    "web_search": re.compile(
        r"\b((on|search) the web|a web search|online|internet|google)\b", re.IGNORECASE
    ),
}
# A small model takes a bare complaint for a question, and explains the fault instead of mending it.
_COMPLAINT = re.compile(
    r"(?!\W*(wh|how|explain|tell|show|describe|i don't (understand|know)))[^?]*"
    r"\b(should|must|\w+n't|cannot|crash\w*|wrong|broken|fails)\b[^?]*",
    re.IGNORECASE,
)
_SHELL = ToolSpec(
    "run_command",
    "Run a bash command in the project's folder.",
    {"properties": {"command": {"type": "string"}}, "required": ["command"]},
)


async def answer(
    steps: Steps, project: Project, task: Task, *, is_plan: bool, schema: Json | None
) -> AssistantMessage:
    """After a change, the answer is koda's own report, so it can claim nothing that is untrue."""
    while True:
        try:
            kind, task = await _use_tools(steps, task, is_schema_retry=bool(schema))
            report = "" if kind == "question" else await Editor(steps, project, task).change(kind)
            break
        except Stopped as stop:
            if not stop.instruction:
                report = str(stop)
                break
            task = replace(task, request=f"{task.request}\nCorrection: {stop.instruction}")
    if report and not schema:
        return steps.say(report)
    context = (
        [report] if report else [] if task.results else await Finder(steps, project, task).context()
    )
    asked = questions.answer(context, task.in_full, is_plan=is_plan, schema=schema)
    return await steps.answer(asked, task.images)


async def _use_tools(steps: Steps, task: Task, *, is_schema_retry: bool) -> tuple[str, Task]:
    """Makes the calls that the request needs first. Returns what kind of work is left."""
    can_edit = {"read_file", "edit_file"} <= set(steps.offer.names)
    if task.is_answered:
        return "edit" if can_edit and not is_schema_retry else "question", task
    tools, made = _tools(steps.offer, task.request), list[Call]()
    listed = {
        name: questions.KINDS.get(name) or one_line(t.description, 160) for name, t in tools.items()
    }
    while len(made) < MAX_TOOL_CALLS:
        usual = questions.AFTER_A_CALL if made else questions.KINDS
        usable = (name for name in usual if name == "question" or (can_edit and name != "command"))
        kinds = {name: usual[name] for name in usable} | listed
        asked = questions.kind(kinds, task.in_short, "\n\n".join(task.results))
        kind, *_ = await steps.pick(asked, list(kinds)) if len(kinds) > 1 else kinds
        if not (tool := tools.get(kind)):
            is_complaint = can_edit and not made and _COMPLAINT.fullmatch(task.request[:1000])
            return "edit" if kind == "question" and is_complaint else kind, task
        asked = questions.arguments(tool, task.in_full)
        takes_none = asked.schema and asked.schema.get("properties") == {}
        call: Call = (tool.name, {} if takes_none else await steps.fill(asked))
        if call in made:
            break
        made.append(call)
        if tool is not _SHELL:  # Offered again, it is called again, to no purpose.
            del listed[kind]
        result = clip(as_told(await steps.call(call)), MAX_RESULT_CHARS)
        said = f"You ran {tool.name} with {call[1]}. Its result:\n{result}"
        task = replace(task, results=(*task.results, said))
    return "question", task


def _tools(offer: Offer, request: str) -> dict[str, ToolSpec]:
    """The shell, and those of the other tools whose words fit the request best."""
    web = [name for name, cue in _WEB_TOOLS.items() if cue.search(request)]
    specs = [tool.spec for tool in offer.tools if tool.source != "built-in" or tool.name in web]
    texts = [f"{spec.name} {spec.description}" for spec in specs]
    chosen = (specs[at] for at in best_fitting(request, texts, MAX_TOOLS_LISTED))
    shell = {"command": _SHELL} if _SHELL.name in offer.names else {}
    return shell | {f"tool {spec.name}": spec for spec in chosen}
