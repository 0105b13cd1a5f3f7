"""Resuming a session, up to the console showing it: python -m benchmarks.sessions [TURNS...]"""

import asyncio
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.fresh import in_fresh_process
from benchmarks.trees import own_folders
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.messages import AssistantMessage, ToolCall
from tui.runtime.protocol.options import LAST_SESSION, Options
from tui.runtime.protocol.results import ToolResult
from tui.runtime.workspace.workspace import Workspace

CODE = "".join(f"{n}\tdef function_{n}(x): return x + {n}\n" for n in range(50))
ANSWER = "It adds **one** to `x`:\n\n```python\ndef f(x):\n    return x + 1\n```\n\n" * 4
LAST_WORDS = "Finis"
TURNS_IN_A_WINDOW = 100


def turn(number: int, answer: str) -> Iterator[events.Stored]:
    call = ToolCall(f"call{number}", "read_file", '{"path": "module.py"}')
    yield events.PromptSubmitted(number, f"What does function {number} do?")
    if number % TURNS_IN_A_WINDOW == 0:
        yield events.Compacted("The summary.", 1, ("What does function 1 do?",), 100_000, 1_000)
    yield events.ReplyFinished(MAIN, AssistantMessage(calls=(call,)))
    yield events.CallOpened(MAIN, call.id, call.name, "built-in", "module.py")
    yield events.CallFinished(MAIN, call.id, ToolResult(CODE, outcome="50 lines"))
    yield events.ReplyFinished(MAIN, AssistantMessage(answer))
    yield events.TurnFinished("done")


def save(root: Path, turns: int) -> str:
    from tui.runtime.storage import session_file

    file = session_file.SessionFile(Workspace(root))
    for number in range(1, turns + 1):
        for event in turn(number, ANSWER if number < turns else LAST_WORDS):
            file.add(event)
        file.flush()
    return f"{file.path.stat().st_size / 2**20:5.1f} MiB file"


async def show(root: Path) -> str:
    start = time.perf_counter()
    from tui.app import KodaApp

    # No request is made, so nothing need listen there.
    app = KodaApp(Options(root, "none", "http://127.0.0.1:9/v1", resume=LAST_SESSION))
    async with app.run_test(size=(100, 30)):
        while not (app.chat.status and LAST_WORDS in app.export_screenshot()):
            if app.failure:
                raise app.failure
            await asyncio.sleep(0.01)
        return f"shown in {(time.perf_counter() - start) * 1000:6.0f} ms"


def resume(root: Path) -> str:
    return asyncio.run(show(root))


if __name__ == "__main__":
    for turns in map(int, sys.argv[1:] or (1, 1_000, 10_000)):
        with own_folders() as scratch:
            (root := scratch / "project").mkdir()
            size, _ = in_fresh_process(save, root, turns)
            said, peak = in_fresh_process(resume, root)
            print(f"{turns:>8,} turns   {size}   {said}   peak {peak:4.0f} MiB")
