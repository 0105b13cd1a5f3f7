"""All three protocols against llama.cpp's real server."""

import json
from contextlib import aclosing

import pytest

from tests.support.live import llama_server, real_models, tiny_model  # noqa: F401
from tests.support.model_client import APIS, Heard, complete
from tui.runtime.protocol.messages import (
    AssistantMessage,
    ToolCall,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from tui.runtime.providers.base import ContextOverflow, ProviderError, Request
from tui.runtime.providers.endpoints import Endpoint
from tui.runtime.providers.remote import RemoteProvider

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]

CITY = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
WEATHER = ToolSpec("weather", "The weather in a city.", CITY)
QUESTION = UserMessage("Weather in Paris?")


def example(call_id):
    """The model is so small that it calls a tool only by imitation."""
    asked = AssistantMessage(calls=(ToolCall(call_id, "weather", '{"city":"Paris"}'),))
    return [QUESTION, asked, ToolMessage(call_id, "ok")]


@pytest.mark.parametrize("api", APIS)
async def test_a_real_server_streams_calls_overflows_and_checks_its_key(api, llama_server):  # noqa: F811
    url = f"{llama_server.url}/v1"
    async with aclosing(RemoteProvider(Endpoint(url, api, llama_server.key), "tiny")) as model:
        assert await model.context_window() == llama_server.window

        heard = Heard()
        spoken = await complete(model, heard=heard, tools=(), max_output_tokens=16)
        assert "".join(heard.texts) == spoken.message.text != ""
        assert spoken.usage.input_tokens > 5
        assert 0 < spoken.usage.output_tokens <= 16

        messages = [*example("a"), *example("b"), QUESTION]
        request = Request("", messages, [WEATHER], 60)
        reply = (await model.complete(request, heard, {"temperature": 0})).message
        asked = reply.calls[0]
        assert (asked.name, json.loads(asked.arguments)) == ("weather", {"city": "Paris"})

        messages += [reply, ToolMessage(asked.id, "Sunny"), spoken.message, UserMessage("Thanks")]
        last = await complete(model, messages, heard, "", [WEATHER], max_output_tokens=16)
        assert last.usage.cached_tokens > 0
        assert not heard.retries

        with pytest.raises(ContextOverflow) as caught:
            await complete(model, [UserMessage("word " * 5000)])
        assert caught.value.window == llama_server.window

    async with aclosing(RemoteProvider(Endpoint(url, api, "wrong", "MY_KEY"), "tiny")) as model:
        with pytest.raises(ProviderError, match=r"401.*MY_KEY"):
            await complete(model)
