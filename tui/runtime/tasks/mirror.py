"""Reproduces folders that are not source, such as installed packages, in a task's copy.

Scripts and settings that hold the original's absolute path are rewritten, or an editable install
would run the original's code. This file also runs as a script, so it imports nothing of koda's.
"""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

MAX_SCRIPT_BYTES = 2**20
_SCRIPT_FOLDERS = ("/bin", "/.bin")
_NAMES_A_PATH = re.compile(r".*\.(pth|egg-link)|_+editable.*\.py|pyvenv\.cfg|\.modules\.yaml")


class Mirror:
    def __init__(self, source: str, copy: str) -> None:
        self._source, self._copy = source, copy

    def symlink(self, source: str, target: str) -> str:
        """A link inside the tree stays inside the copy, and one that leaves it still arrives."""
        text = os.readlink(source)
        leads_to = os.path.normpath(os.path.join(os.path.dirname(source), text))
        if not f"{leads_to}/".startswith(f"{self._source}/"):
            text = leads_to
        elif os.path.isabs(text):
            text = os.path.relpath(leads_to, os.path.dirname(source))
        os.symlink(text, target)
        return text

    def folder(self, source: str, target: str, *, link: bool) -> None:
        pending = [(source, target)]
        while pending:
            source, target = pending.pop()
            entries, holds_scripts = entries_of(source), source.endswith(_SCRIPT_FOLDERS)
            if ".git" in entries and is_other_worktree(entries[".git"].path):
                continue
            os.makedirs(target, exist_ok=True)
            for name, entry in entries.items():
                with suppress(FileNotFoundError, PermissionError):
                    if entry.is_dir(follow_symlinks=False):
                        pending.append((entry.path, f"{target}/{name}"))
                    elif entry.is_symlink():
                        self.symlink(entry.path, f"{target}/{name}")
                    elif entry.is_file():
                        may_name_it = holds_scripts or _NAMES_A_PATH.fullmatch(name)
                        (_link if link else shutil.copy2)(entry.path, f"{target}/{name}")
                        if may_name_it:
                            _relocate(f"{target}/{name}", self._source, self._copy)


@contextmanager
def linking(source: str, copy: str) -> Iterator[Callable[[str, str], None]]:
    """Yields a function that has a folder hard linked by the end of the block.

    A process does that, since a thread would take turns with the one that copies the source files.
    """
    command, folders = [sys.executable, "-I", "-S", __file__, source, copy], []
    pipe = subprocess.PIPE
    with subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:

        def link(folder: str, target: str) -> None:
            assert child.stdin
            folders.append(folder)
            child.stdin.write(f"{json.dumps([folder, target])}\n".encode())

        yield link
        assert child.stdout
        for folder in folders:
            if not (line := child.stdout.readline()):
                raise OSError(0, "The process that links installed packages ended early", folder)
            if error := json.loads(line):
                raise OSError(*error)


def _serve(mirror: Mirror) -> None:
    """Answers each line of input with a line. The input closes however koda ends."""

    def link(folder: str, target: str) -> None:
        failure = None
        try:
            mirror.folder(folder, target, link=True)
        except Exception as error:  # An unanswered line would leave koda waiting.
            failure = 0, getattr(error, "strerror", None) or str(error), folder
        print(json.dumps(failure), flush=True)

    worker = ThreadPoolExecutor(1)
    try:
        for line in sys.stdin:
            worker.submit(link, *json.loads(line))
    finally:
        os._exit(0)


def unshare(folder: Path) -> None:
    """Replaces each hard link under `folder` with a copy."""
    for parent, _, names in os.walk(folder) if not folder.is_symlink() else ():
        for path in (f"{parent}/{name}" for name in names):
            if stat.S_ISREG((status := os.lstat(path)).st_mode) and status.st_nlink > 1:
                _replace(path, None)


def relocate_environments(source: Path, copy: Path, known: Iterable[Path]) -> None:
    """An install in the sandbox, where the copy has the original's path, writes that path again."""
    near_the_top = (file.parent for up in ("*", "*/*") for file in copy.glob(f"{up}/pyvenv.cfg"))
    for folder in {*known, *near_the_top}:
        packages = (f for f in folder.glob("lib/*/site-packages/*") if _NAMES_A_PATH.match(f.name))
        for file in (*packages, *folder.glob("bin/*"), *folder.glob(".bin/*")):
            if file.resolve() == file and file.is_file():
                _relocate(str(file), str(source), str(copy))


def _relocate(file: str, source: str, copy: str) -> None:
    """Makes a text file that names the original name the copy."""
    data = Path(file).read_bytes() if os.path.getsize(file) <= MAX_SCRIPT_BYTES else b""
    if b"\0" not in data and (new := moved(data, source, copy)) != data:
        _replace(file, new)


def moved(data: bytes, source: str, copy: str) -> bytes:
    old = rb"(?<![\w.-])" + re.escape(os.fsencode(source)) + rb"(?![\w.-])"
    return re.sub(old, lambda _: os.fsencode(copy), data)


def _replace(file: str, data: bytes | None) -> None:
    """Puts a new file in the place of a shared one. No time changes, as this is no task's work."""
    times = os.stat(folder := os.path.dirname(file))
    descriptor, spare = tempfile.mkstemp(dir=folder, prefix=".koda-")
    with os.fdopen(descriptor, "wb") as new:
        new.write(data or b"")
    if data is None:
        shutil.copyfile(file, spare)
    shutil.copystat(file, spare)
    os.replace(spare, file)
    os.utime(folder, ns=(times.st_atime_ns, times.st_mtime_ns))


def is_other_worktree(git: str) -> bool:
    return os.path.isfile(git) and os.path.exists(f"{git_folder(git)}/commondir")


def git_folder(git: str) -> str:
    return pointed_to(git) or git


def pointed_to(file: str) -> str | None:
    with suppress(OSError):
        text = os.fsdecode(Path(file).read_bytes()).removeprefix("gitdir:").strip()
        folder = os.path.realpath(os.path.join(os.path.dirname(file), text))
        # A command may have written the file, so it may not lead to just any folder.
        if os.path.isfile(f"{folder}/HEAD") and _belongs(folder, file):
            return folder
    return None


def _belongs(folder: str, file: str) -> bool:
    """Whether the repository at `folder` names, in return, the file that points to it."""
    if os.path.basename(file) == "commondir":
        return os.path.dirname(os.path.dirname(file)) == f"{folder}/worktrees"
    with suppress(OSError):
        named = os.fsdecode(Path(folder, "gitdir").read_bytes()).strip()
        return os.path.realpath(os.path.join(folder, named)) == file
    config = Path(folder, "config").read_text(errors="replace")
    trees = re.findall(r"(?im)^\s*worktree\s*=\s*(.*\S)", config)
    return os.path.dirname(file) in (os.path.realpath(os.path.join(folder, t)) for t in trees)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # the two are on different file systems, or the file is another user's
        shutil.copy2(source, target)


def entries_of(folder: str) -> dict[str, os.DirEntry[str]]:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder) as it:
        return {entry.name: entry for entry in it}
    return {}


if __name__ == "__main__":
    _serve(Mirror(*sys.argv[1:]))
