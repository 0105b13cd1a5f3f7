"""OpenAI's Responses API, with nothing stored on the server."""

import json
import zlib
from collections.abc import Iterator

from tui.runtime.protocol.messages import AssistantMessage, Json, ToolSpec
from tui.runtime.providers.base import Request
from tui.runtime.providers.dialects.dialect import Dialect, Reader, data_url, replay_items
from tui.runtime.providers.failures import Rejection
from tui.runtime.providers.repair import Round
from tui.runtime.providers.reply_buffer import DraftCall, ReplyBuffer

FEWEST_OUTPUT_TOKENS = 16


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
            case "function_call_arguments.delta":
                call = self._calls.get(event.get("output_index", event.get("item_id")))
                draft.add_arguments(call or draft.calls[-1], event["delta"])
            case "output_item.added" if event["item"]["type"] == "function_call":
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
        if item["type"] == "function_call":
            self._call(item).fragments = [self.draft.counted(item["arguments"])]
            item = {key: item[key] for key in ("type", "id") if key in item}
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

    def fields(self, request: Request) -> Json:
        fields: Json = {"store": False}
        if request.system:
            fields["instructions"] = request.system
        if request.max_output_tokens:
            fields["max_output_tokens"] = max(request.max_output_tokens, FEWEST_OUTPUT_TOKENS)
        if self.quirks.names_cache:  # steps that share a system prompt then meet the same cache
            fields["prompt_cache_key"] = f"{zlib.crc32(ascii(request.system).encode()):08x}"
        if self.quirks.reasons:
            fields["include"] = ["reasoning.encrypted_content"]
            if self.quirks.summaries:
                fields["reasoning"] = {"summary": "auto"}
        return fields

    def tool(self, tool: ToolSpec) -> Json:
        spec = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", **spec, "strict": False}

    def items(self, round_: Round, *, recent: bool) -> Iterator[Json]:
        if round_.reply:
            yield from _assistant(round_.reply)
        for result in round_.results:
            output: str | list[Json] = result.text
            if result.images:
                output = [{"type": "input_text", "text": result.text}]
                output += [{"type": "input_image", "image_url": data_url(i)} for i in result.images]
            yield {"type": "function_call_output", "call_id": result.call_id, "output": output}
        if round_.texts:
            yield {"type": "message", "role": "user", "content": "\n\n".join(round_.texts)}


def _assistant(reply: AssistantMessage) -> Iterator[Json]:
    if reply.text and not any(item["type"] == "message" for item in reply.replay):
        yield {"type": "message", "role": "assistant", "content": reply.text}
    for item, call in replay_items(reply, "function_call"):
        if call:
            item = {**item, "type": "function_call", "call_id": call.id, "name": call.name}
            item["arguments"] = call.arguments
        yield item
