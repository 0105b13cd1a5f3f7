import json
import socket
import threading
import time
from email.utils import formatdate

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.model import Raw, fail, say, stream
from tests.support.model_client import chunk, complete
from tui.runtime.providers import failures, transport
from tui.runtime.providers.base import ContextOverflow, ProviderError
from tui.runtime.providers.endpoints import Endpoint
from tui.runtime.providers.failures import Rejection, Transient
from tui.runtime.util.text import one_line

OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503, 529])
async def test_a_passing_failure_is_retried_visibly(status, provider, server, heard):
    server.script(fail(status, "Busy"), say("Hi"))
    assert (await complete(provider(), heard=heard)).message.text == "Hi"
    assert heard.retries == [(f"127.0.0.1:{server.port} answered {status}: Busy", 1, 0.001)]


async def test_retries_back_off_and_end(provider, server, heard):
    server.respond = lambda request: fail(500, "Broken", headers={})
    with pytest.raises(ProviderError, match=r"Broken \(tried 6 times\)"):
        await complete(provider(), heard=heard)
    waits = [wait_s for _, _, wait_s in heard.retries]
    assert len(server.requests) == failures.MAX_ATTEMPTS
    assert waits == sorted(waits)
    assert waits[-1] > 8 * waits[0]


@pytest.mark.parametrize(
    "headers",
    [
        lambda: {"retry-after": "90"},
        lambda: {"retry-after-ms": "90000", "retry-after": "1"},
        lambda: {"retry-after": formatdate(time.time() + 90, usegmt=True)},
    ],
)
async def test_the_servers_wait_is_kept_and_can_be_interrupted(headers, provider, server, heard):
    server.script(lambda request: fail(429, headers=headers()))
    waits = []
    with anyio.CancelScope() as scope:
        heard.retrying = lambda reason, attempt, wait_s: (waits.append(wait_s), scope.cancel())
        await complete(provider(), heard=heard)
    assert scope.cancelled_caught
    assert 60 < waits[0] <= 90


@pytest.mark.parametrize("value", ["soon", "-5", "nan", ""])
async def test_a_senseless_wait_falls_back_on_backoff(value, provider, server, heard):
    server.script(fail(503, headers={"retry-after": value}))
    await complete(provider(), heard=heard)
    assert 0 < heard.retries[0][2] <= failures.FIRST_WAIT_S


async def test_the_server_may_ask_for_a_retry_of_any_status(provider, server):
    server.script(fail(400, headers={"x-should-retry": "true"}))
    assert (await complete(provider())).message.text == "Done."


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (fail(401, "Bad key"), "401: Bad key. Put its key in a variable"),
        (fail(404, "The model `gpt-9.9` does not exist"), "does not exist. Choose a model"),
        (fail(404, "model: claude-x", type="not_found_error"), "claude-x. Choose a model"),
        (fail(404, body={"error": "model 'x' not found, try pulling it first"}), "ollama pull"),
        (fail(404, body="<html><h1>Not\nFound</h1></html>"), "404: Not Found. Check api"),
        (fail(307, headers={"location": "/elsewhere"}), "Check api and base_url"),
        (fail(429, "Pay", code="insufficient_quota"), "credit"),
        (fail(429, "Stop", code="enforced_spend_limit_reached"), "credit"),
        (fail(429, headers={"retry-after": "3600"}), "wait 3600 s"),
        (fail(500, "No", headers={"x-should-retry": "false"}), "500: No."),
        (fail(500, "tools param requires --jinja flag"), "with --jinja"),
        (fail(400, body=[{"error": {"message": "API key not valid."}}]), "not valid. Put its key"),
        (fail(400, "Provider error", metadata={"raw": '{"message": "Why"}'}), "400: Why."),
        (fail(400, "\x1b[2Jline\nbreak" + "x" * 9000), "␛[2Jline break"),
        (stream({"error": {"type": "billing_error", "message": "Pay"}}), "credit"),
        (stream({"error": {"type": "permission_error", "message": "No"}}), "Put its key"),
        (fail(400, "\n"), "400: no reason given."),
        (fail(200, "Nope", code=400), "reported an error: Nope"),
        (Raw((b"<html>",), 200, {"content-type": "text/html"}), "text/html in place of a reply"),
    ],
)
async def test_a_lasting_failure_is_one_line_with_cause_and_fix(reply, told, provider, server):
    server.script(reply)
    with pytest.raises(ProviderError) as caught:
        await complete(provider())
    assert told in str(caught.value)
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 450
    assert len(server.requests) == 1


async def test_a_rejected_key_is_named_by_its_variable_and_never_shown(
    provider, server, monkeypatch
):
    monkeypatch.setenv("MY_KEY", "sk-0123456789")
    server.script(fail(401, "Incorrect key: sk-0123456789"))
    with pytest.raises(ProviderError, match=r"key: \[redacted\]. Check the key in MY_KEY"):
        await complete(provider(api_key_env="MY_KEY"))
    assert server.requests[0].headers["authorization"] == "Bearer sk-0123456789"


async def test_a_refused_connection_says_to_start_the_server(provider, heard):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        model = provider(base_url=f"http://me:hunter2@{address}/v1")
        assert await model.context_window() is None
        with pytest.raises(ProviderError, match=f"^Can't connect to {address}. Start the model"):
            await complete(model, heard=heard)
    assert not heard.retries


async def test_a_kept_connection_that_was_just_closed_costs_no_wait(provider, server, heard):
    server.script(Raw((), status=0), say("Hi"))
    assert (await complete(provider(), heard=heard)).message.text == "Hi"
    assert not heard.retries


async def test_a_server_that_goes_away_is_waited_for(provider, server, heard):
    model = provider()
    await complete(model)
    server.__exit__(None)
    with pytest.raises(ProviderError, match="tried 6 times"):
        await complete(model, heard=heard)


async def test_a_bad_certificate_file_is_explained(provider, server, monkeypatch, home):
    monkeypatch.setenv("SSL_CERT_FILE", str(home / "missing.pem"))
    with pytest.raises(ProviderError, match="SSL_CERT_FILE"):
        await complete(provider(base_url=server.url.replace("http:", "https:")))
    assert (await complete(provider())).message.text == "Done."


@pytest.mark.parametrize(
    ("api", "broken"),
    [
        ("chat", stream(chunk(content="Half"))),
        ("chat", stream(chunk(content="Half"), 'data: {"choices": [{"finish_re')),
        ("chat", stream(chunk(content="Half"), {"error": {"message": "Upstream", "code": 502}})),
        ("chat", stream(chunk("error", content="Half"))),
        ("chat", stream("data: not JSON\n\n")),
        ("chat", stream(chunk(content=5), "data: [DONE]\n\n")),
        ("anthropic", stream(OVERLOADED)),
        ("anthropic", stream({"type": "message_delta", "delta": {"stop_reason": "end_turn"}})),
        ("responses", stream({"type": "error", "message": "Oops"})),
        ("responses", stream({"type": "response.failed", "response": {"error": {"code": "x"}}})),
        ("ollama", Raw((b'{"error": "EOF"}\n',), 200, {"content-type": "application/x-ndjson"})),
    ],
)
async def test_a_broken_200_is_never_a_finished_answer(api, broken, provider, server, heard):
    server.script(broken, say("Whole"))
    assert (await complete(provider(api), heard=heard)).message.text == "Whole"
    assert (len(heard.retries), heard.texts) == (1, ["Whole"])


async def test_a_stall_is_retried_once_and_then_reported(provider, server, monkeypatch, heard):
    monkeypatch.setattr(transport, "SELF_HOSTED_STALL_S", 0.1)
    server.respond = lambda request: say("Half", hold=threading.Event())
    with pytest.raises(ProviderError, match=r"sent nothing for 0.1 s \(tried 2 times\)"):
        await complete(provider(), heard=heard)


async def test_a_reply_has_a_longest_time(provider, server, monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_S", 0.05)
    server.script(say("Half", hold=threading.Event()))
    with pytest.raises(ProviderError, match="over one reply"):
        await complete(provider())


async def test_a_stream_left_open_after_its_end_holds_nothing_up(provider, server):
    server.script(stream(chunk("stop", content="Hi"), "data: [DONE]\n\n", threading.Event()))
    assert (await complete(provider())).message.text == "Hi"


async def test_a_reply_of_endless_empty_events_is_refused(provider, server, monkeypatch):
    monkeypatch.setattr(transport, "MAX_EVENTS", 10)
    server.script(stream(*[{}] * 11, threading.Event()))
    with pytest.raises(ProviderError, match="passed 10 events"):
        await complete(provider())


async def test_only_empty_events_in_a_row_count_as_a_flood(provider, server, monkeypatch):
    monkeypatch.setattr(transport, "MAX_EMPTY_EVENTS", 5)
    server.script(stream(*[{}, {}, {}, chunk(content="a")] * 4, chunk("stop"), "data: [DONE]\n\n"))
    assert (await complete(provider())).message.text == "aaaa"
    server.script(stream(*[{}] * 6, threading.Event()))
    with pytest.raises(ProviderError, match="over 5 empty events"):
        await complete(provider())


async def test_a_last_line_with_no_line_end_counts(provider, server):
    last = b'{"message": {"content": "Hi"}, "done": true}'
    server.script(Raw((last,), 200, {"content-type": "application/x-ndjson"}))
    assert (await complete(provider("ollama"))).message.text == "Hi"


@pytest.mark.parametrize("kind", ["text/event-stream", "application/x-ndjson", "application/json"])
async def test_an_endless_event_is_refused(kind, provider, server, monkeypatch):
    monkeypatch.setattr(transport, "MAX_EVENT_BYTES", 1000)
    server.script(Raw((b"data: " + b"x" * 2000, threading.Event()), 200, {"content-type": kind}))
    with pytest.raises(ProviderError, match="in one piece"):
        await complete(provider())


@pytest.mark.parametrize(
    ("reply", "window"),
    [
        (fail(400, "Too big", code="context_length_exceeded"), None),
        (fail(400, "Your input exceeds the context window of this model."), None),
        (fail(400, "prompt is too long: 210000 tokens > 200000 maximum"), 200_000),
        (fail(400, "input length and `max_tokens` exceed context limit: 9 + 2 > 10"), 10),
        (fail(413, "Big", type="request_too_large"), None),
        (fail(400, "This endpoint's Maximum Context Length is 8192 tokens."), 8192),
        (
            fail(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)"),
            8,
        ),
        (
            fail(400, "Big", type="exceed_context_size_error", n_prompt_tokens=5034, n_ctx=4096),
            4096,
        ),
        (fail(400, "The number of tokens to keep is greater than the context length"), None),
        (fail(400, body={"error": "the prompt is longer than the context length"}), None),
        (fail(500, "Context size has been exceeded."), None),
        (stream({"error": {"message": "Too big", "code": "context_length_exceeded"}}), None),
    ],
)
async def test_each_servers_overflow_is_recognised(reply, window, provider, server):
    server.script(reply)
    with pytest.raises(ContextOverflow) as caught:
        await complete(provider())
    assert caught.value.window == window


sayings = st.sampled_from(["prompt is too long", "n_ctx: 0", "> " + "9" * 5000 + " maximum", "\n"])
bodies = st.recursive(
    st.none() | st.integers() | st.text() | st.lists(sayings).map("".join),
    lambda inner: (
        st.lists(inner, max_size=2)
        | inner.map(json.dumps)
        | st.dictionaries(st.sampled_from(["error", "message", "detail", "metadata", "raw"]), inner)
    ),
    max_leaves=6,
)
waits = st.text() | st.from_regex(
    r"(Mon, )?\d{1,2} Jan \d{1,12} \d\d:\d\d( [+-]\d{4})?", fullmatch=True
)


@given(st.sampled_from([200, 307, 400, 413, 429, 500]), bodies, waits)
def test_any_rejection_means_one_short_line_and_a_wait_that_can_be_kept(status, body, wait):
    text = body if isinstance(body, str) else json.dumps(body)
    meaning = Rejection(status, text, {"retry-after": wait}).meaning(Endpoint("http://box"))
    line = meaning.cause if isinstance(meaning, Transient) else str(meaning)
    assert line.startswith("box ")
    assert line == one_line(line, 3000)
    assert (getattr(meaning, "wait_s", None) or 0) >= 0
