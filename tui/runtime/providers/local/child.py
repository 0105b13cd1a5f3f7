"""Runs one of this folder's scripts in a process of its own."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from tui.runtime.util.text import one_line

LINE_BYTES = 4096
TAIL_BYTES = 8192
# A script needs none of the user's keys: only what finds libraries and tunes the runtime.
INHERITED = ("PATH", "HOME", "TMPDIR", "LD_", "DYLD_", "GGML_", "OMP_", "CUDA_", "HIP_", "VK_")


class Child:
    def __init__(self, process: Process, log: int) -> None:
        assert process.stdout
        self._process = process
        self._lines = BufferedByteReceiveStream(process.stdout)
        self._log = log
        self._last_words = ""

    @classmethod
    async def start(cls, script: str, *arguments: str, pass_fds: Sequence[int] = ()) -> "Child":
        """Isolated and by path, so that no module of the user's project can stand in for ours."""
        env = {name: value for name, value in os.environ.items() if name.startswith(INHERITED)}
        with TemporaryFile() as log:
            process = await anyio.open_process(
                [sys.executable, "-I", str(Path(__file__).with_name(script)), *arguments],
                stderr=log,
                cwd="/",
                env=env,
                pass_fds=pass_fds,
            )
            return cls(process, os.dup(log.fileno()))

    async def tell(self, line: str) -> None:
        assert self._process.stdin
        with suppress(anyio.BrokenResourceError):  # `hear` reports that it has ended
            await self._process.stdin.send(line.encode() + b"\n")

    async def hear(self) -> str | None:
        """Its next line, or None once it has ended."""
        try:
            return (await self._lines.receive_until(b"\n", LINE_BYTES)).decode()
        except anyio.IncompleteRead:
            assert self._process.stdin
            await self._process.stdin.aclose()  # asyncio's wait is for the pipes too
            await self._process.wait()
            return None

    @property
    def status(self) -> int | None:
        return self._process.returncode

    def last_words(self) -> str:
        """Why it ended."""
        return self._last_words or self._read_log()

    def _read_log(self) -> str:
        if self.status == -signal.SIGKILL:
            return "it was killed, perhaps for lack of memory"
        start = max(0, os.fstat(self._log).st_size - TAIL_BYTES)
        lines = os.pread(self._log, TAIL_BYTES, start).decode(errors="replace").strip().splitlines()
        # llama.cpp names the cause first, and then each caller that gave up.
        causes = [line[line.find("error") :] for line in lines if "error loading model:" in line]
        if self.status and self.status < 0:
            causes.append(signal.strsignal(-self.status) or "")
        return one_line(next(iter(causes + lines[-1:]), f"exit status {self.status}"), 300)

    async def end(self) -> None:
        with anyio.CancelScope(shield=True):
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.aclose()
        self._last_words = self._read_log()
        os.close(self._log)
