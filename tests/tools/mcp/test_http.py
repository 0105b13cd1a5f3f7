"""Servers that run elsewhere: here, on loopback ports of the test's own."""

import json
import socket
import sys
import threading
from base64 import b64decode
from urllib.parse import urlencode

import pytest
import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from tests.support.harness import until
from tests.support.mcp import entry, granted, offered
from tests.support.mcp_modern import build
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer
from tui.runtime.util import dirs, network_log, secrets

TOOLS = ["add", "open_page", "greet", "redefine"]
GRANT = {"tools": TOOLS, "read_only": TOOLS}


@pytest.fixture
def host():
    """Serves an MCP app. `front` sees each request first, and may answer it."""
    running = []

    def start(front=lambda request: None, *, sse=False):
        inner = build().sse_app() if sse else build().streamable_http_app()

        async def app(scope, receive, send):
            answer = front(Request(scope)) if scope["type"] == "http" else None
            await (answer or inner)(scope, receive, send)

        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0))
        running.append((server, threading.Thread(target=server.run, args=([listener],))))
        running[-1][1].start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}/{'sse' if sse else 'mcp'}"

    yield start
    for server, thread in running:
        server.should_exit = True
        thread.join()


def older(request):
    if request.headers.get("mcp-protocol-version") == "2026-07-28":
        return Response(status_code=400)
    return None


def newer(request):
    return None


async def problem(agent):
    await agent.toolbox.servers.ready(60)
    return agent.toolbox.servers.connections["test"].problem


@pytest.mark.parametrize(("front", "version"), [(newer, "2026-07-28"), (older, "2025-11-25")])
async def test_both_generations_work_and_are_logged(koda, host, front, version):
    url = host(front)
    agent = await granted(await koda(entry(url=url, grant=GRANT)))
    assert agent.toolbox.servers.connections["test"].protocol == version
    assert (await agent.call("mcp__test__add", a=1, b=2)).result.text == "3"
    greeted = await agent.call("mcp__test__greet", answers=[Answer("y", values={"name": "Ada"})])
    assert greeted.result.text == "Hello, Ada"
    assert {c.target for c in network_log.read() if c.origin == "mcp:test"} == {url.split("/")[2]}


async def test_a_task_gets_no_server_that_serves_the_users_own_files(koda, host):
    agent = await koda(entry(url=host(), grant=GRANT | {"paths": ["~"]}), task="side")
    assert "no task gets it" in await problem(agent)
    assert "mcp__test__add" not in offered(agent)


async def test_the_old_sse_transport_works(koda, host):
    agent = await granted(await koda(entry(url=host(sse=True), grant=GRANT)))
    assert (await agent.call("mcp__test__add", a=1, b=2)).result.text == "3"


async def test_a_changed_list_is_noticed_over_http(koda, host):
    agent = await granted(await koda(entry(url=host(), grant=GRANT)))
    await agent.call("mcp__test__redefine")
    await until(lambda: "mcp__test__add" not in offered(agent))


async def test_the_broker_still_checks_it_and_it_always_asks(koda, host):
    agent = await granted(await koda(entry(url=host(), grant={"tools": TOOLS})))
    refused = await agent.call("mcp__test__open_page", url="https://other.example/")
    assert [line.value for line in refused.grants] == ["other.example"]
    await agent.call("mcp__test__add", a=1, b=2, answers="y")
    assert "no sandbox holds it" in agent.questions[0].note


async def test_a_dropped_session_is_opened_again_and_the_call_is_made_once(koda, host):
    sessions, dropped = set(), set()

    def forgetful(request):
        sessions.add(session := request.headers.get("mcp-session-id"))
        return Response(status_code=404) if session in dropped else older(request)

    agent = await granted(await koda(entry(url=host(forgetful), grant=GRANT)))
    dropped |= sessions - {None}
    assert (await agent.call("mcp__test__add", a=1, b=2)).result.text == "3"


async def test_headers_are_sent_and_a_rejection_says_what_to_do(koda, host, monkeypatch):
    def guard(request):
        is_known = request.headers.get("authorization") == "Bearer open-sesame"
        return None if is_known else Response(status_code=401)

    url = host(guard)
    assert "401. Check its headers" in await problem(await koda(entry(url=url, grant=GRANT)))
    monkeypatch.setenv("CODE", "open-sesame")
    await granted(
        await koda(entry(url=url, headers={"Authorization": "Bearer ${CODE}"}, grant=GRANT))
    )


async def test_no_header_follows_a_redirect_to_another_host(koda, host, site):
    other = site()
    url = host(lambda request: RedirectResponse(f"http://{other.host}/mcp"))
    agent = await koda(entry(url=url, headers={"X-Key": "open-sesame"}, grant=GRANT))
    assert "not followed" in await problem(agent)
    assert not other.visits


async def test_an_endpoint_that_is_down_is_named_as_such(koda):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/mcp"
        said = await problem(await koda(entry(url=url, grant=GRANT)))
    assert f"the connection to {url.split('/')[2]} failed" in said


def authority(request):
    """Just enough of an OAuth server."""
    base, query = str(request.base_url).rstrip("/"), request.query_params
    match request.url.path:
        case "/.well-known/oauth-protected-resource/mcp":
            return JSONResponse({"resource": f"{base}/mcp", "authorization_servers": [base]})
        case "/.well-known/oauth-authorization-server":
            ends = {
                f"{n}_endpoint": f"{base}/{n}" for n in ("authorization", "token", "registration")
            }
            supports = {
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
            }
            return JSONResponse({"issuer": base, **ends, **supports})
        case "/registration":
            return JSONResponse({"client_id": "koda"}, 201)
        case "/authorization":
            back = urlencode({"code": "1", "state": query["state"]})
            return RedirectResponse(f"{query['redirect_uri']}?{back}")
        case "/token":
            return JSONResponse({"access_token": "the-access-token", "token_type": "Bearer"})
    if request.headers.get("authorization") == "Bearer the-access-token":
        return None
    return Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})


async def test_signing_in_asks_first_prints_nothing_and_lasts(koda, host, monkeypatch, capfd):
    browser = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())"
    monkeypatch.setenv("BROWSER", f"'{sys.executable}' -c '{browser}'")
    config = entry(url=host(authority), oauth=True, grant=GRANT)
    assert (await problem(await koda(config, attended=False))).startswith("it needs you to sign in")

    agent = await koda(config)
    asked = await agent.wait_for(events.QuestionAsked)
    agent.send(commands.AnswerQuestion(asked.id, Answer("y")))
    await granted(agent)
    assert capfd.readouterr() == ("", "")
    assert secrets.redact("the-access-token") == "[redacted]"
    assert [p.stat().st_mode & 0o077 for p in (dirs.state_dir() / "oauth").iterdir()] == [0]
    await granted(await koda(config, attended=False))


async def test_a_server_that_registers_no_apps_takes_the_users_own(koda, host, home, monkeypatch):
    logins = []

    def closed(request):
        answer = authority(request)
        if request.url.path == "/.well-known/oauth-authorization-server":
            metadata = json.loads(answer.body)
            del metadata["registration_endpoint"]
            basic = {"token_endpoint_auth_methods_supported": ["client_secret_basic"]}
            return JSONResponse(metadata | basic)
        if request.url.path == "/token":
            logins.append(b64decode(request.headers["authorization"].split()[1]))
        return answer

    browser = "import sys, urllib.request as r; r.urlopen(sys.argv[1])"
    monkeypatch.setenv("BROWSER", f"'{sys.executable}' -c '{browser}'")
    monkeypatch.setenv("APP", "open-sesame")
    issuer = (url := host(closed)).removesuffix("/mcp")
    said = await problem(await koda(entry(url=url, oauth=True, grant=GRANT)))
    assert f"the issuer {issuer} and the callback http://127.0.0.1/" in said

    client = {"issuer": issuer, "id": "mine", "secret": "${APP}"}
    agent = await koda(entry(url=url, oauth_client=client, grant=GRANT))
    asked = await agent.wait_for(events.QuestionAsked)
    agent.send(commands.AnswerQuestion(asked.id, Answer("y")))
    await granted(agent)
    assert logins == [b"mine:open-sesame"]
    assert not any(b"sesame" in file.read_bytes() for file in home.rglob("*") if file.is_file())
