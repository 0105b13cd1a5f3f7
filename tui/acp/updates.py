"""Turns a session's events into the protocol's `session/update` notifications."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from acp import helpers, schema

from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.questions import Question
from tui.runtime.protocol.results import ToolResult
from tui.runtime.util.text import one_line, visible
from tui.runtime.workspace.workspace import Workspace

MAX_LIVE_CHARS = 8_000  # each update replaces a call's content, so only the end of it is sent
Update = Any  # the SDK spells out the union of its twenty kinds in each signature
_KINDS: dict[str, schema.ToolKind] = {
    **dict.fromkeys(("read_file", "list_dir", "skill"), "read"),
    **dict.fromkeys(("write_file", "edit_file", "apply_patch"), "edit"),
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

    def replay(self, event: events.Stored) -> Iterator[Update]:
        if isinstance(event, events.PromptSubmitted):
            yield helpers.update_user_message_text(event.shown or event.text)
            for image in event.images:
                yield helpers.update_user_message(
                    helpers.image_block(image.base64, image.media_type)
                )
        elif (
            isinstance(event, events.ReplyFinished)
            and event.agent == MAIN
            and event.message.reasoning
        ):
            yield helpers.update_agent_thought_text(event.message.reasoning)
        yield from self.live(event)

    def live(self, event: events.Event) -> Iterator[Update]:
        match event:
            case events.TextStreamed(agent, text) if agent == MAIN:
                self._has_streamed = True
                yield helpers.update_agent_message_text(text)
            case events.ReasoningStreamed(agent, text) if agent == MAIN:
                yield helpers.update_agent_thought_text(text)
            case events.ReplyFinished(agent, message):
                self._arguments |= {_id(agent, call.id): call.arguments for call in message.calls}
                if agent == MAIN:
                    if message.text and not self._has_streamed:
                        yield helpers.update_agent_message_text(message.text)
                    self._has_streamed = False
            case events.ReplyRetried():
                yield self._notice(f"{event.reason} Trying again.", "warning")
            case events.Noticed():
                yield self._notice(event.text, event.level)
            case events.TodosChanged(todos):
                entries = (helpers.plan_entry(t.text, status=_PROGRESS[t.status]) for t in todos)
                yield helpers.update_plan(entries)
            case events.SessionRenamed(title):
                yield schema.SessionInfoUpdate(session_update="session_info_update", title=title)
            case events.StatusChanged(tokens=used, window=int(size), cost=cost):
                if self._usage != (used, size, cost):
                    self._usage = (used, size, cost)
                    price = None if cost is None else schema.Cost(amount=cost, currency="USD")
                    yield schema.UsageUpdate(
                        session_update="usage_update", used=used, size=size, cost=price
                    )
            case _:
                yield from self._call_updates(event)

    def _call_updates(self, event: events.Event) -> Iterator[Update]:
        match event:
            case events.CallOpened():
                yield self._opened(event)
            case events.CallStarted(agent, call_id):
                yield helpers.update_tool_call(_id(agent, call_id), status="in_progress")
            case events.OutputStreamed(agent, call_id, text):
                key = _id(agent, call_id)
                self._output[key] = (self._output.get(key, "") + text)[-MAX_LIVE_CHARS:]
                yield helpers.update_tool_call(key, content=[_code(self._output[key])])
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
        path = arguments.get("path") if isinstance(arguments, dict) else None
        places = None
        if isinstance(path, str) and event.source == "built-in":
            places = [schema.ToolCallLocation(path=str(self._workspace.root / path))]
        title = one_line(
            f"{'' if event.agent == MAIN else 'subagent: '}{event.tool} {event.summary}"
        )
        self._calls[key] = helpers.start_tool_call(
            key, title, kind=kind, status="pending", locations=places, raw_input=arguments
        )
        return self._calls[key]

    def _ended(self, key: str, result: ToolResult) -> Update:
        self._calls.pop(key, None)
        self._output.pop(key, None)
        remarks = (*result.notes, *(f"To allow it: {grant}" for grant in result.grants))
        content = [*self._diffs(result.diff), _code("\n".join((result.text.rstrip(), *remarks)))]
        for image in result.images:
            content.append(
                helpers.tool_content(helpers.image_block(image.base64, image.media_type))
            )
        status: schema.ToolCallStatus = "failed" if result.is_error else "completed"
        return helpers.update_tool_call(key, status=status, content=content)

    def asking(self, number: int, question: Question) -> schema.ToolCallUpdate:
        """The call that a question is about, or a stand-in for one such as the trust prompt."""
        call = self._calls.get(_id(question.agent, question.call_id))
        content = self._diffs(question.preview) if question.syntax == "diff" else []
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
            locations=call.locations if call else None,
            raw_input=call.raw_input if call else None,
        )

    def is_open(self, call_id: str) -> bool:
        return call_id in self._calls

    def _diffs(self, diff: str) -> list[Any]:
        return [
            helpers.tool_diff_content(str(self._workspace.resolve(path)), new, old)
            for path, old, new in _excerpts(diff)
        ]

    def _notice(self, text: str, level: Any) -> Update:
        """Without the client's support, routine notes go where they can't pass for the answer."""
        if self._shows_notices:
            return schema.SessionUpdateNotice(session_update="notice", severity=level, title=text)
        if level == "info":
            return helpers.update_agent_thought_text(f"\n\n{text}\n\n")
        return helpers.update_agent_message_text(f"\n\nkoda: {text}\n\n")


def _id(agent: str, call_id: str) -> str:
    return call_id if agent == MAIN else f"{agent}/{call_id}"


def _code(text: str, language: str = "") -> Any:
    """Editors render Markdown, so foreign text goes in a fence that it can't close."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return helpers.tool_content(helpers.text_block(f"{fence}{language}\n{visible(text)}\n{fence}"))


def _excerpts(diff: str) -> Iterator[tuple[str, str | None, str]]:
    """Each hunk of a unified diff as its path, its old text (None in a new file), and its new."""
    lines, names = iter(diff.split("\n")), {"---": "", "+++": ""}
    for line in lines:
        if line[:3] in names:
            name = json.loads(line[4:]) if line[4:].startswith('"') else line[4:]
            names[line[:3]] = "" if name == "/dev/null" else re.sub("^[ab]/", "", name)
        elif hunk := _HUNK.match(line):
            (old_size, new_size), old, new = map(int, hunk.groups("1")), list[str](), list[str]()
            while (len(old) < old_size or len(new) < new_size) and (body := next(lines, "")):
                old += [f"{body[1:]}\n"] * (body[0] in " -")
                new += [f"{body[1:]}\n"] * (body[0] in " +")
            yield names["+++"] or names["---"], "".join(old) if names["---"] else None, "".join(new)
