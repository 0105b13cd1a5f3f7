"""OpenAI's Responses API, with nothing stored on the server."""

import json
import zlib
from collections.abc import Iterator

from tui.runtime.protocol.messages import AssistantMessage, Image, Json, ToolCall, ToolSpec
from tui.runtime.providers.base import Request
from tui.runtime.providers.dialects.dialect import Dialect, Reader, data_url, replay_items
from tui.runtime.providers.failures import Rejection
from tui.runtime.providers.repair import Round
from tui.runtime.providers.reply_buffer import DraftCall, ReplyBuffer
from tui.runtime.providers.schemas import is_strict

MIN_OUTPUT_TOKENS = 16
CALL_TYPES = ("function_call", "custom_tool_call")
PATCH_TOOL = "apply_patch"
# GPT models were trained to write a patch as plain text under a grammar, and not inside JSON.
PATCH_GRAMMAR = r"""
start: "*** Begin Patch\n" section+ "*** End Patch" "\n"?
section: add | delete | update
add: "*** Add File: " PATH "\n" ADDED*
delete: "*** Delete File: " PATH "\n"
update: "*** Update File: " PATH "\n" ("*** Move to: " PATH "\n")? change*
change: ANCHOR | ADDED | KEPT_OR_REMOVED | "*** End of File\n"
PATH: /[^\n]+/
ANCHOR: /@@[^\n]*\n/
ADDED: /\+[^\n]*\n/
KEPT_OR_REMOVED: /[ -][^\n]*\n/
"""


class ResponsesReader(Reader):
    def __init__(self, draft: ReplyBuffer) -> None:
        super().__init__(draft)
        self._calls: dict[object, DraftCall] = {}  # by output index, item id and call id
        self._texts_seen = 0
        self._refused = self._unlinked = False

    def read(self, event: Json) -> bool:
        draft = self.draft
        match event.get("type", "").removeprefix("response."):
            case "output_text.delta":
                draft.add_text(event["delta"])
            case "refusal.delta":
                self._refused = True
                draft.add_text(event["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                draft.add_reasoning(event["delta"])
            case "reasoning_summary_part.added" if draft.thoughts:
                draft.add_reasoning("\n\n")
            case "function_call_arguments.delta" | "custom_tool_call_input.delta":
                call = self._calls.get(event.get("output_index", event.get("item_id")))
                draft.add_arguments(call or draft.calls[-1], event["delta"])
            case "output_item.added" if event["item"]["type"] in CALL_TYPES:
                call = self._call(event["item"])
                self._calls[event.get("output_index", event["item"].get("id"))] = call
            case "output_item.added" if event["item"]["type"] == "message" and draft.texts:
                draft.add_text("\n\n")
                self._texts_seen = len(draft.texts)
            case "output_item.done":
                self._done(event["item"])
            case "failed":
                raise Rejection(200, json.dumps(event["response"].get("error")))
            case "completed" | "incomplete" as end:
                self._end(event["response"], end == "completed")
                return True
        return False

    def _call(self, item: Json) -> DraftCall:
        if item["call_id"] not in self._calls:
            self._calls[item["call_id"]] = self.draft.open_call(item["call_id"], item["name"])
        return self._calls[item["call_id"]]

    def _done(self, item: Json) -> None:
        self.draft.counted(json.dumps(item))
        if item["type"] in CALL_TYPES:
            is_patch = item["type"] == "custom_tool_call"
            arguments = json.dumps({"patch": item["input"]}) if is_patch else item["arguments"]
            self._call(item).fragments = [self.draft.counted(arguments)]
            item = {"type": "function_call"} | ({"id": item["id"]} if "id" in item else {})
        elif item["type"] == "message":
            if len(self.draft.texts) == self._texts_seen:
                self.draft.add_text("".join(part.get("text", "") for part in item["content"]))
            self._texts_seen = len(self.draft.texts)
        elif item["type"] == "reasoning" and not (
            item.get("encrypted_content") or item.get("content")
        ):
            self._unlinked = True  # nothing was stored, so its id alone would name nothing
            return
        if self._unlinked:  # an id ties an item to the reasoning before it
            item.pop("id", None)
        self.draft.replay.append(item)

    def _end(self, response: Json, completed: bool) -> None:
        if usage := response.get("usage"):
            self.read_usage(usage, "input_tokens", "output_tokens")
        reason = (response.get("incomplete_details") or {}).get("reason")
        if self._refused or reason == "content_filter":
            self.draft.stop = "refusal"
        else:
            self.draft.stop = "end" if completed else "length"
        if not completed:  # an item may be unfinished, and reasoning can't be sent without it
            self.draft.replay.clear()


class Responses(Dialect):
    path = "responses"
    reader = ResponsesReader
    rounds_field = "input"
    assumes_reasoning = True

    def fields(self, request: Request) -> Json:
        fields: Json = {"store": False}
        if request.system:
            fields["instructions"] = request.system
        if cap := self.output_cap(request):
            fields["max_output_tokens"] = max(cap, MIN_OUTPUT_TOKENS)
        if self.quirks.names_cache:  # steps that share a system prompt then meet the same cache
            fields["prompt_cache_key"] = f"{zlib.crc32(ascii(request.system).encode()):08x}"
        if level := self.level(request.effort):
            fields["reasoning"] = {"effort": level}
            if self.quirks.summaries and level != "none":
                fields["reasoning"]["summary"] = "auto"
            if self.quirks.encrypts_reasoning:
                fields["include"] = ["reasoning.encrypted_content"]
        if schema := self.output_schema(request):
            named = {"type": "json_schema", "name": "answer", "schema": schema}
            fields["text"] = {"format": named | {"strict": is_strict(schema)}}
        return fields

    def tool(self, tool: ToolSpec) -> Json:
        spec = {"name": tool.name, "description": tool.description}
        if self.quirks.freeform_patch and tool.name == PATCH_TOOL:
            grammar = {"type": "grammar", "syntax": "lark", "definition": PATCH_GRAMMAR}
            return {"type": "custom", **spec, "format": grammar}
        return {"type": "function", **spec, "parameters": tool.parameters, "strict": False}

    def items(self, round_: Round, *, marked: bool) -> Iterator[Json]:
        if reply := round_.reply:
            yield from self._assistant(reply)
            for call, result in zip(reply.calls, round_.results, strict=True):
                kind = "function_call" if self._patch(call) is None else "custom_tool_call"
                output = _content(result.text, result.images)
                yield {"type": f"{kind}_output", "call_id": call.id, "output": output}
        if round_.texts:
            content = _content("\n\n".join(round_.texts), round_.images, detail="auto")
            yield {"type": "message", "role": "user", "content": content}

    def _patch(self, call: ToolCall) -> str | None:
        """The call's text, if it goes back as a call to the freeform tool."""
        if not (self.quirks.freeform_patch and call.name == PATCH_TOOL):
            return None
        patch = json.loads(call.arguments).get("patch")
        return patch if isinstance(patch, str) else ""

    def _assistant(self, reply: AssistantMessage) -> Iterator[Json]:
        if reply.text and not any(item["type"] == "message" for item in reply.replay):
            yield {"type": "message", "role": "assistant", "content": reply.text}
        for item, call in replay_items(reply, "function_call"):
            if call:
                item = {**item, "call_id": call.id, "name": call.name}
                if (patch := self._patch(call)) is None:
                    item |= {"type": "function_call", "arguments": call.arguments}
                else:
                    item |= {"type": "custom_tool_call", "input": patch}
                if str(item.get("id")).startswith("ctc") != (patch is not None):
                    item.pop("id", None)  # an id's prefix has to match its item's type
            yield item


def _content(text: str, images: tuple[Image, ...], **options: str) -> str | list[Json]:
    parts = [{"type": "input_image", "image_url": data_url(image), **options} for image in images]
    return [{"type": "input_text", "text": text}, *parts] if parts else text
