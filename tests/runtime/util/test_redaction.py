import json

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.model import call, say
from tui.runtime.permissions.output import LiveOutput
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.messages import AssistantMessage, Usage
from tui.runtime.storage import session_file
from tui.runtime.util.secrets import Redactor, redact, remember

SECRET = 'sk-"café"\\sk-1/2'


@given(st.lists(st.sampled_from([SECRET, "sk-", "s", " text\n"])), st.integers(1, 20))
def test_a_secret_is_redacted_however_it_is_split(parts, size):
    remember(SECRET)
    text, redactor = "".join(parts), Redactor()
    shown = [redactor.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(shown) + redactor.held == text.replace(SECRET, "[redacted]")


@pytest.mark.parametrize(
    "spelt",
    [json.dumps(SECRET), json.dumps(SECRET, ensure_ascii=False), '"sk-%22caf%C3%A9%22%5Csk-1%2F2"'],
)
def test_a_secret_is_redacted_in_json_and_in_a_url(spelt):
    remember(SECRET)
    assert redact(spelt) == '"[redacted]"'


def test_a_plain_word_is_not_blanked_from_code():
    remember("postgres")
    assert redact("import postgres") == "import postgres"


def test_a_secret_of_digits_does_not_break_the_session():
    remember("12345678")
    event = events.ReplyFinished("main", AssistantMessage("12345678"), Usage(cost=0.12345678))
    saved = session_file.decode(session_file.encode(event).encode())
    assert (saved.message.text, saved.usage) == ("[redacted]", event.usage)


async def test_live_output_never_shows_half_a_secret():
    remember(SECRET)
    send, shown = anyio.create_memory_object_stream(2)
    with send, shown:
        live = LiveOutput(send.send_nowait)
        live.write(f"key: {SECRET[:9]}")
        assert await shown.receive() == "key: "
        live.write(SECRET[9:])
        assert await shown.receive() == "[redacted]"


async def test_no_way_in_carries_a_key_to_the_model_or_to_an_event(
    koda, model, project, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)  # of a provider that is not in use
    (project / "sub").mkdir()
    for name in ("AGENTS.md", "sub/AGENTS.md", "sub/a.txt"):
        (project / name).write_text(SECRET)
    agent = await koda()
    await agent.do(commands.RunShell(f"echo '{SECRET}'"))
    echoed = say(f"It is {SECRET} as", reasoning=SECRET, chunk=3)
    model.script(call("read_file", path="sub/a.txt"), echoed)
    await agent.prompt(f"A log: {SECRET}")
    assert "".join(e.text for e in agent.all(events.TextStreamed)) == "It is [redacted] as"
    assert "caf" not in repr([agent.events, *(request.body for request in model.requests)])
