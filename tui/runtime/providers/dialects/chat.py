"""OpenAI's Chat Completions, as the many servers that copy it really speak it."""

import json
import re
from collections.abc import Iterator
from typing import Any, ClassVar

from tui.runtime.protocol.agents import Effort
from tui.runtime.protocol.messages import AssistantMessage, Image, Json, ToolSpec
from tui.runtime.providers.base import ContextOverflow, Request
from tui.runtime.providers.dialects.dialect import (
    CACHE_MARK,
    Dialect,
    Reader,
    data_url,
    marks_system,
)
from tui.runtime.providers.failures import Transient
from tui.runtime.providers.repair import Round, is_object
from tui.runtime.providers.reply_buffer import DraftCall, ReplyBuffer, Stop
from tui.runtime.providers.schemas import is_strict
from tui.runtime.util.text import one_line

STOPS: dict[str, Stop] = {"length": "length", "model_length": "length", "content_filter": "refusal"}
GAVE_UP = re.compile(r"^(error|abort|insufficient_system_resource)$|malformed", re.IGNORECASE)
SIGNATURE_FIELDS = ("extra_content", "provider_specific_fields")  # Gemini's own, and LiteLLM's
UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatReader(Reader):
    """Its one replay item holds whatever the server wants back, under the server's own names."""

    def __init__(self, draft: ReplyBuffer) -> None:
        super().__init__(draft)
        self._by_index: dict[int | None, DraftCall] = {}
        self._by_id: dict[tuple[str, int | None], DraftCall] = {}
        self._refused = self._in_thought = False

    def read(self, event: Json) -> bool:
        if usage := event.get("usage"):
            self.read_usage(usage, "prompt_tokens", "completion_tokens")
        if (progress := event.get("prompt_progress")) and progress["total"] > progress["cache"]:
            fresh = progress["total"] - progress["cache"]
            fraction = (progress["processed"] - progress["cache"]) / fresh
            self.draft.listener.progress("Reading the prompt", min(max(fraction, 0), 1))
        for choice in (event.get("choices") or ())[:1]:
            whole = choice.get("message")  # from a server that doesn't stream
            self._delta(choice.get("delta") or whole or {})
            reason = choice.get("finish_reason") or ""
            if reason == "model_context_window_exceeded":
                raise ContextOverflow("The model's context filled up as it wrote. Use /compact.")
            if GAVE_UP.search(reason):
                raise Transient(f"The server gave up on the reply ({one_line(reason, 60)})")
            if reason and self.draft.stop in (None, "end"):
                kind = reason.partition(":")[0]  # Gemini adds which filter it was
                self.draft.stop = "refusal" if self._refused else STOPS.get(kind, "end")
        return False

    def _delta(self, delta: Json) -> None:
        for name in ("reasoning_content", "reasoning"):
            if delta.get(name):
                self._replay["reasoning_field"] = name
                self.draft.add_reasoning(delta[name])
                break
        if (details := delta.get("reasoning_details")) is not None:
            self._details(details)
        for block in delta.get("thinking_blocks") or ():
            self._thinking_block(block)
        content = self._without_thought(delta)
        for piece in content if isinstance(content, list) else [{"text": content}]:  # Mistral
            self.draft.add_text(piece.get("text"))
            for thought in piece.get("thinking") or ():
                self._replay["reasoning_field"] = "content"
                self.draft.add_reasoning(thought.get("text"))
        if refusal := delta.get("refusal"):
            self._refused = True
            self.draft.add_text(refusal)
        for part in delta.get("tool_calls") or ():
            function = part.get("function") or {}
            name, fragment = str(function.get("name") or ""), function.get("arguments") or ""
            if not isinstance(fragment, str):
                fragment = json.dumps(fragment)
            call = self._call(str(part.get("id") or ""), part.get("index"), name, fragment)
            call.name = call.name or name
            self.draft.add_arguments(call, fragment)
            for field in SIGNATURE_FIELDS:
                if signed := part.get(field):
                    place = self.draft.calls.index(call)
                    self._replay.setdefault(field, {})[str(place)] = signed

    def _without_thought(self, delta: Json) -> Any:
        """Gemini sends thoughts as flagged content, and closes their tag in the next delta."""
        content = delta.get("content")
        if not isinstance(content, str):
            return content
        if ((delta.get("extra_content") or {}).get("google") or {}).get("thought"):
            thought, closed, answer = content.removeprefix("<thought>").partition("</thought>")
            self.draft.add_reasoning(thought)
            self._in_thought = not closed
            return answer
        if self._in_thought and content:
            self._in_thought = False
            return content.removeprefix("</thought>")
        return content

    def _thinking_block(self, piece: Json) -> None:
        """LiteLLM streams Claude's thinking in pieces, of which the last has the signature."""
        self.draft.counted(json.dumps(piece))
        blocks: list[Json] = self._replay.setdefault("thinking_blocks", [])
        if piece["type"] != "thinking":
            blocks.append(piece)
            return
        if not blocks or blocks[-1]["type"] != "thinking" or blocks[-1]["signature"]:
            blocks.append({"type": "thinking", "thinking": "", "signature": ""})
        text, signature = piece.get("thinking") or "", piece.get("signature") or ""
        if not (signature and text == blocks[-1]["thinking"]):  # which repeats the whole thought
            blocks[-1]["thinking"] += text
        blocks[-1]["signature"] = signature

    def _call(self, call_id: str, index: int | None, name: str, fragment: str) -> DraftCall:
        """The call that a delta belongs to. Servers omit, repeat and reuse both id and index."""
        call = self._by_id.get((call_id, index))
        if call is None and (call := self._by_index.get(index)):
            if call_id and (call.id or (name and call.name and call.fragments)):
                call = None
            elif not call.id and call.name and _starts_another(call, name, fragment):
                call = self.draft.open_call(name=name or call.name)
        call = call or self.draft.open_call()
        if call_id:
            call.id = call_id
            self._by_id[call_id, index] = self._by_id[call_id, None] = call
        self._by_index[index] = self._by_index[None] = call
        return call

    def _details(self, details: list[Json]) -> None:
        kept: list[Json] = self._replay.setdefault("reasoning_details", [])
        for detail in details:
            self.draft.counted(json.dumps(detail))
            last = kept[-1] if kept else {}
            key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail["type"])
            same = (last.get("type"), last.get("index")) == (detail["type"], detail.get("index"))
            if key and same and not (last.get("signature") and detail.get(key)):
                text = (last.get(key) or "") + (detail.get(key) or "")
                last.update({name: value for name, value in detail.items() if value}, **{key: text})
            else:
                kept.append(detail)

    @property
    def _replay(self) -> Json:
        if not self.draft.replay:
            self.draft.replay.append({})
        return self.draft.replay[0]


def _starts_another(call: DraftCall, name: str, fragment: str) -> bool:
    if name and name != call.name:
        return True
    closed = bool(call.fragments) and call.fragments[-1].rstrip().endswith("}")
    return closed and fragment.startswith("{") and is_object("".join(call.fragments))


class Chat(Dialect):
    path = "chat/completions"
    reader: ClassVar[type[Reader]] = ChatReader

    def fields(self, request: Request) -> Json:
        fields: Json = {}
        if self.quirks.asks_usage:
            fields["stream_options"] = {"include_usage": True}
        cap = self.output_cap(request) or (self.quirks.sends_cap and self.quirks.output_cap)
        if cap:
            fields[self.quirks.cap_field] = cap
        if request.temperature is not None:
            fields["temperature"] = request.temperature
        if schema := self.output_schema(request):
            named = {"name": "answer", "schema": schema, "strict": is_strict(schema)}
            fields["response_format"] = {"type": "json_schema", "json_schema": named}
        return fields | self._effort_fields(self.level(request.effort))

    def level(self, wanted: Effort | None) -> str | None:
        return "none" if self.quirks.no_effort_with_tools else super().level(wanted)

    def _effort_fields(self, level: str | None) -> Json:
        match self.quirks.effort_style, level:
            case _, None:
                return {}
            case "openrouter", _:
                return {"reasoning": {"effort": level}}
            case "google", _:  # Gemini shows no thoughts for reasoning_effort
                thinking = {"thinking_level": level, "include_thoughts": True}
                return {"extra_body": {"google": {"thinking_config": thinking}}}
            case "deepseek", "none":
                return {"thinking": {"type": "disabled"}}
            case "deepseek", _:
                return {"thinking": {"type": "enabled"}, "reasoning_effort": level}
            case "llama.cpp", "none":
                return {"chat_template_kwargs": {"enable_thinking": False}}
        return {"reasoning_effort": level}

    def tool(self, tool: ToolSpec) -> Json:
        spec = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", "function": spec}

    def preamble(self, request: Request) -> list[Json]:
        system = {"role": "system", "content": self._content(request.system)}
        if self.quirks.asks_caching and marks_system(request):
            self._marked(system)
        return [system] if request.system else []

    def items(self, round_: Round, *, marked: bool) -> Iterator[Json]:
        if round_.reply:
            yield self._assistant(round_.reply)
        messages: list[Json] = [
            {"role": "tool", "tool_call_id": result.call_id, "content": self._content(result.text)}
            for result in round_.results
        ]
        # A tool message holds text alone, so its images follow in the user's.
        parts: list[Json] = []
        for result in round_.results:
            for image in result.images:
                parts += [_text(f"An image from call {result.call_id}:"), _image(image)]
        parts += map(_image, round_.images)
        if parts or round_.texts:
            if round_.results and not self.quirks.user_after_tool:
                messages.append({"role": "assistant", "content": "I have the results."})
            parts += map(_text, round_.texts if parts else ())
            content = parts or self._content("\n\n".join(round_.texts))
            messages.append({"role": "user", "content": content})
        yield from messages[:-1]
        yield self._marked(messages[-1]) if marked else messages[-1]

    def _content(self, text: str) -> str | list[Json]:
        """A cache mark needs a list of parts, and the shape must stay once the mark moves on."""
        return [_text(text)] if self.quirks.asks_caching else text

    def _marked(self, message: Json) -> Json:
        if self.quirks.asks_caching:
            message["content"][-1] |= CACHE_MARK
        return message

    def _assistant(self, reply: AssistantMessage) -> Json:
        replay = reply.replay[0] if reply.replay else {}
        content = reply.text or (None if self.quirks.null_content else "")
        message: Json = {"role": "assistant", "content": content}
        blocks = replay.get("thinking_blocks", ())
        if signed := [block for block in blocks if block.get("signature") or block.get("data")]:
            message["thinking_blocks"] = signed
        elif "reasoning_details" in replay:
            message["reasoning_details"] = replay["reasoning_details"]
        elif replay.get("reasoning_field") == "content":  # Mistral
            thought = {"type": "thinking", "thinking": [_text(reply.reasoning)]}
            message["content"] = [thought, _text(reply.text)] if reply.text else [thought]
        elif "reasoning_field" in replay:
            message[replay["reasoning_field"]] = reply.reasoning
        if self.quirks.always_reasoning_content:
            message["reasoning_content"] = reply.reasoning
        signatures = {field: replay[field] for field in SIGNATURE_FIELDS if field in replay}
        if self.quirks.signs_calls and not signatures:
            signatures = {"extra_content": {"0": UNSIGNED}}
        for place, call in enumerate(reply.calls):
            function = {"name": call.name, "arguments": call.arguments}
            item: Json = {"id": call.id, "type": "function", "function": function}
            item |= {field: by[str(place)] for field, by in signatures.items() if str(place) in by}
            message.setdefault("tool_calls", []).append(item)
        return message


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": data_url(image)}}
