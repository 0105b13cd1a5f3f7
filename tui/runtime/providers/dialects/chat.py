"""OpenAI's Chat Completions, as the many servers that copy it really speak it."""

import json
import re
from collections.abc import Iterator
from typing import ClassVar

from tui.runtime.protocol.messages import AssistantMessage, Json, ToolSpec
from tui.runtime.providers.base import Request
from tui.runtime.providers.dialects.dialect import Dialect, Reader, data_url
from tui.runtime.providers.failures import Transient
from tui.runtime.providers.repair import Round, is_object
from tui.runtime.providers.reply_buffer import DraftCall, ReplyBuffer, Stop
from tui.runtime.util.text import one_line

STOPS: dict[str, Stop] = {"length": "length", "model_length": "length", "content_filter": "refusal"}
GAVE_UP = re.compile(r"^(error|abort|insufficient_system_resource)$|malformed", re.IGNORECASE)
UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatReader(Reader):
    """Its one replay item holds `reasoning_field`, `reasoning_details` and `extra_content`."""

    def __init__(self, draft: ReplyBuffer) -> None:
        super().__init__(draft)
        self._by_index: dict[int | None, DraftCall] = {}
        self._by_id: dict[tuple[str, int | None], DraftCall] = {}
        self._refused = False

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
        content = delta.get("content")
        for piece in content if isinstance(content, list) else [{"text": content}]:  # Mistral
            self.draft.add_text(piece.get("text"))
            for thought in piece.get("thinking") or ():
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
            if signed := part.get("extra_content"):
                place = self.draft.calls.index(call)
                self._replay.setdefault("extra_content", {})[str(place)] = signed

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
        if self.quirks.asks_caching:
            fields["cache_control"] = {"type": "ephemeral"}
        if self.quirks.no_effort_with_tools:
            fields["reasoning_effort"] = "none"
        if request.max_output_tokens:
            fields[self.quirks.cap_field] = request.max_output_tokens
        return fields

    def tool(self, tool: ToolSpec) -> Json:
        spec = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", "function": spec}

    def preamble(self, request: Request) -> list[Json]:
        return [{"role": "system", "content": request.system}] if request.system else []

    def items(self, round_: Round, *, recent: bool) -> Iterator[Json]:
        if round_.reply:
            yield self._assistant(round_.reply)
        for result in round_.results:
            yield {"role": "tool", "tool_call_id": result.call_id, "content": result.text}
        # A tool message holds text alone, so its images follow in the user's.
        parts: list[Json] = []
        for result in round_.results:
            for image in result.images:
                parts.append({"type": "text", "text": f"An image from call {result.call_id}:"})
                parts.append({"type": "image_url", "image_url": {"url": data_url(image)}})
        if parts:
            parts += [{"type": "text", "text": text} for text in round_.texts]
        if parts or round_.texts:
            if round_.results and not self.quirks.user_after_tool:
                yield {"role": "assistant", "content": "I have the results."}
            yield {"role": "user", "content": parts or "\n\n".join(round_.texts)}

    def _assistant(self, reply: AssistantMessage) -> Json:
        replay = reply.replay[0] if reply.replay else {}
        message: Json = {"role": "assistant", "content": reply.text}
        if "reasoning_details" in replay:
            message["reasoning_details"] = replay["reasoning_details"]
        elif "reasoning_field" in replay:
            message[replay["reasoning_field"]] = reply.reasoning
        if self.quirks.always_reasoning_content:
            message["reasoning_content"] = reply.reasoning
        signatures = replay.get("extra_content") or {"0": self.quirks.signs_calls and UNSIGNED}
        for place, call in enumerate(reply.calls):
            function = {"name": call.name, "arguments": call.arguments}
            item: Json = {"id": call.id, "type": "function", "function": function}
            if signed := signatures.get(str(place)):
                item["extra_content"] = signed
            message.setdefault("tool_calls", []).append(item)
        return message
