"""How the runtime puts something to the user: an approval, a choice or a form."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from tui.runtime.protocol.messages import Json


@dataclass(frozen=True)
class Choice:
    key: str  # the key that picks it, and its name in the answer
    label: str
    takes_text: bool = False  # the user adds a line of their own
    # For a front end that draws its own buttons. None marks a plain option, as in a menu.
    meaning: Literal["allow_once", "allow_always", "reject"] | None = None

    def __post_init__(self) -> None:
        if self.meaning is None and self.key in ("y", "n"):
            object.__setattr__(self, "meaning", "allow_once" if self.key == "y" else "reject")


@dataclass(frozen=True)
class Question:
    """Every field is raw text. A front end must pass it through `text.visible` to show it."""

    title: str
    choices: tuple[Choice, ...] = ()
    preview: str = ""  # exactly what will run or change, never shortened
    syntax: Literal["text", "bash", "diff", "json", "toml"] = "text"
    note: str = ""  # why it asks, and what a yes allows
    form: Json | None = None  # a flat JSON Schema; answered "y" with values, or "n"
    agent: str = "main"
    call_id: str = ""


@dataclass(frozen=True)
class Answer:
    key: str
    text: str = ""
    values: Json | None = None


Ask = Callable[[Question], Awaitable[Answer | None]]
"""Waits for the user. None means that nobody is there, or that they dismissed the question."""

YES, NO = Choice("y", "Yes"), Choice("n", "No")


async def confirm(ask: Ask, question: Question) -> bool:
    answer = await ask(question)
    return answer is not None and answer.key == YES.key
