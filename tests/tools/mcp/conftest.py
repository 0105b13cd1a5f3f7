import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.mcp import entry, granted


@pytest.fixture
def served(koda):
    """Starts koda with the test server, granted `tools` and whatever else is named."""

    async def start(*tools, flags=(), server=None, sandbox=None, **grant):
        config = entry(*flags, grant={"tools": tools, **grant}, **server or {})
        return await granted(await koda(config, sandbox=sandbox))

    return start


@pytest.fixture
def site():
    """Makes loopback web servers that count their visits."""
    servers = []

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.visits.append(self.headers)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<html><body><h1>the page</h1></body></html>")

        do_POST = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    def make():
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Page))
        server.visits, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield make
    for server in servers:
        server.shutdown()
        server.server_close()
