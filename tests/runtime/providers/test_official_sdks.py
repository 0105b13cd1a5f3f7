"""The official SDKs are the reference: for koda's requests, and for the scripted streams."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest
from typing_extensions import get_type_hints, is_typeddict

from tests.support.model import call, calls
from tests.support.model_client import APIS, HELLO, complete
from tui.runtime.protocol.messages import (
    AssistantMessage,
    Image,
    ToolCall,
    ToolMessage,
    UserMessage,
)

REPLY = calls(call("read", path="a"), text="Looking.", reasoning="hm")
hints = cache(get_type_hints)


def fits(value, kind):
    """Stricter than pydantic, which reads Iterable lazily and lets unknown keys by."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return fits(value, inner[0])
    if origin in (Union, UnionType):
        return any(fits(value, option) for option in inner)
    if origin is Literal:
        return value in inner
    if is_typeddict(kind):
        marked = get_type_hints(kind, include_extras=True)
        required = {name for name, hint in marked.items() if "Required[" in str(hint)[:30]}
        known = isinstance(value, dict) and required <= set(value) <= set(marked)
        return known and all(fits(item, hints(kind)[name]) for name, item in value.items())
    if origin and issubclass(origin, Mapping):
        return isinstance(value, dict)
    if origin and issubclass(origin, Iterable):
        return isinstance(value, list) and all(fits(item, inner[0]) for item in value)
    return isinstance(kind, type) and isinstance(value, kind)


def parameters(api):
    if api == "chat":
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as P
    elif api == "responses":
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as P
    else:
        from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming as P
    return P


@pytest.mark.parametrize(
    ("api", "name"),
    [
        ("chat", "gpt-5.5"),
        ("responses", None),
        ("anthropic", None),
        ("anthropic", "claude-haiku-4-5"),
    ],
)
async def test_requests_fit_the_official_types(api, name, provider, server):
    model = provider(api, name, max_output_tokens=4000)
    server.script(calls(call("read"), text="Looking.", reasoning="" if api == "chat" else "hm"))
    messages = [*HELLO, AssistantMessage("Theirs", calls=(ToolCall("c", "read", "{"),))]
    messages += [AssistantMessage("Theirs"), UserMessage("Go")]
    reply = (await complete(model, messages)).message
    result = ToolMessage(reply.calls[0].id, "ok", images=(Image("image/png", "aGk="),))
    await complete(model, [*messages, reply, result, UserMessage("And")])
    for request in server.requests:
        assert fits(request.body, parameters(api))
        request.messages[-1]["unheard_of"] = 1
        assert not fits(request.body, parameters(api))


@pytest.mark.parametrize("api", APIS)
def test_the_official_sdks_read_the_scripted_streams(api, server):
    import httpx2

    server.script(REPLY)
    hello = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    options = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}
    options["http_client"] = httpx2.Client(trust_env=False)
    if api == "anthropic":
        from anthropic import Anthropic

        with (
            Anthropic(base_url=server.url.removesuffix("/v1"), **options) as client,
            client.messages.stream(model="m", max_tokens=9, messages=hello) as events,
        ):
            _, words, asked = events.get_final_message().content
        got = words.text, asked.name, json.dumps(asked.input)
    else:
        from openai import OpenAI

        with OpenAI(base_url=server.url, **options) as client:
            if api == "chat":
                with client.chat.completions.stream(model="m", messages=hello) as events:
                    message = events.get_final_completion().choices[0].message
                function = message.tool_calls[0].function
                got = message.content, function.name, function.arguments
            else:
                with client.responses.stream(model="m", input=hello, store=False) as events:
                    response = events.get_final_response()
                got = response.output_text, response.output[-1].name, response.output[-1].arguments
    assert got == ("Looking.", "read", '{"path": "a"}')
