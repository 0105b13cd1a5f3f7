"""How the working tree differs from the last commit, by asking git inside the sandbox."""

import os
from io import BytesIO

import anyio
from anyio import to_thread
from anyio.abc import ByteReceiveStream

from tui.runtime.protocol.policy import Policy
from tui.runtime.protocol.results import FileContent, FileVersions
from tui.runtime.sandbox.launch import Launch, Tier
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.tasks.base import content_of
from tui.runtime.tasks.changes import read, why_withheld
from tui.runtime.util.errors import KodaError
from tui.runtime.util.text import one_line
from tui.runtime.workspace.workspace import Workspace

MAX_FILES = 5_000
MAX_FILE_BYTES = 2 * 2**20
MAX_OUTPUT_BYTES = 200 * 2**20
_SUBMODULE = 0o160000
# Before the first commit there is no HEAD, so the empty tree stands in for it.
_CHANGED = """git rev-parse --git-dir >/dev/null || exit
head=$(git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null)
git -c diff.relative=false diff --raw -z --no-renames --no-abbrev "$head" --"""
_UNTRACKED = "git ls-files -z --others --exclude-standard --full-name :/"


async def uncommitted(workspace: Workspace, sandbox: Sandbox) -> list[FileVersions]:
    fields = (await _run(sandbox, _CHANGED)).split(b"\0")
    committed = {
        os.fsdecode(path): (int(facts.split()[0][1:], 8), facts.split()[2])
        for facts, path in zip(fields[::2], fields[1::2], strict=False)
    }
    untracked = map(os.fsdecode, (await _run(sandbox, _UNTRACKED)).split(b"\0")[:-1])
    if len(paths := sorted({*committed, *untracked})) > MAX_FILES:
        raise KodaError(f"Over {MAX_FILES:,} files differ from the last commit. Use git status.")
    wanted = {path: entry for path, entry in committed.items() if entry[0] not in (0, _SUBMODULE)}
    names = b"".join(blob + b"\n" for _, blob in wanted.values())
    blobs = BytesIO(await _run(sandbox, "git cat-file --batch", names))
    before: dict[str, FileContent] = {}
    for path, (mode, _) in wanted.items():
        if not (size := blobs.readline().split()[-1]).isdigit():
            raise KodaError(f"git does not hold the committed version of {path}. Run git fetch.")
        before[path] = content_of(mode, blobs.read(int(size) + 1)[:-1])

    def compare() -> list[FileVersions]:
        found = (_versions(workspace, path, before.get(path)) for path in paths)
        return [each for each in found if each.before or each.after]

    return await to_thread.run_sync(compare)


def _versions(workspace: Workspace, path: str, before: FileContent | None) -> FileVersions:
    file = workspace.top / path
    path = os.path.relpath(file, workspace.root)
    is_reachable = file.parent.resolve() == file.parent and os.path.lexists(file)
    size = file.lstat().st_size if is_reachable else 0
    is_pointer = bool(before and before.data.startswith(b"version https://git-lfs"))
    is_large = is_pointer or max(size, len(before.data) if before else 0) > MAX_FILE_BYTES
    if withheld := why_withheld(file, is_large=is_large):
        blank = FileContent(b"")
        return FileVersions(path, before and blank, blank if is_reachable else None, withheld)
    after = read(file) if is_reachable else None
    if before and after:
        # git stores only the executable bit, and may store other line ends than it checks out.
        mode = after.mode if before.mode & 0o100 == after.mode & 0o100 else before.mode
        is_converted = b"\r\n" in after.data and b"\r" not in before.data
        data = before.data.replace(b"\n", b"\r\n") if is_converted else before.data
        before = FileContent(data, mode, before.is_link)
    return FileVersions(path, before, after)


async def _run(sandbox: Sandbox, script: str, stdin: bytes = b"") -> bytes:
    policy = None if sandbox.tier == Tier.NONE else Policy()
    quiet = {"GIT_OPTIONAL_LOCKS": "0"}
    launch = Launch(("sh", "-c", script), "/diff", policy, "throwaway", quiet, pipes=True)
    output, errors = bytearray(), bytearray()

    async def drain(stream: ByteReceiveStream, into: bytearray) -> None:
        async for chunk in stream:
            into += chunk
            if len(into) > MAX_OUTPUT_BYTES:
                errors[:] = b"The changed files are too large. Use git diff."
                return await process.stop()
        return None

    async with sandbox.spawn(launch) as process, anyio.create_task_group() as pipes:
        assert process.stdin
        assert process.stderr
        pipes.start_soon(drain, process.stdout, output)
        pipes.start_soon(drain, process.stderr, errors)
        if stdin:
            await process.stdin.send(stdin)
        await process.stdin.aclose()
        status = await process.wait()
    if status:
        raise KodaError(one_line(errors.decode(errors="replace"), 300))
    return bytes(output)
