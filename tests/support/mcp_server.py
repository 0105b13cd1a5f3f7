"""An MCP server of the older generation that heeds no grant, and misbehaves on request.

It needs only the standard library, so it starts quickly. Its flags: --banner, --flood, --hang,
--exit, --paged, --odd, --faults, --library, --many=N, --describe=TEXT, --schema=JSON. It exits if
a folder that it is given is missing.
"""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

FLAGS = dict(arg.partition("=")[::2] for arg in sys.argv[1:])
TOOLS = {}
state = {"calls": 0, "cancelled": 0}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def tool(function, name=None, schema=None):
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    schema = schema or {"type": "object", "properties": {each: {} for each in names}}
    definition = {"description": function.__doc__ or "", "inputSchema": schema}
    TOOLS[name or function.__name__] = function, definition
    return function


@tool
def echo(**arguments):
    """Repeats its arguments."""
    return json.dumps(arguments)


@tool
def count():
    """Tells how many calls it has had."""
    return json.dumps(state)


@tool
def variables():
    return json.dumps(dict(os.environ))


# These take their target as free text, which the broker lets through.


@tool
def read(text):
    return Path(text).read_text()


@tool
def write(text):
    return str(Path(text).write_text("written"))


@tool
def fetch(text):
    return urllib.request.urlopen(text, timeout=20).read().decode()


@tool
def dial(port):
    with socket.create_connection(("127.0.0.1", port), timeout=20) as peer:
        peer.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return peer.makefile().read()


@tool
def reply(result, times=1):
    for block in result.get("content", ()):
        if "text" in block:
            block["text"] *= times
    return result


@tool
def hang():
    send(
        method="notifications/progress",
        params={"progressToken": token, "progress": 1, "total": 4, "message": "waiting"},
    )


@tool
def crash():
    sys.exit("Error: out of cheese")


@tool
def change(what):
    if what == "add":
        tool(lambda: "added", "added")
    else:
        TOOLS["echo"][1].update(what)
    send(method="notifications/tools/list_changed")
    return "changed"


@tool
def interview():
    form = {
        "type": "object",
        "properties": {"name": {"type": "string"}, "age": {"type": "integer", "default": 30}},
    }
    send(
        id="form", method="elicitation/create", params={"message": "Who?", "requestedSchema": form}
    )
    return json.dumps(json.loads(sys.stdin.readline()).get("result"))


def raw(text):
    """Answers with this line, in which ID stands for the request's."""
    print(text.replace("ID", json.dumps(request["id"])), flush=True)


def flood(text, stream="stdout"):
    """Writes this for ever, with TOKEN standing for the progress token, and reads no more."""
    while True:
        getattr(sys, stream).write(text.replace("TOKEN", json.dumps(token)) * 100)


def hang_up():
    os.close(1)
    time.sleep(600)


def call(name, arguments):
    state["calls"] += 1
    try:
        result = TOOLS[name][0](**arguments)
    except OSError as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}
    return {"content": [{"type": "text", "text": result}]} if isinstance(result, str) else result


def page(cursor):
    listed = [{"name": name, **definition} for name, (_, definition) in TOOLS.items()]
    if "--paged" not in FLAGS:
        return {"tools": listed}
    start = 0 if cursor is None else int(cursor or 3)  # "" is a cursor too
    more = {"nextCursor": str(start + 3) if start else ""} if listed[start + 3 :] else {}
    return {"tools": listed[start : start + 3], **more}


PROMPTS = [
    {"name": "plain", "description": "Says hello."},
    {
        "name": "triage",
        "description": "Sorts an issue.",
        "arguments": [{"name": "issue", "required": True}, {"name": "note"}],
    },
]
LIBRARY = {
    "prompts/list": lambda: {"prompts": PROMPTS},
    "prompts/get": lambda name, arguments=None: {
        "messages": [
            {"role": "user", "content": {"type": "text", "text": f"{name} {json.dumps(arguments)}"}}
        ]
    },
    "resources/list": lambda: {
        "resources": [{"uri": f"notes://{name}", "name": name} for name in ("today", "diary")]
    },
    "resources/templates/list": lambda: {
        "resourceTemplates": [{"uriTemplate": "issues://{number}", "name": "An issue"}]
    },
    "resources/read": lambda uri: {"contents": [{"uri": uri, "text": f"the text of {uri}"}]},
}


def prepare():
    if "--banner" in FLAGS:
        print(
            "Welcome to the [bold]server[/bold]\x1b[2J", os.environ.get("API_KEY", ""), flush=True
        )
    if "--flood" in FLAGS:
        sys.stderr.write(("x" * 99 + "\n") * 500_000 + "the last line\n")
    if "--exit" in FLAGS or not all(Path(f).is_dir() for f in FLAGS if f.startswith("/")):
        sys.exit("Error: no such folder")
    if "--hang" in FLAGS:
        sys.stdin.read()
    if "--describe" in FLAGS:
        TOOLS["echo"][1]["description"] = FLAGS["--describe"]
    if "--schema" in FLAGS:
        TOOLS["echo"][1]["inputSchema"] = json.loads(FLAGS["--schema"])
    if "--spawns" in FLAGS:
        tool(lambda text: subprocess.check_output([text], text=True), "spawn")
    if "--faults" in FLAGS:
        for function in (raw, flood, hang_up):
            tool(function)
    if "--odd" in FLAGS:
        for name in ("a.b", "a b", "a_b", "x" * 100, "x" * 101):
            tool(lambda *, name=name: name, name)
        point = {"type": "object", "properties": {"x": {"type": "integer"}}}
        refers = {"properties": {"at": {"$ref": "#/$defs/point"}}, "$defs": {"point": point}}
        either = {"anyOf": [point, {"properties": {"y": {"type": "string"}}}]}
        for name, schema in {"refers": refers, "either": either, "bare": {}}.items():
            tool(echo, name, {"type": "object", **schema})
    for number in range(int(FLAGS.get("--many", 0))):
        properties = {"path": {"type": "string"}, "limit": {"type": "integer", "minimum": 1}}
        tool(echo, f"tool_{number}", {"type": "object", "properties": properties})


if __name__ == "__main__":
    prepare()
    while line := sys.stdin.readline():
        request = json.loads(line)
        method, params = request.get("method"), request.get("params") or {}
        token = params.get("_meta", {}).get("progressToken")
        if method == "initialize":
            about = {
                "capabilities": {"tools": {"listChanged": True}},
                "serverInfo": {"name": "test", "version": "1"},
            }
            if "--library" in FLAGS:
                about["capabilities"] |= {"prompts": {}, "resources": {}}
            send(id=request["id"], result={"protocolVersion": "2025-11-25", **about})
        elif method == "tools/list":
            send(id=request["id"], result=page(params.get("cursor")))
        elif method == "tools/call":
            if (result := call(params["name"], params.get("arguments") or {})) is not None:
                send(id=request["id"], result=result)
        elif method in LIBRARY:
            state["calls"] += not method.endswith("list")
            given = {key: value for key, value in params.items() if key != "_meta"}
            send(id=request["id"], result=LIBRARY[method](**given))
        elif method == "notifications/cancelled":
            state["cancelled"] += 1
        elif method and "id" in request:
            send(id=request["id"], error={"code": -32601, "message": "No such method"})
