"""A scripted reply, as each protocol streams it."""

import json

from tests.support import model_rules

HANG_UP = object()


def event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def render(request, said, number):
    written = len(said.text + said.reasoning) + sum(len(name + text) for name, text in said.calls)
    write = {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "ollama": _ollama}
    for part in write[request.api](request, said, number, request.size // 4, written // 4 + 1):
        if not isinstance(part, dict):
            yield part
        elif request.api == "ollama":
            yield json.dumps(part).encode() + b"\n"
        else:
            yield event(part)


def overflow(api, tokens, window):
    if api == "anthropic":
        message = f"prompt is too long: {tokens} tokens > {window} maximum"
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
    if api == "ollama":
        return {"error": "the input length exceeds the context length"}
    message = (
        f"This model's maximum context length is {window} tokens. "
        f"However, your messages resulted in {tokens} tokens."
    )
    return {"error": {"message": message, "code": "context_length_exceeded"}}


def _pieces(text, said):
    return [text[at : at + said.chunk] for at in range(0, len(text), said.chunk)]


def _pause(said):
    return [said.hold] * (said.hold is not None) + [HANG_UP] * said.cut


def _chat(request, said, number, read, written):
    head = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "created": 1}
    head["model"] = request.body["model"]

    def chunk(finish=None, **delta):
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk(role="assistant", content=None)
    yield from (chunk(reasoning_content=piece) for piece in _pieces(said.reasoning, said))
    yield from (chunk(content=piece) for piece in _pieces(said.text, said))
    yield from _pause(said)
    for index, (name, arguments) in enumerate(said.calls):
        opening = {"index": index, "id": f"call_{number}_{index}", "type": "function"}
        yield chunk(tool_calls=[{**opening, "function": {"name": name, "arguments": ""}}])
        for piece in _pieces(arguments, said):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    ends = {"end": "tool_calls" if said.calls else "stop", "refusal": "content_filter"}
    yield chunk(ends.get(said.stop, said.stop))
    if request.body.get("stream_options", {}).get("include_usage"):
        usage = {"prompt_tokens": read, "completion_tokens": written}
        usage["total_tokens"] = read + written
        if said.cost is not None:
            usage["cost"] = said.cost
        yield {**head, "choices": [], "usage": usage}
    yield b"data: [DONE]\n\n"


def _responses(request, said, number, read, written):
    for sequence, part in enumerate(_response_events(request, said, number, read, written)):
        yield {**part, "sequence_number": sequence} if isinstance(part, dict) else part


def _response_events(request, said, number, read, written):
    output = []
    response = {"id": f"resp_{number}", "object": "response", "created_at": 1, "output": []}
    response |= {"model": request.body["model"], "parallel_tool_calls": True}
    response |= {"tool_choice": "auto", "tools": []}

    def item(opening, closing, *events):
        at = {"output_index": len(output)}
        yield {"type": "response.output_item.added", **at, "item": opening}
        for one in events:
            yield {**one, **at, "item_id": opening["id"]} if isinstance(one, dict) else one
        output.append({**opening, **closing})
        yield {"type": "response.output_item.done", **at, "item": output[-1]}

    def deltas(kind, text, **more):
        return [
            {"type": f"response.{kind}.delta", "delta": piece, **more}
            for piece in _pieces(text, said)
        ]

    yield {"type": "response.created", "response": response}
    if said.reasoning:
        name = f"rs_{number}"
        yield from item(
            {"type": "reasoning", "id": name, "summary": [], "encrypted_content": "partial"},
            {
                "summary": [{"type": "summary_text", "text": said.reasoning}],
                "encrypted_content": model_rules.seal(request.body["model"], name),
            },
            *deltas("reasoning_summary_text", said.reasoning, summary_index=0),
        )
    if said.text:
        part = {"type": "output_text", "text": "", "annotations": []}
        opening = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": []}
        opening |= {"phase": "commentary" if said.calls else "final_answer"}
        yield from item(
            {**opening, "status": "in_progress"},
            {"status": "completed", "content": [{**part, "text": said.text}]},
            {"type": "response.content_part.added", "content_index": 0, "part": part},
            *deltas("output_text", said.text, content_index=0, logprobs=[]),
            *_pause(said),
        )
    else:
        yield from _pause(said)
    for index, (name, arguments) in enumerate(said.calls):
        ids = {"id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
        if request.tools.get(name, {}).get("type") == "custom":
            patch, ids = json.loads(arguments)["patch"], ids | {"id": f"ctc_{number}_{index}"}
            opening = {"type": "custom_tool_call", **ids, "name": name, "input": ""}
            yield from item(opening, {"input": patch}, *deltas("custom_tool_call_input", patch))
            continue
        yield from item(
            {"type": "function_call", **ids, "name": name, "arguments": ""},
            {"arguments": arguments, "status": "completed"},
            *deltas("function_call_arguments", arguments),
        )
    usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    response = {**response, "output": output, "usage": usage}
    if said.stop == "end":
        yield {"type": "response.completed", "response": {**response, "status": "completed"}}
    else:
        reason = "max_output_tokens" if said.stop == "length" else "content_filter"
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        yield {"type": "response.incomplete", "response": response}


def _anthropic(request, said, number, read, written):
    opened = []

    def block(opening, *events):
        at = {"index": len(opened)}
        opened.append(opening)
        yield {"type": "content_block_start", **at, "content_block": opening}
        for one in events:
            is_delta = isinstance(one, dict)
            yield {"type": "content_block_delta", **at, "delta": one} if is_delta else one
        yield {"type": "content_block_stop", **at}

    def deltas(kind, key, text):
        return [{"type": f"{kind}_delta", key: piece} for piece in _pieces(text, said)]

    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
    message |= {"model": request.body["model"], "usage": {"input_tokens": read, "output_tokens": 1}}
    yield {"type": "message_start", "message": message}
    yield {"type": "ping"}
    if said.reasoning:
        signature = model_rules.sign(request.body, request.messages, said.reasoning)
        yield from block(
            {"type": "thinking", "thinking": "", "signature": ""},
            *deltas("thinking", "thinking", said.reasoning),
            {"type": "signature_delta", "signature": signature},
        )
    if said.text:
        pieces = deltas("text", "text", said.text)
        yield from block({"type": "text", "text": ""}, *pieces, *_pause(said))
    else:
        yield from _pause(said)
    for index, (name, arguments) in enumerate(said.calls):
        yield from block(
            {"type": "tool_use", "id": f"toolu_{number}_{index}", "name": name, "input": {}},
            {"type": "input_json_delta", "partial_json": ""},
            *deltas("input_json", "partial_json", "" if arguments == "{}" else arguments),
        )
    ends = {"end": "tool_use" if said.calls else "end_turn", "length": "max_tokens"}
    delta = {"stop_reason": ends.get(said.stop, said.stop), "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": written}}
    yield {"type": "message_stop"}


def _ollama(request, said, number, read, written):
    def line(done=False, **message):
        message = {"role": "assistant", "content": "", **message}
        return {"model": request.body["model"], "message": message, "done": done}

    yield from (line(thinking=piece) for piece in _pieces(said.reasoning, said))
    yield from (line(content=piece) for piece in _pieces(said.text, said))
    yield from _pause(said)
    for name, arguments in said.calls:
        yield line(tool_calls=[{"function": {"name": name, "arguments": json.loads(arguments)}}])
    reason = "length" if said.stop == "length" else "stop"
    yield line(True) | {"done_reason": reason, "prompt_eval_count": read, "eval_count": written}
