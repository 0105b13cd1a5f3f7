"""Anthropic's Messages API."""

import json
from collections.abc import Iterator

from tui.runtime.protocol.messages import AssistantMessage, Json, ToolMessage, ToolSpec, Usage
from tui.runtime.providers.base import ContextOverflow, Request
from tui.runtime.providers.dialects.dialect import Dialect, Reader, replay_items
from tui.runtime.providers.failures import Transient
from tui.runtime.providers.repair import Round, is_own
from tui.runtime.providers.reply_buffer import DraftCall, ReplyBuffer, Stop

BINDING_BETA = "thinking-binding-controls-2026-08-01"
CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
FEWEST_THINKING_TOKENS = 1_024
STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "pause_turn": "length",
    "server_timeout": "length",
    "refusal": "refusal",
}


class AnthropicReader(Reader):
    def __init__(self, draft: ReplyBuffer) -> None:
        super().__init__(draft)
        self._blocks: dict[int, tuple[Json, dict[str, list[str]]]] = {}  # with pieces, by field
        self._calls: dict[int, DraftCall] = {}
        self._usage: Json = {}
        self._reason = ""

    def read(self, event: Json) -> bool:
        match event.get("type"):
            case "content_block_delta":
                self._delta(event["index"], event["delta"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "message_start":
                self._usage = event["message"].get("usage") or {}
            case "message_delta":
                self._usage |= {key: n for key, n in (event.get("usage") or {}).items() if n}
                self._reason = event["delta"].get("stop_reason") or self._reason
                if why := (event["delta"].get("stop_details") or {}).get("explanation"):
                    self.draft.add_text(f"\n\n{why}" if self.draft.texts else why)
            case "message_stop":
                self._end()
                return True
        return False

    def _start(self, index: int, block: Json) -> None:
        self.draft.counted(json.dumps(block))
        self._blocks[index] = block, {}
        if block["type"] == "tool_use":
            self._calls[index] = self.draft.open_call(block.get("id"), block.get("name"))
        self.draft.add_text(block.get("text"))
        self.draft.add_reasoning(block.get("thinking"))

    def _delta(self, index: int, delta: Json) -> None:
        name = delta["type"].removesuffix("_delta")
        if name == "input_json":
            self.draft.add_arguments(self._calls[index], delta["partial_json"])
        elif name in ("text", "thinking", "signature"):
            add = {"text": self.draft.add_text, "thinking": self.draft.add_reasoning}
            add.get(name, self.draft.counted)(delta[name])
            self._blocks[index][1].setdefault(name, []).append(delta[name])

    def _end(self) -> None:
        if self._reason == "model_context_window_exceeded":
            raise ContextOverflow("The model's context filled up as it wrote. Use /compact.")
        if self._reason == "schema_enforcement_failed":  # none of its calls may run
            raise Transient("The model's reply did not fit its schema")
        blocks: list[Json] = []
        for index, (block, pieces) in self._blocks.items():
            block |= {name: (block.get(name) or "") + "".join(new) for name, new in pieces.items()}
            if call := self._calls.get(index):
                call.fragments = call.fragments or [json.dumps(block.get("input") or {})]
                blocks.append({"type": "tool_use"})
            elif block["type"] == "text" and block["text"].strip():
                blocks.append({"type": "text", "text": block["text"]})
            elif block["type"] == "redacted_thinking" or "signature" in block:
                blocks.append(block)
        while blocks and "thinking" in blocks[-1]["type"]:  # a message may not end in thought
            blocks.pop()
        if any("thinking" in block["type"] for block in blocks):
            self.draft.replay = blocks
        fresh, written, cached, output = (
            int(self._usage.get(f"{name}_tokens") or 0)
            for name in ("input", "cache_creation_input", "cache_read_input", "output")
        )
        self.draft.usage = Usage(fresh + written + cached, output, cached)
        self.draft.cache_writes = written
        self.draft.stop = STOPS.get(self._reason, "end")


class Anthropic(Dialect):
    path = "messages"
    reader = AnthropicReader

    def headers(self) -> dict[str, str]:
        return {"anthropic-beta": BINDING_BETA} if self.quirks.binds_thinking else {}

    def fields(self, request: Request) -> Json:
        cap = request.max_output_tokens or self.quirks.output_cap
        budget = cap // 2 if cap // 2 >= FEWEST_THINKING_TOKENS else None
        fields: Json = {"max_tokens": cap}
        if request.system.strip():
            fields["system"] = [{"type": "text", "text": request.system, **CACHE_MARK}]
        if self.quirks.thinking == "adaptive":
            fields["thinking"] = {"type": "adaptive", "display": "summarized"}
            if self.quirks.binds_thinking:
                # Signatures cover the system prompt and the tools, which a change of mode changes.
                fields["thinking"]["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        elif self.quirks.thinking and budget and self._turn_began_in_thought(request):
            fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
        return fields

    def _turn_began_in_thought(self, request: Request) -> bool:
        """With a budget, thinking can't be switched on in the middle of a run of calls."""
        first = None
        for message in reversed(request.messages):
            if isinstance(message, AssistantMessage):
                if message.calls:
                    first = message
                elif message.text.strip():
                    break
        return first is None or (is_own(first, self.origin) and bool(first.replay))

    def tool(self, tool: ToolSpec) -> Json:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}

    def items(self, round_: Round, *, recent: bool) -> Iterator[Json]:
        if round_.reply:
            yield {"role": "assistant", "content": list(_assistant(round_.reply))}
        blocks = [*map(_result, round_.results)]
        blocks += [{"type": "text", "text": text} for text in round_.texts]
        if recent:  # the earlier mark finds the cache however many blocks the last round added
            blocks[-1] |= CACHE_MARK
        yield {"role": "user", "content": blocks}


def _assistant(reply: AssistantMessage) -> Iterator[Json]:
    if reply.text and not reply.replay:
        yield {"type": "text", "text": reply.text}
    for block, call in replay_items(reply, "tool_use"):
        if call:
            arguments = json.loads(call.arguments)
            block = {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}
        yield block


def _result(result: ToolMessage) -> Json:
    content: list[Json] = [{"type": "text", "text": result.text}]
    for image in result.images:
        source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
        content.append({"type": "image", "source": source})
    block: Json = {"type": "tool_result", "tool_use_id": result.call_id, "content": content}
    return block | {"is_error": True} if result.is_error else block
