"""Trees of files to test on, and an Undo that is wired as the runtime wires it."""

import os
import resource
import shutil
import stat
import subprocess
from contextlib import asynccontextmanager, contextmanager

import pytest

from tui.runtime.protocol import events
from tui.runtime.protocol.questions import Answer
from tui.runtime.storage import session_file
from tui.runtime.undo.undo import Undo


def plant(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def picture(root):
    """Every path's mode and content."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (root / folder / name for name in folders + files):
            mode = path.lstat().st_mode
            content = path.read_bytes() if stat.S_ISREG(mode) else None
            found[str(path.relative_to(root))] = (
                mode,
                path.readlink() if path.is_symlink() else content,
            )
    return found


def git(root, *arguments, **options):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    return subprocess.run(command, cwd=root, check=True, capture_output=True, **options).stdout


@contextmanager
def file_size_limit(size):
    """The kernel fails any write past this size, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


class UndoRig:
    def __init__(self, workspace, session_id=None, attended=False):
        self.root = workspace.root
        self.events, self.questions, self.answers = [], [], []
        self.undo = Undo(workspace, self.emit, self._ask, attended=attended)
        self.file = session_file.SessionFile(workspace, session_id)
        if session_id:
            lines = self.file.path.read_bytes().splitlines()[1:]
            self.events = [session_file.decode(line) for line in lines]
            for event in self.events:
                self.undo.apply(event)

    def emit(self, event):
        self.events.append(event)
        if isinstance(event, events.Stored):
            self.file.add(event)
            self.file.flush()
            self.file.close()
        self.undo.apply(event)

    async def _ask(self, question):
        self.questions.append(question)
        key = self.answers.pop(0)
        key = key() if callable(key) else key
        return key and Answer(key)

    def all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def notice(self):
        return self.all(events.Noticed)[-1].text

    def prompt(self, steering=False):
        self.emit(
            events.PromptSubmitted(len(self.all(events.PromptSubmitted)) + 1, "Go.", "", steering)
        )

    @asynccontextmanager
    async def call(self, paths=None):
        async with self.undo.checkpointed(f"call{len(self.events)}", paths):
            yield

    async def shell(self, script):
        async with self.call():
            subprocess.run(["sh", "-ec", script], cwd=self.root, check=True)

    async def turn(self, script):
        self.prompt()
        await self.shell(script)
