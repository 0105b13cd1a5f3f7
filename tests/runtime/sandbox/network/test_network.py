import socket

import anyio

from tests.runtime.sandbox.support import launch, python, read_line, run, serving
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.network.connections import Network
from tui.runtime.util import network_log

SERVER = python(
    "l = socket.create_server(('', 0)); print(l.getsockname()[1], flush=True)\n"
    "while True: l.accept()[0].sendall(b'dev')"
)


def fetch(port):
    return python(f"print(socket.create_connection(('localhost', {port})).recv(9).decode())")


async def test_a_refused_service_offers_the_grant_that_then_reaches_it(sandbox):
    with serving() as ((_, port), heard):
        refused = await run(sandbox, fetch(port))
        assert (heard, refused.denied) == ([], [("network_hosts", f"localhost:{port}")])
        ran = await run(sandbox, fetch(port), policy=Policy(network_hosts=(f"localhost:{port}",)))
    assert (ran.output, ran.denied) == ("hello\n", [])
    assert {(e.target, e.allowed) for e in network_log.read()} == {
        (f"localhost:{port}", False),
        (f"localhost:{port}", True),
    }


async def test_a_port_where_nothing_listens_is_no_denial(sandbox):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        ran = await run(sandbox, fetch(reserved.getsockname()[1]))
    assert (ran.status, ran.denied) == (1, [])


async def test_a_refused_socket_offers_the_grant_that_then_reaches_it(sandbox, home):
    command = python(f"s = socket.socket(1); s.connect('{home}/s'); print(s.recv(9).decode())")
    with serving(f"{home}/s", family=socket.AF_UNIX):
        assert (await run(sandbox, command)).denied == [("paths", f"{home}/s")]
        assert (await run(sandbox, command, policy=Policy((home / "s",)))).output == "hello\n"


async def test_a_background_server_is_reached_by_write_calls_and_the_host_until_it_ends(sandbox):
    early = launch(f"read port; {fetch('$port')}".replace("<<'END'", "<<END"), pipes=True)
    async with (
        sandbox.spawn(early) as started_before,
        sandbox.spawn(launch(SERVER, background=True)) as job,
    ):
        port = int(await read_line(job))
        await started_before.stdin.send(b"%d\n" % port)
        assert await read_line(started_before) == "dev"
        assert (await run(sandbox, fetch(port))).output == "dev\n"
        assert (await run(sandbox, fetch(port), "throwaway")).status != 0
        async with await anyio.connect_tcp("127.0.0.1", port) as browser:
            assert await browser.receive() == b"dev"
    with serving(("127.0.0.1", port)) as (_, heard):  # another program takes the port over
        assert (await run(sandbox, fetch(port))).status != 0
    assert heard == []


async def test_a_direct_connection_is_refused_and_logged_even_to_a_granted_host(tier):
    granted = launch("", policy=Policy(network_hosts=("192.0.2.1",)))
    network = Network(granted, tier, None, None, set(), None)
    ours, theirs = socket.socketpair()
    with ours:
        await network.handle(("connect", "192.0.2.1", 22), [theirs])  # only the question is put
        assert ours.recv(1) == b"n"
    assert [(denial.field, denial.target) for denial in network.denials] == [(None, "192.0.2.1:22")]
    assert [(entry.target, entry.allowed) for entry in network_log.read()] == [
        ("192.0.2.1:22", False)
    ]
