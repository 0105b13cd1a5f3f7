"""Anthropic's Messages API."""

import json
from collections.abc import Iterator
from urllib.parse import quote

from tui.runtime.protocol.agents import Effort
from tui.runtime.protocol.messages import (
    AssistantMessage,
    Image,
    Json,
    ToolMessage,
    ToolSpec,
    Usage,
)
from tui.runtime.providers.base import ContextOverflow, Request
from tui.runtime.providers.dialects.dialect import (
    CACHE_MARK,
    Dialect,
    Reader,
    marks_system,
    replay_items,
)
from tui.runtime.providers.failures import Transient
from tui.runtime.providers.quirks import Quirks
from tui.runtime.providers.repair import Round, is_own
from tui.runtime.providers.reply_buffer import DraftCall, ReplyBuffer, Stop

API_VERSION, VERTEX_VERSION = "2023-06-01", "vertex-2023-10-16"
INTERLEAVED_BETA = "interleaved-thinking-2025-05-14"
BINDING_BETA = "thinking-binding-controls-2026-08-01"
MIN_THINKING_TOKENS = 1_024
BUDGETS = {"none": 0, "minimal": 1_024, "low": 2_048, "medium": 8_192, "high": 16_384}
ASSUMED_OUTPUT_CAP = 32_000  # the protocol requires a cap, and a rejection names the real one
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
        cost = float(told) if isinstance(told := self._usage.get("cost"), int | float) else None
        self.draft.usage = Usage(fresh + written + cached, output, cached, cost)
        self.draft.cache_writes = written
        self.draft.stop = STOPS.get(self._reason, "end")


class Anthropic(Dialect):
    path = "messages"
    reader = AnthropicReader
    assumes_reasoning = True

    def headers(self, request: Request) -> dict[str, str]:
        headers, thinking = {"anthropic-version": API_VERSION}, self._thinking(request)
        if "block_binding" in thinking:
            headers["anthropic-beta"] = BINDING_BETA
        elif "budget_tokens" in thinking and self.quirks.betas:  # to think after results too
            headers["anthropic-beta"] = INTERLEAVED_BETA
        return headers

    def fields(self, request: Request) -> Json:
        fields: Json = {"max_tokens": self._cap(request)}
        if request.system.strip():
            mark = CACHE_MARK if marks_system(request) else {}
            fields["system"] = [{"type": "text", "text": request.system, **mark}]
        if thinking := self._thinking(request):
            fields["thinking"] = thinking
        if thinking.get("type") == "adaptive":
            fields["output_config"] = {"effort": self.level(request.effort)}
        if schema := self.output_schema(request):
            output = fields.setdefault("output_config", {})
            output["format"] = {"type": "json_schema", "schema": schema}
        return fields

    def level(self, wanted: Effort | None) -> str | None:
        level = super().level(wanted)
        return "max" if level and wanted == "max" and not self.quirks.adaptive else level

    def _cap(self, request: Request) -> int:
        return self.output_cap(request) or self.quirks.output_cap or ASSUMED_OUTPUT_CAP

    def _thinking(self, request: Request) -> Json:
        level, quirks = self.level(request.effort), self.quirks
        if level is None:
            return {}
        if not quirks.adaptive:
            half = self._cap(request) // 2
            budget = min(BUDGETS.get(level, half), half)
            possible = budget >= MIN_THINKING_TOKENS and self._turn_began_in_thought(request)
            return {"type": "enabled", "budget_tokens": budget} if possible else {}
        if level == "none":
            return {"type": "disabled"}
        thinking: Json = {"type": "adaptive", "display": "summarized"}
        if quirks.binds_thinking and quirks.betas:
            # A signature covers the whole prompt, which a change of mode or a hidden result alters.
            thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        return thinking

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
        spec = {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        return spec | {"eager_input_streaming": True} if self.quirks.eager_input else spec

    def items(self, round_: Round, *, marked: bool) -> Iterator[Json]:
        if round_.reply:
            yield {"role": "assistant", "content": list(_assistant(round_.reply))}
        blocks = [*map(_result, round_.results), *map(_image, round_.images)]
        blocks += [{"type": "text", "text": text} for text in round_.texts]
        if marked:
            blocks[-1] |= CACHE_MARK
        yield {"role": "user", "content": blocks}


class VertexAnthropic(Anthropic):
    """Claude on Vertex has the model's name in the path and the protocol's version in the body."""

    def __init__(self, model: str, quirks: Quirks, origin: str, extra_body: Json) -> None:
        super().__init__(model, quirks, origin, extra_body)
        self.path = f"models/{quote(model, safe='@')}:streamRawPredict"

    def envelope(self) -> Json:
        return {"anthropic_version": VERTEX_VERSION, "stream": True}


def _image(image: Image) -> Json:
    source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
    return {"type": "image", "source": source}


def _assistant(reply: AssistantMessage) -> Iterator[Json]:
    if reply.text and not reply.replay:
        yield {"type": "text", "text": reply.text}
    for block, call in replay_items(reply, "tool_use"):
        if call:
            arguments = json.loads(call.arguments)
            block = {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}
        yield block


def _result(result: ToolMessage) -> Json:
    content = [{"type": "text", "text": result.text}, *map(_image, result.images)]
    block: Json = {"type": "tool_result", "tool_use_id": result.call_id, "content": content}
    return block | {"is_error": True} if result.is_error else block
