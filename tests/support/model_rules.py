"""What the real services reject, so that the scripted server rejects it too."""

import hashlib
import json
import re

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
VERSIONS = ("2023-06-01", "2026-10-21")
ADAPTIVE = re.compile(r"claude-(opus-4-[7-9]|\w+-[5-9])")
BOUND = re.compile(r"claude-\w+-(5-[1-9]|[6-9])")


class Rejected(Exception):
    pass


def need(condition, fault):
    if not condition:
        raise Rejected(fault)


def seal(*values):
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:24]


def sign(body, earlier, thinking):
    """An Anthropic signature covers the thought, and for later models all that came before it."""
    prefix = _bare([body.get("system"), body.get("tools"), earlier])
    return f"{seal(body['model'], thinking)}.{seal(prefix)}"


def _bare(value):
    if isinstance(value, dict):
        return {key: _bare(item) for key, item in value.items() if key != "cache_control"}
    return [_bare(item) for item in value] if isinstance(value, list) else value


def check(request):
    body = request.body
    if request.path.endswith(":streamRawPredict"):  # Vertex has the model's name in the path
        need("model" not in body and body.get("anthropic_version"), "not a body for Vertex")
        body["model"] = request.path.rpartition("/")[2].partition(":")[0]
    try:
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    except ValueError as error:
        raise Rejected(f"The request body is not valid JSON: {error}") from None
    need(body.get("model") and body.get("stream") is True, "model and stream are required")
    need(request.messages, "at least one message is required")
    need(body.get("tools") != [], "tools: [] is too short")
    need(len(request.tools) == len(body.get("tools", ())), "tool names must be unique")
    for name, tool in request.tools.items():
        if tool.get("type") == "custom":
            continue
        schema = tool["parameters"]
        need(NAME.fullmatch(name), f"invalid tool name {name!r}")
        need(schema.get("type") == "object", f"{name}: the schema must be of type object")
        need(isinstance(schema.get("properties"), dict), f"{name}: schema missing properties")
        need(not {"anyOf", "oneOf", "allOf", "enum", "not"} & set(schema), f"{name}: root union")
        _schema(name, schema)
    rules = {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "ollama": _ollama}
    rules[request.api](request)


def _schema(name, schema):
    if isinstance(schema, dict):
        need("$ref" not in schema, f"{name}: $ref is not supported")
        need(schema.get("type") != "array" or "items" in schema, f"{name}: array missing items")
        inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
        for child in (*inner, schema.get("items")):
            _schema(name, child)


def _is_object(arguments):
    try:
        return isinstance(json.loads(arguments), dict)
    except ValueError:
        return False


def _chat(request):
    model, waiting, seen, last = request.body["model"], set(), set(), "system"
    if re.match(r"o\d|gpt-5", model):
        need("max_tokens" not in request.body, "Unsupported parameter: 'max_tokens'")
    turn_start = max((i for i, m in enumerate(request.messages) if m["role"] == "user"), default=0)
    for index, message in enumerate(request.messages):
        role, content = message["role"], message.get("content")
        if role == "tool":
            need(message["tool_call_id"] in waiting, "a tool message must answer a tool call")
            is_text = isinstance(content, str) or all(one["type"] == "text" for one in content)
            need(is_text and content, "a tool message holds text alone")
            waiting.remove(message["tool_call_id"])
            last = role
            continue
        need(not waiting, f"tool_call_ids did not have response messages: {waiting}")
        need(role != "system" or index == 0, "the system message must come first")
        need(role != last or index == 0, "conversation roles must alternate")
        need(last != "system" or role != "assistant", "the first message must be the user's")
        need(content or message.get("tool_calls"), "a message must not be empty")
        need(message.get("tool_calls") != [], "tool_calls: [] is too short")
        for one in message.get("tool_calls", ()):
            need(0 < len(one["id"]) <= 40 and one["id"] not in seen, f"bad call id {one['id']!r}")
            need(NAME.fullmatch(one["function"]["name"]), "invalid function name")
            need(_is_object(one["function"]["arguments"]), "arguments must be a JSON object")
            waiting.add(one["id"])
            seen.add(one["id"])
        if role == "assistant" and model.startswith("deepseek-") and request.tools:
            need("reasoning_content" in message, "reasoning_content must be passed back")
        if waiting and model.startswith("gemini-3") and index > turn_start:
            google = message["tool_calls"][0].get("extra_content", {}).get("google", {})
            need(google.get("thought_signature"), "Function call is missing a thought_signature")
        last = role
    need(not waiting, f"tool_call_ids did not have response messages: {waiting}")
    need(last in ("user", "tool"), "the last message must be the user's or a tool's")


def _responses(request):
    body, waiting, seen = request.body, set(), set()
    need(body.get("store") is False, "store must be false")
    need(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below the minimum")
    functions = [tool for tool in body.get("tools", ()) if tool["type"] == "function"]
    need(all(tool.get("strict") is False for tool in functions), "strict is implied")
    if body["model"].startswith("gpt-4"):
        need("reasoning" not in body, "Unsupported parameter: 'reasoning'")
        need(not body.get("include"), "Encrypted content is not supported with this model")
    for item, following in zip(request.messages, [*request.messages[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind in ("function_call", "custom_tool_call"):
            need(NAME.fullmatch(item["call_id"]) and item["call_id"] not in seen, "bad call_id")
            need(NAME.fullmatch(item["name"]), "invalid function name")
            waiting.add(item["call_id"])
            seen.add(item["call_id"])
        elif kind in ("function_call_output", "custom_tool_call_output"):
            need(item["call_id"] in waiting, "No tool call found for function call output")
            waiting.remove(item["call_id"])
        elif kind == "reasoning":
            sealed = seal(body["model"], item["id"])
            need(item.get("encrypted_content") == sealed, "encrypted content could not be verified")
            followed = following.get("role") == "assistant" or "name" in following
            need(followed, "reasoning was provided without its required following item")
        else:
            need(item["content"], "a message must not be empty")
    need(not waiting, f"No tool output found for function call {waiting}")


def _anthropic(request):
    body, waiting, seen = request.body, set(), set()
    thinking = body.get("thinking", {})
    need(request.headers.get("anthropic-version") in VERSIONS, "anthropic-version is required")
    need(body.get("max_tokens", 0) > 0, "max_tokens is required")
    need(json.dumps(body).count('"cache_control": {') <= 4, "at most 4 cache_control blocks")
    need(all(block["text"].strip() for block in body.get("system", ())), "empty system block")
    if thinking.get("type") == "enabled":
        need(not ADAPTIVE.match(body["model"]), "thinking.type.enabled is not supported")
        need(1024 <= thinking["budget_tokens"] < body["max_tokens"], "bad thinking.budget_tokens")
    if "block_binding" in thinking:
        beta = request.headers.get("anthropic-beta", "")
        need("thinking-binding-controls" in beta, "block_binding: Extra inputs are not permitted")
    for index, message in enumerate(request.messages):
        need(message["role"] == ("user", "assistant")[index % 2], "roles must alternate")
        need(message["content"], "messages must have non-empty content")
        answers = message["content"][: len(waiting)]
        answered = {block.get("tool_use_id") for block in answers}
        need(answered == waiting, "tool_use ids were found without tool_result blocks after them")
        need(all(block["content"] for block in answers), "tool_result content cannot be empty")
        waiting = set()
        for block in message["content"][len(answers) :]:
            need(block["type"] != "tool_result", "unexpected tool_use_id in tool_result")
            if block["type"] == "text":
                need(block["text"].strip(), "text content blocks must contain non-whitespace text")
            elif block["type"] == "tool_use":
                need(NAME.fullmatch(block["id"]) and block["id"] not in seen, "bad tool_use id")
                need(NAME.fullmatch(block["name"]), "invalid tool_use name")
                need(isinstance(block["input"], dict), "tool_use.input must be an object")
                waiting.add(block["id"])
                seen.add(block["id"])
            elif block["type"] == "thinking":
                _signature(body, request.messages[:index], block)
        need(message["content"][-1]["type"] != "thinking", "the final block cannot be thinking")
    need(len(request.messages) % 2, "the conversation must end with a user message")
    if thinking.get("type") == "enabled":
        turn = []
        for message in request.messages:
            kind = message["content"][0]["type"]
            turn = [] if message["role"] == "user" and kind != "tool_result" else [*turn, kind]
        need(not turn or "thinking" in turn[0], f"Expected `thinking`, but found `{turn[:1]}`")


def _signature(body, earlier, block):
    own, _, prefix = sign(body, earlier, block["thinking"]).partition(".")
    need(block["signature"].startswith(own), "Invalid `signature` in `thinking` block")
    binding = body.get("thinking", {}).get("block_binding", {})
    if BOUND.match(body["model"]) and binding.get("prefix_mismatch_behavior") != "drop_block":
        fault = "Invalid `signature` in `thinking` block: it is bound to a different conversation"
        need(block["signature"].endswith(prefix), fault)


def _ollama(request):
    for message in request.messages:
        need(isinstance(message.get("content", ""), str), "content must be a string")
        for one in message.get("tool_calls", ()):
            need(isinstance(one["function"]["arguments"], dict), "arguments must be an object")
