"""Ollama's own chat API. Its /v1 can't set the context, and silently drops what doesn't fit."""

import json
from collections.abc import Iterator

from tui.runtime.protocol.messages import Json
from tui.runtime.providers.base import Request
from tui.runtime.providers.dialects.chat import Chat
from tui.runtime.providers.dialects.dialect import Reader
from tui.runtime.providers.repair import Round


class OllamaReader(Reader):
    def read(self, event: Json) -> bool:
        message = event.get("message") or {}
        self.draft.add_reasoning(message.get("thinking"))
        self.draft.add_text(message.get("content"))
        for part in message.get("tool_calls") or ():
            call = self.draft.open_call(part.get("id"), part["function"]["name"])
            arguments = part["function"].get("arguments") or {}
            self.draft.add_arguments(call, json.dumps(arguments, ensure_ascii=False))
        if not event.get("done"):
            return False
        self.read_usage(event, "prompt_eval_count", "eval_count")
        self.draft.stop = "length" if event.get("done_reason") == "length" else "end"
        return True


class Ollama(Chat):
    path = "/api/chat"
    reader = OllamaReader

    def fields(self, request: Request) -> Json:
        options: Json = {"num_ctx": self.quirks.window}
        if request.temperature is not None:
            options["temperature"] = request.temperature
        if request.max_output_tokens:
            options["num_predict"] = request.max_output_tokens
        fields: Json = {"options": options, "truncate": False, "shift": False}
        if level := self.level(request.effort):
            has_levels = "low" in (self.quirks.efforts or ())  # most models only switch it
            fields["think"] = level != "none" and (level if has_levels else True)
        if schema := self.output_schema(request):
            fields["format"] = schema
        return fields

    def preamble(self, request: Request) -> list[Json]:
        return [{"role": "system", "content": request.system}] if request.system else []

    def items(self, round_: Round, *, marked: bool) -> Iterator[Json]:
        if reply := round_.reply:
            message: Json = {"role": "assistant", "content": reply.text}
            if reply.reasoning:
                message["thinking"] = reply.reasoning
            for call in reply.calls:
                function = {"name": call.name, "arguments": json.loads(call.arguments)}
                message.setdefault("tool_calls", []).append({"id": call.id, "function": function})
            yield message
            for call, result in zip(reply.calls, round_.results, strict=True):
                message = {"role": "tool", "content": result.text, "tool_name": call.name}
                if result.images:
                    message["images"] = [image.base64 for image in result.images]
                yield message | {"tool_call_id": call.id}
        if round_.texts:
            message = {"role": "user", "content": "\n\n".join(round_.texts)}
            if round_.images:
                message["images"] = [image.base64 for image in round_.images]
            yield message
