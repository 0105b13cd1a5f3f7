"""Turns a session's events into the protocol's `session/update` notifications."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from acp import schema

from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.messages import Image
from tui.runtime.protocol.questions import Question
from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import EDITING_TOOLS
from tui.runtime.util.text import fenced, one_line, visible
from tui.runtime.workspace.workspace import Workspace

MAX_LIVE_CHARS = 8_000  # each update replaces a call's content, so only the end of it is sent
Update = Any  # the SDK spells out the union of its twenty kinds in each signature
_KINDS: dict[str, schema.ToolKind] = {
    **dict.fromkeys(("read_file", "list_dir", "skill"), "read"),
    **dict.fromkeys(EDITING_TOOLS, "edit"),
    **dict.fromkeys(("search", "find_files"), "search"),
    **dict.fromkeys(("run_command", "job"), "execute"),
    **dict.fromkeys(("web_search", "web_fetch"), "fetch"),
    **dict.fromkeys(("delegate", "todo"), "think"),
}
_PROGRESS: dict[str, schema.PlanEntryStatus] = {
    "open": "pending",
    "doing": "in_progress",
    "done": "completed",
}
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")


class Translator:
    def __init__(self, workspace: Workspace, *, shows_notices: bool) -> None:
        self._workspace, self._shows_notices = workspace, shows_notices
        self._arguments: dict[str, str] = {}  # of the calls that the latest replies asked for
        self._calls: dict[str, schema.ToolCallStart] = {}  # those that are open
        self._output: dict[str, str] = {}
        self._usage: tuple[int, int, float | None] | None = None
        self._has_streamed = False
        self.notices_are_the_answer = False  # while a command such as /undo runs

    def replay(self, event: events.Stored) -> Iterator[Update]:
        if isinstance(event, events.PromptSubmitted):
            yield _chunk(schema.UserMessageChunk, event.shown or event.text)
            for image in event.images:
                yield schema.UserMessageChunk(content=_picture(image))
        elif (
            isinstance(event, events.ReplyFinished)
            and event.agent == MAIN
            and event.message.reasoning
        ):
            yield _chunk(schema.AgentThoughtChunk, event.message.reasoning)
        yield from self.live(event)

    def live(self, event: events.Event) -> Iterator[Update]:
        match event:
            case events.TextStreamed(agent, text) if agent == MAIN:
                self._has_streamed = True
                yield _chunk(schema.AgentMessageChunk, text)
            case events.ReasoningStreamed(agent, text) if agent == MAIN:
                yield _chunk(schema.AgentThoughtChunk, text)
            case events.ReplyFinished(agent, message):
                self._arguments |= {_id(agent, call.id): call.arguments for call in message.calls}
                if agent == MAIN:
                    if message.text and not self._has_streamed:
                        yield _chunk(schema.AgentMessageChunk, message.text)
                    self._has_streamed = False
            case events.ReplyRetried():
                yield self._notice(f"{event.reason} Trying again.", "warning")
            case events.TurnSummarized():
                yield self._notice(event.text, "info")
            case events.Compacted(agent=agent) if agent == MAIN:
                sizes = f"{event.tokens_before:,} tokens to {event.tokens_after:,}"
                yield self._notice(f"Compacted the conversation from {sizes}.", "info")
            case events.Noticed():
                yield self._notice(event.text, event.level)
            case events.TodosChanged(todos):
                entries = (
                    schema.PlanEntry(content=t.text, priority="medium", status=_PROGRESS[t.status])
                    for t in todos
                )
                yield schema.AgentPlanUpdate(entries=[*entries])
            case events.SessionRenamed(title):
                yield schema.SessionInfoUpdate(title=title)
            case events.StatusChanged(tokens=used, window=int(size), cost=cost):
                if self._usage != (used, size, cost):
                    self._usage = (used, size, cost)
                    price = None if cost is None else schema.Cost(amount=cost, currency="USD")
                    yield schema.UsageUpdate(used=used, size=size, cost=price)
            case _:
                yield from self._call_updates(event)

    def _call_updates(self, event: events.Event) -> Iterator[Update]:
        match event:
            case events.CallOpened():
                yield self._opened(event)
            case events.CallStarted(agent, call_id):
                yield schema.ToolCallProgress(
                    tool_call_id=_id(agent, call_id), status="in_progress"
                )
            case events.OutputStreamed(agent, call_id, text):
                key = _id(agent, call_id)
                self._output[key] = (self._output.get(key, "") + text)[-MAX_LIVE_CHARS:]
                yield schema.ToolCallProgress(tool_call_id=key, content=[_code(self._output[key])])
            case events.CallFinished(agent, call_id, result):
                yield self._ended(_id(agent, call_id), result)
            case events.CallRefused(agent, call_id, _, reason, grants):
                refusal = ToolResult(f"Refused. {reason}", is_error=True, grants=grants)
                yield self._ended(_id(agent, call_id), refusal)

    def _opened(self, event: events.CallOpened) -> schema.ToolCallStart:
        key, arguments = _id(event.agent, event.call_id), None
        with suppress(ValueError, RecursionError):
            arguments = json.loads(self._arguments.pop(key, ""), parse_constant=str)
        kind = _KINDS.get(event.tool, "execute" if event.source == "custom" else "other")
        given = arguments if isinstance(arguments, dict) and event.source == "built-in" else {}
        places = None
        if isinstance(path := given.get("path"), str):
            line = offset if type(offset := given.get("offset")) is int and offset > 0 else None
            places = [schema.ToolCallLocation(path=self._absolute(path), line=line)]
        title = one_line(
            f"{'' if event.agent == MAIN else 'subagent: '}{event.tool} {event.summary}"
        )
        self._calls[key] = schema.ToolCallStart(
            tool_call_id=key,
            title=title,
            kind=kind,
            status="pending",
            locations=places,
            raw_input=arguments,
        )
        return self._calls[key]

    def _ended(self, key: str, result: ToolResult) -> Update:
        self._calls.pop(key, None)
        self._output.pop(key, None)
        remarks = (*result.notes, *(f"To allow it: {grant}" for grant in result.grants))
        diffs = self._diffs(result.diff)
        content = [*diffs, _code("\n".join((result.text.rstrip(), *remarks)))]
        for image in result.images:
            content.append(schema.ContentToolCallContent(content=_picture(image)))
        status: schema.ToolCallStatus = "failed" if result.is_error else "completed"
        return schema.ToolCallProgress(
            tool_call_id=key, status=status, content=content, locations=_places(diffs)
        )

    def asking(self, number: int, question: Question) -> schema.ToolCallUpdate:
        """The call that a question is about, or a stand-in for one such as the trust prompt."""
        call = self._calls.get(_id(question.agent, question.call_id))
        content = self._diffs(question.preview) if question.syntax == "diff" else []
        places = _places(content)
        if question.preview and not content:
            content.append(_code(question.preview, question.syntax))
        if question.note:
            content.append(_code(question.note))
        return schema.ToolCallUpdate(
            tool_call_id=call.tool_call_id if call else f"question-{number}",
            title=one_line(question.title, 500) + (f" ({call.title})" if call else ""),
            kind=call.kind if call else "other",
            status="pending",
            content=content,
            locations=places or (call.locations if call else None),
            raw_input=call.raw_input if call else None,
        )

    def is_open(self, call_id: str) -> bool:
        return call_id in self._calls

    def _diffs(self, diff: str) -> list[Any]:
        return [
            schema.FileEditToolCallContent(path=self._absolute(path), old_text=old, new_text=new)
            for path, old, new in _excerpts(diff)
        ]

    def _absolute(self, path: str) -> str:
        """It touches no disk, since a path from the model may be any text."""
        start = Path.home() if path.startswith("~/") else self._workspace.root
        return os.path.normpath(start / path.removeprefix("~/"))

    def _notice(self, text: str, level: Any) -> Update:
        """Without the client's support, routine notes go where they can't pass for the answer."""
        if self.notices_are_the_answer:
            return _chunk(schema.AgentMessageChunk, f"{text}\n\n")
        if self._shows_notices:
            return schema.SessionUpdateNotice(severity=level, title=text)
        if level == "info":
            return _chunk(schema.AgentThoughtChunk, f"\n\n{text}\n\n")
        return _chunk(schema.AgentMessageChunk, f"\n\nkoda: {text}\n\n")


def _id(agent: str, call_id: str) -> str:
    return call_id if agent == MAIN else f"{agent}/{call_id}"


def _places(diffs: list[Any]) -> list[schema.ToolCallLocation] | None:
    paths = dict.fromkeys(diff.path for diff in diffs)
    return [schema.ToolCallLocation(path=path) for path in paths] or None


def _chunk(kind: type[Update], text: str) -> Update:
    return kind(content=schema.TextContentBlock(text=text))


def _picture(image: Image) -> schema.ImageContentBlock:
    return schema.ImageContentBlock(data=image.base64, mime_type=image.media_type)


def _code(text: str, language: str = "") -> Any:
    """Editors render Markdown, so foreign text goes in a fence that it can't close."""
    return schema.ContentToolCallContent(
        content=schema.TextContentBlock(text=fenced(visible(text), language))
    )


def _excerpts(diff: str) -> Iterator[tuple[str, str | None, str]]:
    """Each hunk of a unified diff as its path, its old text (None in a new file), and its new.

    A file that is made or removed while empty has no hunk, and gives two empty texts.
    """
    lines, names, has_hunk = iter([*diff.split("\n"), "--- "]), {"---": "", "+++": ""}, True
    for line in lines:
        if line[:3] in names:
            if line[:3] == "---" and not has_hunk:
                yield names["+++"] or names["---"], "" if names["---"] else None, ""
            has_hunk = False
            name = json.loads(line[4:]) if line[4:].startswith('"') else line[4:]
            names[line[:3]] = "" if name == "/dev/null" else re.sub("^[ab]/", "", name)
        elif hunk := _HUNK.match(line):
            has_hunk = True
            (old_size, new_size), old, new = map(int, hunk.groups("1")), list[str](), list[str]()
            while (len(old) < old_size or len(new) < new_size) and (body := next(lines, "")):
                old += [f"{body[1:]}\n"] * (body[0] in " -")
                new += [f"{body[1:]}\n"] * (body[0] in " +")
            yield names["+++"] or names["---"], "".join(old) if names["---"] else None, "".join(new)
