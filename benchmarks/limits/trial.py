"""One run of the real `koda`, under a cap on memory and on time."""

import os
import re
import select
import subprocess
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.support.model import Raw, Said, ScriptedModel, say
from tests.support.program import KODA, scripted
from tests.support.terminal import Terminal

MEMORY_CAP = 2**30
LAST_WORDS = "Finis"


class Caps(threading.Thread):
    """Samples the resident memory of a process and all that it started, and kills it at a cap."""

    def __init__(self, process: subprocess.Popen[bytes], cap_s: float) -> None:
        super().__init__()
        self._process, self._cap_s = process, cap_s
        self.peak, self.seconds, self.passed = 0, 0.0, ""
        self.start()

    def run(self) -> None:
        start = time.monotonic()
        while self._process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                koda = psutil.Process(self._process.pid)
                family = [koda, *koda.children(recursive=True)]
                self.peak = max(self.peak, sum(each.memory_info().rss for each in family))
            self.seconds = time.monotonic() - start
            if self.peak > MEMORY_CAP or self.seconds > self._cap_s:
                self.passed = "memory" if self.peak > MEMORY_CAP else "time"
                self._process.kill()
            time.sleep(0.02)


@dataclass
class Trial:
    """What an input sets up. With `keys`, koda runs as a console; otherwise with -p."""

    home: Path
    project: Path
    model: ScriptedModel
    flags: list[str] = field(default_factory=list)
    piped: Path = Path(os.devnull)
    keys: Iterable[bytes] | None = None
    editor: str = "false"

    def reply(self, reply: Said | Raw) -> None:
        """The model's answer to the prompt, and to each retry of it."""
        self.model.respond = lambda asked: say(LAST_WORDS) if asked.tool_results else reply

    def run(self, refusal: str, cap_s: float) -> tuple[str, Caps]:
        """All that the user and the model were told."""
        argv = [KODA, *scripted(self.model), "--trust", "--yes", *self.flags]
        if self.keys is None:
            shown, caps = self._headless(argv, cap_s)
        else:
            shown, caps = self._console(argv, cap_s, f"{refusal}|{LAST_WORDS}")
        caps.join()
        told = []
        for last in self.model.requests[-1:]:
            told += [last.system, *last.tool_names]
            told += [*last.user_texts, *last.assistant_texts, *last.tool_results]
        crashes = [path.read_text() for path in self.home.glob(".local/state/koda/crash-*")]
        return "\n".join([shown, *told, *crashes]), caps

    def _headless(self, argv: list[str], cap_s: float) -> tuple[str, Caps]:
        output = self.home / "output"
        with self.piped.open("rb") as piped, output.open("wb") as out:
            streams = {"stdin": piped, "stdout": out, "stderr": out}
            caps = Caps(subprocess.Popen([*argv, "-p", "Go."], cwd=self.project, **streams), cap_s)
        caps.join()
        return output.read_text(errors="replace"), caps

    def _console(self, argv: list[str], cap_s: float, end: str) -> tuple[str, Caps]:
        with Terminal(argv, self.project, {"VISUAL": self.editor}, (200, 30)) as terminal:
            caps = Caps(terminal.process, cap_s)

            def wait_for(pattern: str) -> None:
                while caps.is_alive() and not re.search(pattern, terminal.text):
                    terminal._read(0.05)

            wait_for(" scripted ")
            for keys in self.keys or ():
                if re.search(end, terminal.text):
                    break
                while keys and caps.is_alive():
                    if select.select([terminal._fd], [terminal._fd], [], 0.05)[0]:
                        terminal._read(0)
                    with suppress(BlockingIOError):
                        keys = keys[os.write(terminal._fd, keys) :]
            wait_for(end)
            while not caps.is_alive() and terminal._read(0):
                pass
            return terminal.text, caps
