"""The console's start beside a bare Textual app, and @file beside rg.

python -m benchmarks.console [FILES...]
"""

import statistics
import sys
import time
from pathlib import Path

import anyio

from benchmarks.trees import command_ms, own_folders, projects
from tests.support.model import ScriptedModel
from tests.support.program import scripted
from tests.support.terminal import KODA, Terminal

RUNS = 7
QUERY = "part3mod777"
BARE_TEXTUAL = """
from textual.app import App
from textual.widgets import TextArea
class Bare(App):
    def compose(self):
        yield TextArea("Drawn")
Bare().run()
"""


def ms_until(term: Terminal, text: str, start: float, after: int = 0) -> float:
    term.until(lambda: text.encode() in term.output[after:], text)
    return (term.read_at - start) * 1000


def start_up(koda: list[str], folder: Path) -> None:
    stages = {"input line": "›", "full console": "Starting…", "runtime ready": " ASK "}
    times: dict[str, list[float]] = {label: [] for label in ("bare Textual", *stages)}
    for _ in range(RUNS):
        start = time.perf_counter()
        with Terminal([sys.executable, "-c", BARE_TEXTUAL], folder) as term:
            times["bare Textual"].append(ms_until(term, "rawn", start))
        start = time.perf_counter()
        with Terminal(koda, folder) as term:
            for label, text in stages.items():
                times[label].append(ms_until(term, text, start))
    bare = statistics.median(times["bare Textual"])
    for label, taken in times.items():
        ms = statistics.median(taken)
        print(f"{label:<33} {ms:7.0f} ms   {ms / bare:5.2f}x")


def mentions(koda: list[str], size: int, root: Path) -> None:
    listed, narrowed = [], []
    for _ in range(RUNS):
        with Terminal(koda, root) as term:
            term.see(" ASK ")
            time.sleep(1)  # for the work that follows a start
            for keys, sign, taken in (("@", "1/50", listed), (QUERY, "777.py", narrowed)):
                drawn, start = len(term.output), time.perf_counter()
                term.type(keys)
                taken.append(ms_until(term, sign, start, drawn))
    rg = anyio.run(command_ms, root, "rg", "--hidden", "--no-require-git", "--files", ".")
    for label, taken in (("@ lists the files", listed), (f"@{QUERY}", narrowed)):
        ms = statistics.median(taken)
        print(f"{size:>8,} {label:<24} {ms:7.0f} ms   rg {rg:6.0f} ms   {ms / rg:5.1f}x")


if __name__ == "__main__":
    with own_folders() as scratch, ScriptedModel() as model:
        (empty := scratch / "project").mkdir()
        command = [KODA, *scripted(model)]
        start_up(command, empty)
        for files, project in projects():
            mentions(command, files, project)
