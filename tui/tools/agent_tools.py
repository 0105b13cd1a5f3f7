"""Tools that act on the conversation itself: `delegate`, `todo` and `ask_user`."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from tui.runtime.protocol.agents import Role
from tui.runtime.protocol.events import TodosChanged
from tui.runtime.protocol.questions import Choice, Question
from tui.runtime.protocol.results import Todo, ToolResult
from tui.runtime.protocol.tool import Action, Availability, CallContext, Tool, ToolError
from tui.tools.define import Arguments, builtin

MAX_TODOS = 100
MAX_CHOICES = 9


class DelegateArguments(Arguments):
    task: str = Field(min_length=1)
    role: str | None = None


async def _delegate(arguments: DelegateArguments, context: CallContext) -> Action:
    async def run() -> ToolResult:
        report = await context.delegate(arguments.task, arguments.role)
        return ToolResult(report or "The subagent reported nothing.")

    return Action(None, run)


def delegate_tool(roles: Iterable[Role]) -> Tool:
    listed = "".join(f"\nRole {role.name}: {role.description}" for role in roles)
    return builtin(
        "delegate",
        f"Have a read-only subagent investigate and report. It sees only the task.{listed}",
        DelegateArguments,
        _delegate,
        availability=Availability.PLAN,
        parallel=lambda _: True,
    )


class Item(Arguments):
    text: str = Field(max_length=500)
    status: Literal["open", "doing", "done"] = "open"


class TodoArguments(Arguments):
    items: list[Item] = Field(max_length=MAX_TODOS)


async def _todo(arguments: TodoArguments, context: CallContext) -> Action:
    async def run() -> ToolResult:
        todos = tuple(Todo(item.text, item.status) for item in arguments.items)
        context.emit(TodosChanged(todos))
        done = f"{sum(todo.status == 'done' for todo in todos)} of {len(todos)} done"
        return ToolResult(f"Noted: {done}.", outcome=done)

    return Action(None, run)


class QuestionArguments(Arguments):
    question: str = Field(min_length=1, max_length=4000)
    choices: list[str] = Field([], max_length=MAX_CHOICES)


async def _ask_user(arguments: QuestionArguments, context: CallContext) -> Action:
    async def run() -> ToolResult:
        numbered = {str(number): text for number, text in enumerate(arguments.choices, 1)}
        own_words = Choice("o", "Something else" if numbered else "Answer", takes_text=True)
        choices = (*(Choice(key, text) for key, text in numbered.items()), own_words)
        # The title is koda's, so that a model's question can't pass for an approval.
        answer = await context.ask(Question("The agent asks", choices, arguments.question))
        if answer is None:
            raise ToolError("Nobody answered. Choose what seems best, and say what you chose.")
        said = numbered.get(answer.key, answer.text)
        return ToolResult(f"The user answered: {said}", outcome=said)

    return Action(None, run)


TODO = builtin(
    "todo",
    "Replace the checklist for a long task.",
    TodoArguments,
    _todo,
    availability=Availability.PLAN,
)
ASK_USER = builtin(
    "ask_user",
    "Ask the user what only they can decide.",
    QuestionArguments,
    _ask_user,
    availability=Availability.PLAN,
)
