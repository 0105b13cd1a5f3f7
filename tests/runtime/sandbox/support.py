import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.launch import Launch, Report

NO_GRANT = Policy()


@dataclass
class Ran:
    status: int
    output: str
    report: Report

    @property
    def denied(self):
        return [(denial.field, denial.target) for denial in self.report.denials]


def launch(command, workspace="writable", policy=NO_GRANT, **options):
    return Launch(["bash", "-c", command], "test", policy, workspace, **options)


async def run(sandbox, *arguments, **options):
    async with sandbox.spawn(launch(*arguments, **options)) as process:
        output = b"".join([data async for data in process.stdout]).decode(errors="replace")
        return Ran(await process.wait(), output, await process.report(output))


async def read_line(process):
    line = b""
    while not line.endswith(b"\n"):
        line += await process.stdout.receive(1)
    return line.decode().strip()


def python(code):
    """A command that runs this with the suite's own interpreter, whose folder is on PATH."""
    return f"{Path(sys.executable).name} -IS - <<'END'\nimport os, socket, sys\n{code}\nEND\n"


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def git(folder, *arguments):
    need("git")
    command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def make_repository(folder):
    git(folder, "init", "-qb", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "first", "--allow-empty")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def processes_with(marker):
    return [p for p in psutil.process_iter(["cmdline"]) if marker in (p.info["cmdline"] or ())]


@contextmanager
def serving(address=("127.0.0.1", 0), reply=b"hello", family=socket.AF_INET, until=b""):
    """A server that answers each connection with `reply`. Yields its address and what it heard."""
    heard = []

    def serve():
        with suppress(OSError):
            while True:
                with server.accept()[0] as client, suppress(OSError):
                    data = b""
                    while until not in data and (more := client.recv(65536)):
                        data += more
                    heard.append(data)
                    client.sendall(reply)

    with socket.create_server(address, family=family) as server:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield server.getsockname(), heard
        finally:
            with suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)


def serving_http(address=("127.0.0.1", 0), until=b"\r\n\r\n"):
    return serving(address, b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello", until=until)
