"""A model server on loopback that says what a test scripts, over real HTTP.

It speaks Chat Completions, Responses, Anthropic Messages and Ollama's own API, by path. A request
that the real service would reject gets a 400, and fails the test when the server closes.
"""

import json
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import model_rules, model_streams

APIS = {  # by the end of the path
    "/chat/completions": "chat",
    "/responses": "responses",
    "/v1/messages": "anthropic",
    ":streamRawPredict": "anthropic",
    "/api/chat": "ollama",
    ":streamGenerateContent": "gemini",  # only a gateway speaks it, so its replies must be raw
}


@dataclass(frozen=True)
class Said:
    text: str = ""
    reasoning: str = ""
    calls: tuple = ()  # (name, the arguments as text)
    stop: str = "end"  # or "length", "refusal"
    hold: threading.Event | None = None  # stall after the text until this is set
    cut: bool = False  # hang up after the text
    chunk: int = 16  # characters in each delta
    cost: float | None = None


@dataclass(frozen=True)
class Raw:
    parts: tuple  # bytes to send, or a threading.Event to wait for
    status: int = 200  # 0 hangs up without a word
    headers: dict = field(default_factory=dict)


def say(text, **options):
    return Said(text, **options)


def call(tool_name, /, **arguments):
    return raw_call(tool_name, json.dumps(arguments))


def raw_call(tool_name, arguments, **options):
    """A call whose arguments are any text at all."""
    return Said(calls=((tool_name, arguments),), **options)


def calls(*each, **options):
    """Several calls in one reply; `text=` and the options of `say` apply."""
    return Said(calls=tuple(one for reply in each for one in reply.calls), **options)


def fail(status, message="The scripted server failed.", *, headers=None, body=None, **error):
    """An HTTP error. Unless `headers` is given, it asks to be retried at once."""
    body = {"error": {"message": message, **error}} if body is None else body
    headers = {"retry-after-ms": "1"} if headers is None else headers
    text = body if isinstance(body, str) else json.dumps(body)
    return Raw((text.encode(),), status, {"content-type": "application/json", **headers})


def stream(*parts):
    """A raw event stream: a dict is one `data:` event, text and bytes go as they are."""

    def encode(part):
        if isinstance(part, dict):
            return model_streams.event(part)
        return part.encode() if isinstance(part, str) else part

    return Raw(tuple(map(encode, parts)), 200, {"content-type": "text/event-stream"})


@dataclass(frozen=True)
class Received:
    api: str
    body: dict
    size: int  # in bytes
    headers: dict
    port: int  # the client's, which tells one connection from another
    path: str = ""

    @property
    def tools(self):
        """By name: each one's description and parameters."""
        specs = [tool.get("function", tool) for tool in self.body.get("tools", ())]
        return {
            spec["name"]: {**spec, "parameters": spec.get("parameters", spec.get("input_schema"))}
            for spec in specs
            if "name" in spec  # A tool that the service itself runs has only a type.
        }

    @property
    def tool_names(self):
        return list(self.tools)

    @property
    def messages(self):
        return self.body["input" if self.api == "responses" else "messages"]

    @property
    def system(self):
        given = self.body.get("system") or self.body.get("instructions")
        return text_of(given) if given else "".join(self._texts("system"))

    @property
    def user_texts(self):
        return [text for text in self._texts("user") if text]

    @property
    def assistant_texts(self):
        return [text for text in self._texts("assistant") if text]

    @property
    def tool_results(self):
        if self.api == "responses":
            return [text_of(item["output"]) for item in self.messages if "output" in item]
        if self.api == "anthropic":
            blocks = [block for message in self.messages for block in message["content"]]
            return [text_of(one["content"]) for one in blocks if one["type"] == "tool_result"]
        return self._texts("tool")

    def _texts(self, role):
        return [text_of(one.get("content")) for one in self.messages if one.get("role") == role]


def text_of(content):
    if isinstance(content, list):
        return "\n\n".join(part["text"] for part in content if "text" in part)
    return content or ""


class ScriptedModel:
    def __init__(self, window=None, tls=None):
        self.window = window  # in tokens of four bytes; a larger request overflows
        self.respond: Callable = lambda request: say("Done.")  # when the script is empty
        self.requests: list[Received] = []
        self.rejections: list[str] = []
        self.pages = {"/v1/models": {"object": "list", "data": [{"id": "scripted"}]}}
        self.checks = True  # whether it rejects what the real services would
        self.prefixes = ("/v1/", "/api/")  # where it takes completions
        self.visits = []  # (path, headers) of everything but completions
        self.closing = threading.Event()
        self.connections = set()
        self._script = deque()
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.port = self._server.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/v1"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, kind, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        assert kind or not self.rejections, f"The model server rejected: {self.rejections}"

    def script(self, *replies):
        """Each is a reply, or a function from the request to one."""
        self._script.extend(replies)

    @property
    def last_tool_result(self):
        return next(r.tool_results for r in reversed(self.requests) if r.tool_results)[-1]

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
            try:
                if self.checks:
                    model_rules.check(request)
            except model_rules.Rejected as fault:
                self.rejections.append(str(fault))
                return fail(400, str(fault), type="invalid_request_error")
            if self.window and request.size // 4 > self.window:
                body = model_streams.overflow(request.api, request.size // 4, self.window)
                return fail(400, body=body)
            reply = self._script.popleft() if self._script else self.respond
        if callable(reply):
            reply = reply(request)
        if isinstance(reply, Raw):
            return reply
        kind = "application/x-ndjson" if request.api == "ollama" else "text/event-stream"
        parts = model_streams.render(request, reply, number)
        return Raw(parts, 200, {"content-type": kind})


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    block_on_close = False

    def server_bind(self):
        self.socket.bind(self.server_address)  # the parent's also looks the host name up
        self.server_address = self.socket.getsockname()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.model.connections.add(self.connection)
        with suppress(OSError):
            super().handle()
        self.server.model.connections.discard(self.connection)

    def log_message(self, *_):
        pass

    def do_GET(self):
        model, path = self.server.model, self.path.partition("?")[0]
        model.visits.append((path, self._headers()))
        page = model.pages.get(path, fail(404, "No such page."))
        self._send(page if isinstance(page, Raw) else fail(200, body=page))

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        data = self.rfile.read(length)
        if len(data) < length:
            raise ConnectionError("The client left.")
        model, path = self.server.model, self.path.partition("?")[0]
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        if api is None or not path.startswith(model.prefixes) or path in model.pages:
            return self.do_GET()
        try:
            body = json.loads(data.decode())
            port = self.client_address[1]
            request = Received(api, body, len(data), self._headers(), port, self.path)
            reply = model.answer(request)
        except Exception as error:
            model.rejections.append(repr(error))
            reply = fail(400, repr(error))
        return self._send(reply)

    def _headers(self):
        return {name.lower(): value for name, value in self.headers.items()}

    def _send(self, reply):
        if not reply.status:
            raise ConnectionError("Dropped on purpose.")
        self.send_response(reply.status)
        for name, value in {**reply.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for part in reply.parts:
            if part is model_streams.HANG_UP:
                raise ConnectionError("Cut on purpose.")
            if isinstance(part, threading.Event):
                while not part.wait(0.02):
                    if self.server.model.closing.is_set():
                        raise ConnectionError("The test is over.")
            elif part:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n")
