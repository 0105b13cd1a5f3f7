"""The inputs, each with a way to make it at any size.

The sizes are those that the manual states, and not koda's constants, so the two are compared.
"""

import json
import os
import subprocess
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, count, repeat
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.limits.trial import LAST_WORDS, Trial
from benchmarks.sessions import save
from tests.support.mcp import PYTHON, entry
from tests.support.model import Raw, call, raw_call, say, stream
from tests.support.model_streams import event

KIB, MIB, GIB = 2**10, 2**20, 2**30
MARK = "marked_end"  # ends an input, so that it shows whether all of that arrived
PROSE = "A line of text, in a paragraph of its own, about as long as they usually are.\n\n"
HTML = '<p>A paragraph, with <a href="/next">a link</a> and <b>a few</b> more words in it.</p>\n'
TOOL = '[[tools]]\nname = "{}"\ndescription = "Do it."\ncommand = "true"\n'
SKILL = "---\nname: {}\ndescription: Do it.\n---\n"
SERVER = """
import json, sys
def tool(name, **more): return {"name": name, "inputSchema": {"type": "object"}} | more
def nested(n): return '{"type":"object","properties":{"a":' * n + "{}" + "}}" * n
def send(result): sys.stdout.write('{"jsonrpc":"2.0","id":%s,"result":%s}\\n' % (number, result))
for line in sys.stdin:
    asked = json.loads(line)
    number, method = json.dumps(asked.get("id")), asked.get("method")
    if method == "initialize":
        send('{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},'
             '"serverInfo":{"name":"a","version":"1"}}')
    elif method == "tools/list":
        LIST
    elif method == "tools/call":
        CALL
    elif "id" in asked:
        print('{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"No"}}' % number)
    sys.stdout.flush()
"""


class Input(NamedTuple):
    name: str
    set_up: Callable[[Trial, Any], object]
    under: int | None  # None where another row has tried that
    past: float | None = None  # inf for a stream that never ends; None where any size will do
    refusal: str = "(?!)"  # a pattern, in what the user or the model is told
    proof: str = MARK  # the same, that it was taken


def text(size: int, unit: str = PROSE, end: str = MARK) -> str:
    return unit * ((size - len(end)) // len(unit)) + end


def pieces(size: float, unit: str = PROSE, each: int = 64 * KIB) -> Iterator[str]:
    if size == inf:
        return repeat(text(each, unit, ""))
    whole, rest = divmod(int(size) - len(MARK), each)
    return chain(repeat(text(each, unit, ""), whole), [text(rest, unit, "") + MARK])


def write(path: Path, size: int, start: str = "", unit: str = PROSE, end: str = MARK) -> Path:
    """From a gigabyte, the file is a hole after its first megabyte."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(start + text((size if size < GIB else MIB) - len(start), unit, end))
    if size >= GIB:
        os.truncate(path, size)
    return path


def in_console(set_up: Callable[[Trial, Any], object]) -> Callable[[Trial, Any], None]:
    def typed(trial: Trial, size: Any) -> None:
        set_up(trial, size)
        trial.keys = [b"Go.\r"]

    return typed


# What the user gives


def config(trial: Trial, size: int) -> None:
    write(trial.home / ".config/koda/koda.toml", size, "", "# A comment.\n", TOOL.format(MARK))


def custom_tools(trial: Trial, size: int) -> None:
    (trial.project / "koda.toml").write_text("".join(map(TOOL.format, names(size))))


def config_nesting(trial: Trial, size: int) -> None:
    (trial.project / "koda.toml").write_text(f"model = {'[' * size}{']' * size}")


def koda_folder(trial: Trial, size: int) -> None:
    write(trial.project / ".koda/bulk", size)


def piped(trial: Trial, size: float) -> None:
    trial.piped = Path("/dev/zero") if size == inf else write(trial.home / "piped", int(size))


def paste(trial: Trial, size: int) -> None:
    enter = "\r" if size <= 1_000_000 else ""  # a key would dismiss the refusal
    trial.keys = map(str.encode, chain(["\x1b[200~"], pieces(size), ["\x1b[201~", enter]))


def edited_draft(trial: Trial, size: int) -> None:
    trial.editor = f"ln -sf {write(trial.home / 'draft', size)}"
    trial.keys = [b"\x07"]


def prompt_history(trial: Trial, size: int) -> None:
    write(trial.home / ".local/state/koda/history.jsonl", size)
    trial.keys = [f"{MARK}\r".encode()]


def mentioned_file(trial: Trial, size: int) -> None:
    write(trial.project / "a.txt", size, MARK)
    trial.keys = [b"Read @a.txt now\r"]


def mentions(trial: Trial, size: int) -> None:
    for name in names(size):
        (trial.project / name).touch()
    trial.keys = [" ".join(f"@{name}" for name in names(size)).encode() + b" now\r"]


def instructions(trial: Trial, size: int) -> None:
    write(trial.project / "AGENTS.md", size)


def skill(trial: Trial, size: int) -> None:
    write(trial.home / ".koda/skills/big/SKILL.md", size, SKILL.format("big"))
    trial.reply(call("skill", name="big"))


def skills(trial: Trial, size: int) -> None:
    for name in names(size):
        write(trial.home / f".koda/skills/{name}/SKILL.md", 200, SKILL.format(name), end="")


def session(trial: Trial, size: int) -> None:
    save(trial.project, 1 if size >= GIB else size // 4600)
    if size >= GIB:
        os.truncate(next(trial.home.rglob("*.jsonl")), size)
    trial.flags = ["-c"]


def output_schema(trial: Trial, size: int) -> None:
    schema = write(trial.home / "schema.json", size, '{"type": "string"', " ", "}")
    trial.flags = ["--output-schema", str(schema)]
    trial.reply(say(f'"{MARK}"'))


def hook_output(trial: Trial, size: float) -> None:
    hook = '[[hook]]\nevent = "UserPromptSubmit"\ncommand = "yes"\ntimeout_s = 1\n'
    (trial.project / "koda.toml").write_text(hook)


def names(size: int) -> list[str]:
    return [*(f"a{number}" for number in range(1, size)), MARK]


# What the model sends


def delta(finish: str | None = None, **parts: object) -> bytes:
    return event({"choices": [{"delta": parts, "finish_reason": finish}]})


def call_delta(call_id: str, name: str, fragment: str) -> bytes:
    return delta(tool_calls=[{"id": call_id, "function": {"name": name, "arguments": fragment}}])


def streamed(trial: Trial, parts: Iterator[bytes]) -> None:
    trial.reply(Raw(chain(parts, [delta("stop")]), 200, stream().headers))


def one_event(trial: Trial, size: float) -> None:
    inside = map(str.encode, pieces(size, "word "))
    streamed(trial, chain([b'data: {"choices":[{"delta":{"content":"'], inside, [b'"}}]}\n\n']))


def whole_reply(trial: Trial, size: float) -> None:
    """It ends in a call, so that the next request shows what was kept."""
    words = (delta(content=part) for part in pieces(size, each=4 * KIB))
    streamed(trial, chain(words, [call_delta("a", "list_dir", "{}")]))


def empty_events(trial: Trial, size: float) -> None:
    streamed(trial, repeat(delta() * 1000))


def error_body(trial: Trial, size: float) -> None:
    trial.reply(Raw(map(str.encode, pieces(size)), 400))


def arguments(trial: Trial, size: float) -> None:
    escaped = (json.dumps(part)[1:-1] for part in pieces(size))
    parts = chain(['{"path": "a.txt", "content": "'], escaped, ['"}'])
    streamed(trial, (call_delta("a", "write_file", part) for part in parts))


def nesting(trial: Trial, size: int) -> None:
    mcp_server(trial)
    trial.reply(raw_call("mcp__test__a", '{"a":' * size + "1" + "}" * size, chunk=MIB))


def many_calls(trial: Trial, size: float) -> None:
    write(trial.project / "a.txt", 100)
    numbers = count(1) if size == inf else range(1, int(size) + 1)
    given = ((f"c{n}", json.dumps({"path": "a.txt", "limit": n})) for n in numbers)
    streamed(trial, (call_delta(call_id, "read_file", each) for call_id, each in given))


def command(trial: Trial, size: int) -> None:
    given = json.dumps({"command": f"#{'x' * size}\necho $((6 * 7))up"})
    trial.reply(raw_call("run_command", given, chunk=MIB))


# What a tool meets


def read_file(trial: Trial, size: int) -> None:
    write(trial.project / "a.txt", size)
    trial.reply(call("read_file", path="a.txt"))


def edited_file(trial: Trial, size: int) -> None:
    write(trial.project / "a.txt", size)
    trial.reply(call("edit_file", path="a.txt", old=MARK, new="The end."))


def image(trial: Trial, size: int) -> None:
    (trial.project / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    os.truncate(trial.project / "a.png", size)
    trial.reply(call("read_file", path="a.png"))


def many_edits(trial: Trial, size: int) -> None:
    (trial.project / "a.txt").write_text("".join(f"<{name}>\n" for name in names(size)))
    edits = [{"old": f"<{name}>", "new": name} for name in names(size)]
    trial.reply(raw_call("edit_file", json.dumps({"path": "a.txt", "edits": edits}), chunk=MIB))


def undone_file(trial: Trial, size: int) -> None:
    write(trial.project / "a.txt", size)
    trial.reply(call("run_command", command="rm a.txt"))


def searched_file(trial: Trial, size: int) -> None:
    write(trial.project / "a.txt", size)
    trial.reply(call("search", pattern=MARK[:-1]))


def ignore_file(trial: Trial, size: int) -> None:
    write(trial.project / ".gitignore", size, unit="# A comment.\n", end="")
    (trial.project / MARK).touch()
    trial.reply(call("find_files", glob="*"))


def beside_a_command(trial: Trial, size: int, name: str) -> None:
    """A file that the sandbox looks at on its own account."""
    (trial.project / ".env").write_text("KEY=value")
    for words in (["init", "-q"], ["add", "-f", ".env"]):
        subprocess.run(["git", *words], cwd=trial.project, check=True)
    os.truncate(trial.project / name, size)
    (trial.project / "a.txt").write_text(MARK)
    trial.reply(call("run_command", command="cat a.txt", access="read"))


def command_output(trial: Trial, size: float) -> None:
    line = "yes" if size == inf else f"cat {write(trial.project / 'a.txt', int(size))}"
    trial.reply(call("run_command", command=line, access="read", timeout_s=1))


def web_page(trial: Trial, size: float, packed: bool = False) -> None:
    parts, headers = map(str.encode, pieces(size, HTML)), {"content-type": "text/html"}
    if packed:  # each piece that is sent holds 64 MiB
        packer, headers = zlib.compressobj(wbits=31), headers | {"content-encoding": "gzip"}
        parts = (packer.compress(b" " * 64 * MIB) for _ in count())
    trial.model.pages["/page"] = Raw(parts, 200, headers)
    granted = f'[web]\nnetwork_hosts = ["127.0.0.1:{trial.model.port}"]'
    (trial.project / "koda.toml").write_text(granted)
    trial.reply(call("web_fetch", url=f"http://127.0.0.1:{trial.model.port}/page"))


def mcp_server(
    trial: Trial,
    listing: str = 'send(json.dumps({"tools": [tool("a")]}))',
    answer: str = f"""send('{{"content": [{{"type": "text", "text": "{MARK}"}}]}}')""",
    tools: tuple[str, ...] = ("a",),
) -> None:
    """`listing` and `answer` are statements of `SERVER`."""
    script = trial.project / "server.py"
    script.write_text(SERVER.replace("LIST", listing).replace("CALL", answer))
    toml = entry(command=PYTHON, args=["-I", "-S", str(script)], grant={"tools": tools})
    (trial.project / "koda.toml").write_text(toml)
    trial.reply(call("mcp__test__a"))


def mcp_message(trial: Trial, size: float) -> None:
    block = f'{{"type": "text", "text": "word " * ({size} // 5) + "{MARK}"}}'
    endless = 'while True: sys.stdout.write("word " * 10_000)'
    mcp_server(
        trial, answer=endless if size == inf else f'send(json.dumps({{"content": [{block}]}}))'
    )


def mcp_over_http(trial: Trial, size: float) -> None:
    headers = {"content-type": "application/json"}
    trial.model.pages["/mcp"] = Raw(map(str.encode, pieces(size)), 200, headers)
    url = f"http://127.0.0.1:{trial.model.port}/mcp"
    (trial.project / "koda.toml").write_text(entry(url=url, grant={"tools": ["a"]}))


def mcp_tools(trial: Trial, size: float, described: int = 100) -> None:
    """A hundred to a page."""
    listing = (
        'at = int(asked.get("params", {}).get("cursor") or 0); '
        f'more = {{"nextCursor": str(at + 100)}} if at + 100 < float("{size}") else {{}}; '
        'names = [f"a{n or str()}" for n in range(at, at + 100)]; '
        f'page = [tool(name, description="x" * {described}) for name in names]; '
        'send(json.dumps({"tools": page} | more))'
    )
    mcp_server(trial, listing, tools=tuple(f"a{n or ''}" for n in range(int(min(size, 2000)))))


def mcp_definition(trial: Trial, size: int) -> None:
    mcp_server(trial, f'send(json.dumps({{"tools": [tool("a", description="x" * {size})]}}))')


def mcp_schema(trial: Trial, size: int) -> None:
    mcp_server(
        trial, f"""send('{{"tools": [{{"name": "a", "inputSchema": %s}}]}}' % nested({size}))"""
    )


def over(figure: str) -> str:
    return rf"(over|passed|limit is|limit of) {figure}"


CUT = r"bytes dropped here|Continue with offset=\d+"
INPUTS = (
    Input("config", config, MIB, 8 * GIB, over("1 MiB")),
    Input("config, console", in_console(config), None, 8 * GIB, over("1 MiB")),
    Input("config nesting", config_nesting, None, 400_000, "nested too deeply"),
    Input("custom tools", custom_tools, 2_000, 14_000, over("2,000 tools")),
    Input(".koda/", koda_folder, 100 * MIB, 8 * GIB, over("10,000 files or 100 MiB"), LAST_WORDS),
    Input("piped input", piped, 10 * MIB, inf, over("10 MiB")),
    Input("paste", paste, 1_000_000, 256 * MIB, "Not pasted"),
    Input("draft from the editor", edited_draft, None, 8 * GIB, over("1,000,000")),
    Input("prompt history", prompt_history, 8 * GIB),
    Input("@-mentioned file", mentioned_file, 25_000, 8 * GIB, CUT),
    Input("@-mentions", mentions, 100, 400, over("100"), f"{MARK} is empty"),
    Input("AGENTS.md", instructions, 256 * KIB, 8 * GIB, over("256 KiB")),
    Input("skill", skill, 256 * KIB, 8 * GIB, over("256 KiB")),
    Input("skills", skills, 500, 5_000, over("500")),
    Input("session file", session, 250 * MIB, 8 * GIB, over("256 MiB"), LAST_WORDS),
    Input("output schema", output_schema, MIB, 8 * GIB, over("1 MiB")),
    Input("hook output", hook_output, None, inf, "timed out after 1 s"),
    Input("stream event", one_event, 15 * MIB, inf, over("16 MiB")),
    Input("whole reply", whole_reply, 16 * MIB - KIB, inf, over(r"16[\d,]+")),
    Input("whole reply, console", in_console(whole_reply), 16 * MIB - KIB, inf, over(r"16[\d,]+")),
    Input("empty events", empty_events, None, inf, over("150,000 empty events")),
    Input("error body", error_body, None, inf, over("16 MiB")),
    Input("arguments", arguments, 15 * MIB, inf, over(r"16[\d,]+"), "Created a.txt"),
    Input("arguments, nesting", nesting, 64, 1_000_000, over("64 deep")),
    Input("calls in a reply", many_calls, 512, inf, over("512")),
    Input("command", command, 119_900, 10 * MIB, over("120,000"), "42up"),
    Input("file to read", read_file, 25_000, 8 * GIB, CUT),
    Input("file to edit", edited_file, 20 * MIB, 8 * GIB, over("20 Mi?B"), "Changed a.txt"),
    Input("edits in a call", many_edits, 100, 100_000, "at most 100", "Changed a.txt"),
    Input("image", image, None, 8 * GIB, over("50 MiB")),
    Input("file to undo", undone_file, 50 * MIB, 8 * GIB, "Undo does not cover", "exit 0"),
    Input("file to search", searched_file, 250 * MIB, 8 * GIB, over("256 MiB")),
    Input(".gitignore", ignore_file, 8 * GIB),
    Input("secret file", partial(beside_a_command, name=".env"), 8 * GIB),
    Input("git index", partial(beside_a_command, name=".git/index"), 8 * GIB),
    Input("git config", partial(beside_a_command, name=".git/config"), 8 * GIB),
    Input("command output", command_output, 29_000, inf, CUT),
    Input("web page", web_page, 5 * MIB, inf, over("5 MiB")),
    Input("web page, compressed", partial(web_page, packed=True), None, inf, over("5 MiB")),
    Input("MCP message", mcp_message, 31 * MIB, inf, over("32 Mi?B")),
    Input("MCP message, HTTP", mcp_over_http, None, inf, over("32 Mi?B")),
    Input("MCP tools", mcp_tools, 2_000, inf, over("2,000")),
    Input("MCP tools, large", partial(mcp_tools, described=199_000), None, 2_000, over("16,0")),
    Input("MCP definition", mcp_definition, 199_000, 30 * MIB, over("200,000")),
    Input("MCP schema depth", mcp_schema, 95, 100_000, over("200 deep")),
)
