"""koda finds the protocol, the limits and the fields that a server takes, without a setting."""

import json

import pytest

from tests.support.model import call, fail, say, stream
from tests.support.model_client import APIS, HELLO, READ, chunk, complete
from tui.runtime.protocol.messages import Image, ToolMessage, ToolSpec, UserMessage
from tui.runtime.providers import catalog, repair
from tui.runtime.providers.base import ContextOverflow, ProviderError

NO_TOOLS_IN_CHAT = (
    "Function tools with reasoning_effort are not supported for this model in "
    "/v1/chat/completions. Use /v1/responses or set reasoning_effort to 'none'."
)
PICTURED = [UserMessage("", images=(Image("image/png", "aGk="),))]
SCHEMA = {"type": "object", "properties": {"answer_field": {"type": "string"}}}


@pytest.mark.parametrize(
    ("name", "listed"),
    [
        ("anthropic/claude-opus-4.7", "claude-opus-4-7"),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5"),
        ("claude-haiku-4-5@20251001", "claude-haiku-4-5"),
        ("openai.gpt-5.5", "gpt-5-5"),
        ("OpenAI/GPT-6.2-Sol", "gpt-6-2-sol"),
        ("models/gemini-3.1-pro-preview", "gemini-3-1-pro-preview"),
    ],
)
def test_each_gateways_spelling_finds_the_model_and_its_prices(name, listed):
    facts = catalog.look_up(name)
    assert facts.name == listed and facts.rates


def test_an_unlisted_name_gets_a_relatives_abilities_but_no_price():
    for name in ("sonnet", "claude-opus-9", "prod-gpt-7"):
        facts = catalog.look_up(name)
        assert ("medium" in facts.efforts, facts.rates, facts.window) == (True, (), 200_000)
    for name in ("qwen3-coder", "Qwen3.5-27B-Claude-4.6-Opus-Distilled", "gpt-5-distill-4b"):
        assert catalog.look_up(name) is None and not catalog.writes_patches(name)
    assert catalog.look_up("deepseek-v4-pro").rates == ()  # it may be on the user's own hardware


async def test_gpt_changes_to_responses_when_chat_refuses_and_stays(provider, server):
    model = provider(None, "gpt-6.2-sol")
    server.script(fail(400, NO_TOOLS_IN_CHAT))
    await complete(model)
    await complete(model)
    assert [request.api for request in server.requests] == ["chat", "responses", "responses"]
    assert server.requests[-1].body["reasoning"]["effort"] == "medium"


@pytest.mark.parametrize("api", [None, "chat"])
async def test_without_responses_gpt_goes_on_without_reasoning(api, provider, server):
    server.pages["/v1/responses"] = fail(404)
    server.script(fail(400, NO_TOOLS_IN_CHAT))
    await complete(model := provider(api, "gpt-5.4"))
    assert [request.body["reasoning_effort"] for request in server.requests] == ["medium", "none"]
    assert model.effort("high") == "off"


@pytest.mark.parametrize(
    ("behind", "api"),
    [("bedrock/us.anthropic.claude-opus-5-6", "anthropic"), ("azure/gpt-5.5", "responses")],
)
async def test_behind_litellm_an_alias_gets_its_models_protocol(behind, api, provider, server):
    info = {"max_input_tokens": 90_000, "input_cost_per_token": 1e-3, "output_cost_per_token": 1e-3}
    entry = {"model_name": "smart", "litellm_params": {"model": behind}, "model_info": info}
    server.pages["/v1/model/info"] = {"data": [entry]}
    usage = (await complete(model := provider(None, "smart"))).usage
    assert (server.requests[0].api, await model.context_window()) == (api, 90_000)
    assert usage.cost == pytest.approx((usage.input_tokens + usage.output_tokens) / 1000)
    await complete(provider("chat", "smart"))
    assert server.requests[1].api == "chat"


async def test_the_servers_report_wins_over_the_catalogue(provider, server):
    yes = {"supported": True}
    can = {"thinking": {"types": {"adaptive": yes}}, "effort": {"low": yes, "high": yes}}
    limits = {"max_input_tokens": 500_000, "max_tokens": 20_000, "capabilities": can}
    server.pages["/v1/models"] = {"data": [{"id": "claude-haiku-4-5", **limits}]}
    await complete(model := provider("anthropic", "claude-haiku-4-5"))
    body = server.requests[0].body
    assert (body["max_tokens"], body["output_config"]) == (20_000, {"effort": "high"})
    assert await model.context_window() == 500_000


async def test_one_large_output_limit_is_cut_to_each_models_own(provider, server):
    await complete(provider("anthropic", "claude-haiku-4-5", max_output_tokens=128_000))
    assert server.requests[0].body["max_tokens"] == 64_000


@pytest.mark.parametrize(
    ("api", "message"),
    [
        ("anthropic", "max_tokens: 99000 > 8192, which is the maximum allowed number of tokens"),
        (
            "chat",
            "max_tokens is too large: 99000. This model supports at most 8192 completion tokens",
        ),
        ("chat", "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
        ("chat", "`max_tokens` must be less than or equal to `8192`"),
    ],
)
async def test_an_output_limit_in_an_error_is_kept(api, message, provider, server):
    server.script(fail(400, message))
    await complete(provider(api, "mine", max_output_tokens=99_000))
    assert [request.body["max_tokens"] for request in server.requests] == [99_000, 8_192]


async def test_a_refused_budget_becomes_adaptive_thinking(provider, server):
    said = '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive"'
    server.script(fail(400, f'{said} and "output_config.effort" to control thinking behavior.'))
    await complete(provider("anthropic", "mine"))
    assert [one.body["thinking"]["type"] for one in server.requests] == ["enabled", "adaptive"]


@pytest.mark.parametrize(
    ("message", "then"),
    [
        ("reasoning_effort does not support 'none'. Supported: 'low', 'medium' and 'high'.", "low"),
        ("Unrecognized request argument supplied: reasoning_effort", None),
    ],
)
async def test_a_refused_effort_is_replaced_or_dropped(message, then, provider, server):
    server.script(fail(400, message))
    await complete(provider(), effort="off")
    assert [one.body.get("reasoning_effort") for one in server.requests] == ["none", then]


@pytest.mark.parametrize("api", [*APIS, "ollama"])
async def test_the_users_image_reaches_the_model(api, provider, server):
    reply = await complete(provider(api), PICTURED)
    assert "aGk=" in str(server.requests[0].messages[-1]) and not reply.notices


async def test_a_model_without_vision_gets_a_note_and_the_user_is_told_once(provider, server):
    reply = await complete(model := provider(model="deepseek-v4-pro"), PICTURED)
    later = await complete(model, [*PICTURED, reply.message, *HELLO])
    assert repair.NO_IMAGE in server.requests[0].user_texts[0]
    assert "can't see images" in reply.notices[0] and not later.notices


@pytest.mark.parametrize(
    ("api", "name", "with_tools"),
    [
        ("responses", None, True),
        ("anthropic", None, True),
        ("chat", "gpt-4.1", True),
        ("chat", None, False),
        ("ollama", None, False),
    ],
)
async def test_an_output_schema_is_sent_unless_it_would_block_calls(
    api, name, with_tools, provider, server
):
    for tools in ((), (READ,)):
        await complete(provider(api, name), tools=tools, output_schema=SCHEMA)
    assert ["answer_field" in str(one.body) for one in server.requests] == [True, with_tools]


async def test_a_refused_output_schema_is_left_out(provider, server):
    server.script(fail(400, "output_config.format.schema: 'additionalProperties' must be false"))
    await complete(provider("anthropic"), output_schema=SCHEMA)
    assert server.requests[1].body["output_config"] == {"effort": "medium"}


@pytest.mark.parametrize("freeform", [True, False])
async def test_gpt_writes_patches_as_plain_text_where_the_server_allows(freeform, provider, server):
    tools = [ToolSpec("apply_patch", "Patch.", {"properties": {"patch": {"type": "string"}}})]
    refusals = [] if freeform else [fail(400, "Invalid value: 'custom'. param: tools[0].type")]
    server.script(*refusals, call("apply_patch", patch="*** Begin Patch\n"))
    reply = (await complete(model := provider("responses"), tools=tools)).message
    assert json.loads(reply.calls[0].arguments) == {"patch": "*** Begin Patch\n"}
    await complete(model, [*HELLO, reply, ToolMessage(reply.calls[0].id, "ok")], tools=tools)
    kind = "custom_tool_call" if freeform else "function_call"
    assert [item["type"] for item in server.requests[-1].messages[1:]] == [kind, f"{kind}_output"]


@pytest.mark.parametrize(
    ("message", "window"),
    [
        ("Input is too long for requested model.", None),
        ("Please reduce the length of the messages or completion.", None),
        ("The input (9000 tokens) is longer than the model's context length (8000 tokens).", 8000),
        ("prompt token count of 9000 exceeds the limit of 8000", 8000),
        ("invalid params, context window exceeds limit", None),
        ("Your request exceeded model token limit: 8000 (requested: 9000)", 8000),
        ("Range of input length should be [1, 8000]", 8000),
        ("Prompt exceeds max length", None),
        ("Input length 9000 exceeds the maximum allowed input length of 8000 tokens.", 8000),
        ("Context Window exceeded for given call. Max Input Tokens=8000, Got=9000", 8000),
        ("Prompt contains 9000 tokens, too large for model with 8000 maximum context length", 8000),
        ("This model's maximum prompt length is 8000 but the request contains 9000 tokens.", 8000),
    ],
)
async def test_each_wording_for_a_full_context_is_an_overflow(message, window, provider, server):
    server.script(fail(400, message))
    with pytest.raises(ContextOverflow) as caught:
        await complete(provider())
    assert caught.value.window == window


async def test_a_reply_that_fills_the_context_is_an_overflow(provider, server):
    server.script(say("word " * 400, stop="length"), say("word", stop="length"))
    with pytest.raises(ContextOverflow):
        await complete(model := provider("ollama", context_window=500))
    assert (await complete(model)).message.stop == "length"


@pytest.mark.parametrize(
    ("reply", "wait_s"),
    [
        (fail(429, "Quota.", headers={}, details=[{"retryDelay": "0.02s"}]), 0.02),
        (fail(429, "Quota exceeded. Please retry in 0.0412s.", headers={}), 0.0412),
        (stream({"error": {"message": "Rate limit reached. Please try again in 25ms."}}), 0.025),
        (fail(429, "Please retry after 0 seconds.", headers={}), 0),
    ],
)
async def test_a_wait_in_the_body_is_kept(reply, wait_s, provider, server, heard):
    server.script(reply)
    await complete(provider(), heard=heard)
    assert heard.retries[0][2] == pytest.approx(wait_s)


@pytest.mark.parametrize(
    ("status", "message", "fix"),
    [
        (429, "Please try again in 7m12.5s.", "asks to wait 432 s"),
        (413, "Request too large on tokens per minute (TPM): Limit 6000", "account's rate limit"),
        (403, "Your chosen model requires moderation and your input was flagged", "content policy"),
    ],
)
async def test_a_refusal_is_given_its_real_cause(status, message, fix, provider, server):
    server.script(fail(status, message, headers={}))
    with pytest.raises(ProviderError, match=fix) as caught:
        await complete(provider())
    assert not isinstance(caught.value, ContextOverflow)


async def test_a_call_that_groq_could_not_parse_is_tried_again(provider, server):
    error = {"message": "Failed", "type": "invalid_request_error", "code": "tool_use_failed"}
    server.script(stream(chunk(content="x"), {"error": error}), say("Hi"))
    assert (await complete(provider())).message.text == "Hi"
