"""The two things that a guided turn does: it asks the model a question, or it makes calls."""

import json
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import anyio
from jsonschema import Draft202012Validator

from tui.runtime.agent.guided.questions import Question
from tui.runtime.agent.stream import StreamEmitter
from tui.runtime.permissions.budget import Budget
from tui.runtime.permissions.offer import Offer
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import Agent
from tui.runtime.protocol.messages import (
    AssistantMessage,
    Image,
    Json,
    ToolCall,
    Usage,
    UserMessage,
)
from tui.runtime.protocol.results import ToolResult
from tui.runtime.providers.base import Provider, Request
from tui.runtime.util.errors import KodaError
from tui.runtime.util.secrets import redact

MAX_COPIES_OF_A_LINE = 5
SHORT_LINE_CHARS = 20  # Real code repeats shorter lines, such as `return None`.
Call = tuple[str, Json]
_SYSTEM = "You are koda, a careful coding assistant."
_MISSHAPEN = (
    "The model's reply was not in the form asked for. Ask again in other words, or choose "
    "another model with /model."
)


class Stopped(Exception):
    """The work can't go on. The message is the turn's answer."""

    def __init__(self, text: str, instruction: str = "") -> None:
        super().__init__(text)
        self.instruction = instruction  # what the user wants instead of a call that they refused


@dataclass(eq=False, repr=False)
class Steps:
    agent: Agent
    offer: Offer
    provider: Provider
    emit: events.Emit
    budget: Budget
    run_calls: Callable[[Sequence[ToolCall]], Awaitable[list[events.CallEnded]]]
    instructions: str
    _usages: list[Usage] = field(default_factory=list)  # since a reply was last recorded

    async def ask(self, question: Question, temperature: float = 0) -> str:
        """The user sees only that the model is at work. A reply that runs in a circle is cut."""
        lines, scope = [""], anyio.CancelScope()

        def follow(event: events.Event) -> None:
            if isinstance(event, events.Progressed):
                self.emit(replace(event, label=question.label))
            elif isinstance(event, events.TextStreamed):
                lines[-1:] = (lines[-1] + event.text).split("\n")
                if "\n" in event.text and question.follows_instructions:
                    self.emit(
                        events.Progressed(event.agent, f"{question.label}, line {len(lines)}")
                    )
                    last = lines[-2].strip()
                    copies = sum(line.strip() == last for line in lines) - question.text.count(last)
                    if len(last) > SHORT_LINE_CHARS and copies > MAX_COPIES_OF_A_LINE:
                        scope.cancel()

        with scope:
            quiet = StreamEmitter(follow, self.agent.id)
            return (await self._complete(question, quiet, temperature)).text
        return "\n".join(lines)

    async def pick(self, question: Question, choices: Sequence[str]) -> dict[str, str]:
        """The choices that the reply names, each with the rest of its line.

        A server that takes no grammar gets a second try, with a schema.
        """
        pattern = "|".join(map(re.escape, sorted(choices, key=len, reverse=True)))
        strict = replace(question, grammar="", schema={"type": "string", "enum": list(choices)})
        for asked in (question, strict):
            reply = (await self.ask(asked)).rpartition("\nEdit: ")[2]  # Its reasons come first.
            if named := re.findall(rf"(?<!\w)({pattern})(?!\w)[^\w\n]*(.*)", reply):
                return dict(named)
        raise KodaError(_MISSHAPEN)

    async def fill(self, question: Question) -> Any:
        """The reply as JSON. A server that ignores the schema is told it in words."""
        assert question.schema is not None
        told = f"{question.text}\nReply with JSON that fits {json.dumps(question.schema)}"
        for asked in (question, replace(question, text=told)):
            reply = await self.ask(asked)
            with suppress(ValueError, RecursionError):
                value = json.loads(reply[reply.find("{") : reply.rfind("}") + 1], strict=False)
                if Draft202012Validator(question.schema).is_valid(value):
                    return value
        raise KodaError(_MISSHAPEN)

    async def answer(self, question: Question, images: tuple[Image, ...]) -> AssistantMessage:
        emitter = StreamEmitter(self.emit, self.agent.id)
        try:
            message = await self._complete(question, emitter, 0, images)
        except BaseException:
            emitter.keep_partial()
            raise
        emitter.finish(message, self._usage())
        return message

    def say(self, text: str, calls: tuple[ToolCall, ...] = ()) -> AssistantMessage:
        emitter = StreamEmitter(self.emit, self.agent.id)
        emitter.text(text)
        emitter.finish(message := AssistantMessage(text, calls=calls), self._usage())
        return message

    def warn(self, text: str) -> None:
        self.emit(events.Noticed(text, "warning", self.agent.id))

    async def call_all(self, wanted: Sequence[Call], text: str = "") -> list[events.CallEnded]:
        """Each is recorded as the agent's own call, and passes the broker like any other."""
        self.budget.check(self.agent.id)
        calls = tuple(
            ToolCall(os.urandom(6).hex(), name, json.dumps(arguments, ensure_ascii=False))
            for name, arguments in wanted
        )
        self.say(text, calls)
        return await self.run_calls(calls)

    async def call(self, wanted: Call, text: str = "") -> ToolResult:
        (ending,) = await self.call_all([wanted], text)
        if isinstance(ending, events.CallRefused):
            raise Stopped(f"I stopped at {ending.tool}. {ending.reason}", ending.instruction)
        return ending.result

    async def _complete(
        self,
        question: Question,
        listener: StreamEmitter,
        temperature: float,
        images: tuple[Image, ...] = (),
    ) -> AssistantMessage:
        self.budget.check(self.agent.id)
        self.emit(events.Progressed(self.agent.id, question.label))
        extra = (self.agent.role.prompt, self.instructions) * question.follows_instructions
        request = Request(
            redact("\n\n".join(filter(None, (_SYSTEM, *extra)))),
            [UserMessage(question.text, images=images)],
            max_output_tokens=question.max_tokens,
            effort="off",
            output_schema=question.schema,
            grammar=question.grammar,
            temperature=temperature,
        )
        reply = await self.provider.complete(request, listener)
        for notice in reply.notices:
            self.warn(notice)
        self._usages += [reply.usage] if reply.usage else []
        return replace(reply.message, calls=())

    def _usage(self) -> Usage:
        usages, self._usages = self._usages, []
        costs = [usage.cost for usage in usages if usage.cost is not None]
        return Usage(
            sum(usage.input_tokens for usage in usages),
            sum(usage.output_tokens for usage in usages),
            sum(usage.cached_tokens for usage in usages),
            sum(costs) if costs else None,
        )
