"""The file at a hook's `transcript_path`: the conversation, in the form that such scripts parse."""

import json
from contextlib import suppress
from pathlib import Path

from tui.runtime.permissions.hook_protocol import tool_uses
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.messages import Json, ToolCall
from tui.runtime.workspace.workspace import Workspace

_SPOKEN = (events.PromptSubmitted, events.ReplyFinished, events.CallFinished, events.CallRefused)


class HookTranscript:
    """Nothing is written until a hook runs, and then only what is new."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._events: list[events.Event] = []
        self._written = 0

    def apply(self, event: events.Event) -> None:
        if isinstance(event, events.SessionOpened):
            self._events, self._written = [], 0
            for past in event.past:
                self.apply(past)
        elif isinstance(event, _SPOKEN) and events.agent_of(event) == MAIN:
            self._events.append(event)

    def update(self, path: Path) -> None:
        """Blocks. If the file can't be written, the hook runs without it."""
        start = self._written if path.exists() else 0
        new = self._events[start:]
        with suppress(OSError), path.open("a" if start else "w") as file:
            file.writelines(json.dumps(self._entry(event)) + "\n" for event in new)
            self._written = start + len(new)

    def _entry(self, event: events.Event) -> Json:
        content: str | list[Json] = ""
        match event:
            case events.PromptSubmitted():
                content = event.text
            case events.ReplyFinished(message=message):
                content = [{"type": "text", "text": message.text}] if message.text else []
                content += map(self._tool_use, message.calls)
            case events.CallFinished(result=result):
                content = [_tool_result(event.call_id, result.text, result.is_error)]
            case events.CallRefused():
                content = [_tool_result(event.call_id, event.reason, True)]
        role = "assistant" if isinstance(event, events.ReplyFinished) else "user"
        return {"type": role, "message": {"role": role, "content": content}}

    def _tool_use(self, call: ToolCall) -> Json:
        arguments: Json = {}
        with suppress(ValueError, TypeError, RecursionError):
            arguments = dict(json.loads(call.arguments))
        use = next(tool_uses(call.name, arguments, None, self._workspace))
        return {"type": "tool_use", "id": call.id, "name": use.names[0], "input": use.input}


def _tool_result(call_id: str, text: str, is_error: bool) -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": is_error}
