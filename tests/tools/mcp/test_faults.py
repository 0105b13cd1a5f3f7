"""A server that dies, hangs or floods in a call costs that call, and nothing else."""

import gzip
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.mcp import entry, granted
from tests.support.model import call, say
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer
from tui.tools.mcp import client, transports

LIMIT = 100_000
PROGRESS = (
    '{"jsonrpc": "2.0", "method": "notifications/progress",'
    ' "params": {"progressToken": TOKEN, "progress": 1}}\n'
)
FORM = (
    '{"jsonrpc": "2.0", "id": "form", "method": "elicitation/create",'
    ' "params": {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}}}\n'
)


@pytest.fixture(autouse=True)
def small_messages(monkeypatch):
    monkeypatch.setattr(transports, "MAX_MESSAGE", LIMIT)


@pytest.fixture
async def local(served):
    return await served("raw", "flood", "hang_up", "hang", "crash", "count", flags=["--faults"])


async def failure(agent, tool, timeout_s=None, **arguments):
    """What the model is told of a call that fails. The turn must go on to its end."""
    link = agent.toolbox.servers.connections["test"]._link
    patient = link._server
    if timeout_s:  # not in the entry, where it would bound the start too
        link._server = patient.model_copy(update={"timeout_s": timeout_s})
    result = (await agent.call(f"mcp__test__{tool}", **arguments)).result
    link._server = patient
    assert result.is_error
    assert result.text in agent.model.last_tool_result
    assert agent.all(events.TurnFinished)[-1].outcome == "done"
    return result.text


async def counted(agent):
    return (await agent.call("mcp__test__count")).result


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("crash", {}, "it exited with status 1. Its last words: Error: out of cheese."),
        ("raw", {"text": '{"result":' + "[" * 20_000}, "it sent a message nested over 200 deep."),
        ("hang_up", {}, "it closed its output."),
        ("flood", {"text": "x"}, "it sent a message over"),
    ],
)
async def test_a_local_server_that_ends_says_why_and_the_next_call_starts_it(
    local, tool, arguments, said
):
    told = await failure(local, tool, **arguments)
    assert said in told
    assert "may still have acted" in told
    result = await counted(local)
    assert json.loads(result.text)["calls"] == 1
    assert "lost its state" in result.notes[0]


async def test_a_call_that_hangs_times_out_and_is_cancelled_on_the_server(local):
    assert "did not answer within 0.2 s" in await failure(local, "hang", timeout_s=0.2)
    assert json.loads((await counted(local)).text) == {"calls": 2, "cancelled": 1}


@pytest.mark.parametrize(
    ("text", "stream"), [("noise\n", "stdout"), ("x", "stderr"), (PROGRESS, "stdout")], ids=range(3)
)
async def test_an_endless_flood_times_out_and_a_restart_ends_it(local, text, stream):
    told = await failure(local, "flood", timeout_s=0.5, text=text, stream=stream)
    assert "did not answer within 0.5 s" in told
    assert "restart it in /mcp" in told
    local.toolbox.servers.restart("test")
    assert not (await counted(local)).is_error


async def test_a_flood_of_forms_is_not_all_put_to_the_user(local, model):
    forms = "".join(FORM.replace('"form"', f'"{n}"') for n in range(client.MAX_FORMS * 3))
    model.script(call("mcp__test__raw", text=forms + PROGRESS.replace("TOKEN", "ID")))
    local.send(commands.Prompt("Go."))
    await local.wait_for(events.OutputStreamed)
    link = local.toolbox.servers.connections["test"]._link
    assert len(link._calls[0].forms) == client.MAX_FORMS


async def test_the_clock_stands_still_until_the_last_form_is_answered(local, model):
    forms = FORM + FORM.replace('"form"', '"other"') + PROGRESS.replace("TOKEN", "ID")
    model.script(call("mcp__test__raw", text=forms), say("Done."))
    local.send(commands.Prompt("Go."))
    await local.wait_for(events.OutputStreamed)
    local.send(commands.AnswerQuestion(local.all(events.QuestionAsked)[0].id, Answer("n")))
    await local.wait_for(events.QuestionClosed)
    link = local.toolbox.servers.connections["test"]._link
    assert {clock.deadline for clock in link._clock._seconds_left} == {float("inf")}


@pytest.mark.parametrize("result", ["5", '{"deep": ' + "[" * 300 + "]" * 300 + "}"], ids=range(2))
async def test_an_answer_that_cannot_be_read_fails_at_once(local, result):
    answer = f'{{"jsonrpc": "2.0", "id": ID, "result": {result}}}'
    assert "is not JSON-RPC, or is nested over 200 deep" in await failure(local, "raw", text=answer)
    assert json.loads((await counted(local)).text)["calls"] == 2


async def test_an_answer_with_half_a_character_is_kept(local):
    """JavaScript writes one when it cuts a text inside an emoji."""
    result = {"content": [{"type": "text", "text": "cut \ud83d"}]}
    answer = f'{{"jsonrpc": "2.0", "id": ID, "result": {json.dumps(result)}}}'
    assert (await local.call("mcp__test__raw", text=answer)).result.text == "cut ?"


class Remote(BaseHTTPRequestHandler):
    """A server of the older generation. Each of its tools is a method that writes the response."""

    TOOLS = ("count", "die", "die_in_stream", "hang", "flood", "flood_event", "bomb", "refuse")

    def do_POST(self):
        self.asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with suppress(ConnectionError):
            match self.asked["method"]:
                case "initialize":
                    about = {"name": "test", "version": "1"}
                    self.answer(
                        protocolVersion="2025-11-25", capabilities={"tools": {}}, serverInfo=about
                    )
                case "tools/list":
                    schema = {"type": "object"}
                    self.answer(tools=[{"name": t, "inputSchema": schema} for t in self.TOOLS])
                case "tools/call":
                    self.server.calls += 1
                    getattr(self, self.asked["params"]["name"])()
                case _:
                    self.begin(status=400 if "id" in self.asked else 202)

    def begin(self, kind="application/json", status=200, **headers):
        self.send_response(status)
        for name, value in {"content_type": kind, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def encoded(self, **result):
        return json.dumps({"jsonrpc": "2.0", "id": self.asked["id"], "result": result}).encode()

    def answer(self, **result):
        self.begin()
        self.wfile.write(self.encoded(**result))

    def count(self):
        self.answer(content=[{"type": "text", "text": str(self.server.calls)}])

    def die(self):
        pass

    def die_in_stream(self):
        self.begin("text/event-stream")
        self.wfile.write(b'data: {"jsonrpc"')

    def hang(self):
        self.server.over.wait()

    def flood(self, kind="application/json"):
        self.begin(kind)
        while True:
            self.wfile.write(b"data: " * 1000)

    def flood_event(self):
        self.flood("text/event-stream")

    def bomb(self):
        self.begin(content_encoding="gzip")
        content = [{"type": "text", "text": "x" * LIMIT * 10}]
        self.wfile.write(gzip.compress(self.encoded(content=content)))

    def refuse(self):
        self.begin("text/html", status=503)

    def log_message(self, *_):
        pass


@pytest.fixture
async def remote(koda):
    with ThreadingHTTPServer(("127.0.0.1", 0), Remote) as server:
        server.calls, server.over = 0, threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        grant = {"tools": Remote.TOOLS, "read_only": Remote.TOOLS}
        url = f"http://127.0.0.1:{server.server_port}/mcp"
        yield await granted(await koda(entry(url=url, grant=grant)))
        server.over.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("tool", "said"),
    [
        ("die", "gave no answer: the connection to 127.0.0.1"),
        ("die_in_stream", "gave no answer: the connection was lost"),
        ("hang", "did not answer within 0.5 s"),
        ("flood", "it sent a message over"),
        ("flood_event", "exceeded"),
        ("bomb", "it sent a message over"),
        ("refuse", "HTTP error 503"),
    ],
)
async def test_a_remote_servers_fault_is_named_and_the_call_is_never_sent_twice(remote, tool, said):
    assert said in await failure(remote, tool, timeout_s=0.5 if tool == "hang" else None)
    assert (await counted(remote)).text == "2"
