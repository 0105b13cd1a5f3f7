import base64
import http.client
import io
from contextlib import suppress
from urllib.parse import urlsplit

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.sandbox.support import python, run, serving, serving_http
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.network import requests
from tui.runtime.util import network_log

CURL = "curl -sS --noproxy ''"


def hosts(*entries):
    return Policy(network_hosts=entries)


def logged():
    return [(entry.origin, entry.target, entry.allowed) for entry in network_log.read()]


async def to_loopback(host, port):
    return ["127.0.0.1"]


async def to_nothing(host, port):
    raise OSError


class Wire:
    """Delivers bytes in pieces, and keeps what is sent to it."""

    def __init__(self, data=b"", piece=2**20):
        self.pieces = [data[at : at + piece] for at in range(0, len(data), piece)]

    async def receive(self):
        return self.pieces.pop(0) if self.pieces else b""

    async def send(self, data):
        self.pieces.append(data)


def parse(head):
    return anyio.run(requests.RequestReader(Wire(head + b"\r\n\r\n")).head)


def raw(request):
    return python(
        "s = socket.create_connection(('127.0.0.1', int(os.environ['http_proxy'].split(':')[2])))\n"
        f"s.sendall({request!r}); print(s.makefile('rb').read().decode())"
    )


@pytest.mark.parametrize("how", ["", "--proxytunnel"])
async def test_only_the_granted_host_is_reached_and_both_attempts_are_logged(sandbox, how):
    with serving_http() as ((_, granted), _), serving_http() as ((_, other), heard):
        command = f"{CURL} {how} http://127.0.0.1:{granted}/ http://127.0.0.1:{other}/"
        ran = await run(sandbox, command, policy=hosts(f"127.0.0.1:{granted}"))
    assert "hello" in ran.output
    assert heard == []
    assert ran.denied == [("network_hosts", f"127.0.0.1:{other}")]
    assert logged() == [
        ("test", f"127.0.0.1:{granted}", True),
        ("test", f"127.0.0.1:{other}", False),
    ]


@pytest.mark.parametrize("answer", [True, False])
async def test_a_new_host_asks_once(sandbox, answer):
    asked = []

    async def ask(request):
        asked.append((request.host, request.port))
        return answer

    with serving_http() as (address, heard):
        url = f"http://127.0.0.1:{address[1]}/"
        await run(sandbox, f"{CURL} {url} & {CURL} {url}; wait", ask_host=ask)
    assert asked == [address]
    assert len(heard) == (2 if answer else 0)


async def test_a_public_name_with_a_private_address_needs_that_address_granted(open_sandbox):
    sandbox = await open_sandbox(resolver=to_loopback)
    with serving_http() as ((_, port), heard):
        command = f"{CURL} http://public.example:{port}/"
        ran = await run(sandbox, command, policy=hosts("public.example"), private_mirrors=True)
        assert "resolves to the private address 127.0.0.1" in ran.output
        assert (heard, ran.denied) == ([], [("network_hosts", f"127.0.0.1:{port}")])
        ran = await run(sandbox, command, policy=hosts("public.example", f"127.0.0.1:{port}"))
    assert ran.output == "hello"  # so it dialled the address that was checked, not the name
    assert [allowed for _, _, allowed in logged()] == [False, True]


@pytest.mark.parametrize("is_registry", [True, False])
async def test_a_private_address_is_shown_and_only_a_known_name_is_looked_up_first(
    open_sandbox, monkeypatch, is_registry
):
    steps = []

    async def look_up(host, port):
        steps.append("lookup")
        return ["127.0.0.1"]

    async def ask(request):
        steps.append((request.registry, request.address))
        return True

    sandbox = await open_sandbox(resolver=look_up)
    with serving_http() as ((_, port), _):
        urls = [f"http://{name}.example:{port}/" for name in ("index", "files")[: 1 + is_registry]]
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", " ".join(urls) * is_registry)
        ran = await run(sandbox, f"{CURL} {' '.join(urls)}", ask_host=ask)
    assert ran.output == "hello" * len(urls)
    if is_registry:
        assert steps == ["lookup", ("Python", "127.0.0.1"), "lookup"]
    else:
        assert steps == [("", ""), "lookup", ("", "127.0.0.1")]


@pytest.mark.parametrize("how", ["", "--proxytunnel"])
async def test_it_chains_to_the_users_proxy_whose_login_stays_outside(
    open_sandbox, monkeypatch, how
):
    with serving_http() as ((_, port), heard):
        monkeypatch.setenv("ALL_PROXY", f"http://me:p%40ss@127.0.0.1:{port}")
        sandbox = await open_sandbox(resolver=to_nothing)
        command = f"env | grep p%40ss; {CURL} {how} http://far.example/x"
        ran = await run(sandbox, command, policy=hosts("far.example"))
    assert "p%40ss" not in ran.output
    assert heard[0].startswith(b"CONNECT far.example:80 " if how else b"GET http://far.example/x ")
    assert base64.b64encode(b"me:p@ss") in heard[0]


@pytest.mark.parametrize(
    "body",
    [b"Content-Length: 3\r\n\r\nEND", b"Transfer-Encoding: chunked\r\n\r\n3\r\nEND\r\n0\r\n\r\n"],
)
async def test_one_connection_carries_one_request_under_its_own_host(sandbox, body):
    with serving(until=b"END") as ((_, port), heard):
        first = f"POST http://127.0.0.1:{port}/ HTTP/1.1\r\nHost: other.example\r\n".encode() + body
        second = b"GET http://other.example/ HTTP/1.1\r\n\r\n"
        await run(sandbox, raw(first + second), policy=hosts(f"127.0.0.1:{port}"))
    assert heard[0].startswith(b"POST / HTTP/1.1\r\n")
    assert b"END" in heard[0]
    assert b"other.example" not in heard[0]


async def test_nonsense_and_dead_hosts_get_an_answer(open_sandbox):
    sandbox = await open_sandbox(resolver=to_nothing)
    assert "400 Bad Request" in (await run(sandbox, raw(b"what\r\n\r\n"))).output
    ran = await run(sandbox, f"{CURL} http://gone.example/", policy=hosts("gone.example"))
    assert "does not resolve" in ran.output


@pytest.mark.parametrize(
    "head",
    [
        b"GET http://granted.example@other.example/ HTTP/1.0",
        b"GET /relative HTTP/1.0",
        b"CONNECT a.example:99999 HTTP/1.0",
        b"GET http://a.example/ HTTP/1.0\r\nA: b\rHost: other.example",
        b"POST http://a/ HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
        b"GET http://a.example/" + b"x" * requests.MAX_HEAD_BYTES + b" HTTP/1.0",
    ],
    ids=range(6),
)
def test_an_ambiguous_request_is_refused(head):
    with pytest.raises(ValueError, match=r"\w"):
        parse(head)


pieces = st.sampled_from([b"a.example", b"[::1]", b":81", b"/", b"?q", b"#", b"@", b"\r\n", b" "])


@given(
    st.sampled_from([b"GET http://", b"CONNECT "]),
    st.lists(pieces | st.binary(max_size=2), max_size=4).map(b"".join),
    st.lists(st.sampled_from([b"Host: b", b"A: b", b"Content-Length: 2", b"bad"]), max_size=3),
)
def test_what_is_passed_on_names_the_host_that_was_checked(start, target, headers):
    request = parse(b"CONNECT a.example:1 HTTP/1.0")
    with suppress(ValueError):
        request = parse(b"\r\n".join([start + target + b" HTTP/1.0", *headers]))
    passed = request.head(to_proxy=True)
    assert parse(passed.removesuffix(b"\r\n\r\n")) == request
    assert passed.lower().count(b"\r\nhost:") == 1


field_names = st.sampled_from(
    [b"Content-Length", b"transfer-ENCODING", b"Host", b"Connection", b"A"]
)
field_values = st.sampled_from([b"2", b"02", b"+2", b"2, 2", b"chunked", b"gzip, chunked", b""])
gaps = st.sampled_from([b"", b"", b"", b" ", b"\t", b"\n", b"\r", b"\x0b", b"\x85"])
fields = st.tuples(gaps, field_names, gaps, st.just(b":"), gaps, field_values, gaps).map(b"".join)


@given(
    st.sampled_from([b"POST", b"GET", b"OPTIONS"]),
    st.lists(pieces | st.binary(max_size=1), max_size=3).map(b"".join),
    st.lists(fields, max_size=3),
)
def test_a_server_reads_the_host_and_the_length_that_the_proxy_did(method, rest, headers):
    request = parse(b"GET http://a.example/ HTTP/1.0")
    with suppress(ValueError):
        first = b"%b http://a.example%b HTTP/1.0" % (method, rest)
        request = parse(b"\r\n".join([first, *headers]))
    line, _, head = request.head(to_proxy=True).partition(b"\r\n")
    url, seen = urlsplit(line.split(b" ")[1].decode()), http.client.parse_headers(io.BytesIO(head))
    assert (url.hostname, url.port or 80) == (request.host, request.port)
    assert seen.get_all("host") == [url.netloc]
    if request.is_chunked:
        assert (seen["transfer-encoding"].lower(), seen["content-length"]) == ("chunked", None)
    else:
        assert list(map(int, seen.get_all("content-length", [0]))) in ([0], [2])
        assert "transfer-encoding" not in seen


@given(st.lists(st.binary(min_size=1, max_size=20), max_size=4), st.booleans(), st.integers(1, 9))
def test_a_body_is_passed_on_whole_and_nothing_after_it(chunks, is_chunked, piece):
    framed = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in (*chunks, b""))
    body = framed if is_chunked else b"".join(chunks)
    framing = b"Transfer-Encoding: chunked" if is_chunked else b"Content-Length: %d" % len(body)
    head = b"POST http://a.example/ HTTP/1.1\r\nHost: a\r\n%b\r\n\r\n" % framing
    sent = head + body + b"GET http://other.example/ HTTP/1.1\r\n\r\n"

    async def passed():
        reader, server = requests.RequestReader(Wire(sent, piece)), Wire()
        await reader.pass_body(await reader.head(), server)
        return b"".join(server.pieces)

    heard = anyio.run(passed)
    if is_chunked:
        rest, heard = io.BytesIO(heard), b""
        while size := int(rest.readline(), 16):
            heard += rest.read(size + 2).removesuffix(b"\r\n")
        assert rest.read() == b"\r\n"
    assert heard == b"".join(chunks)
