"""Changes to files. Each is worked out and shown first, and then all are made or none."""

import errno
import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from anyio import to_thread

from tui.runtime.protocol.results import SeenFile, ToolResult
from tui.runtime.protocol.tool import CallContext, ToolError
from tui.runtime.util import diffs, nofollow
from tui.runtime.util.naming import quoted
from tui.runtime.util.secrets import MARKER
from tui.runtime.util.syntax import introduced_error
from tui.runtime.util.text import Decoded, decode_file, is_text
from tui.tools.files import edits, seen
from tui.tools.files.edits import MAX_EDITED_BYTES
from tui.tools.files.notebooks import EMPTY_NOTEBOOK, HOW_TO_EDIT, Notebook
from tui.tools.files.paths import locate, open_regular, reach, show
from tui.tools.files.redactions import MARKER_REFUSED, Masked

# It is given the old text, and a function through which all of the model's own text must pass.
Rewrite = Callable[[str, Callable[[str], str]], str]


@dataclass(frozen=True)
class Change:
    target: "Target"
    after: bytes | None  # None deletes the file.
    diff: str
    is_seen: bool = False  # The model knows all that the file will hold.
    syntax_error: str | None = None
    mode: int | None = None  # A moved file takes its mode along.


@dataclass(frozen=True)
class Target:
    """A file as it was when the call was prepared. Its methods block."""

    context: CallContext
    given: str
    path: Path
    shown: str
    before: bytes | None

    @classmethod
    async def open(cls, context: CallContext, given: str) -> "Target":
        if given.endswith("/"):
            raise ToolError(f"{given} names a folder. Write a file in it, and the folder is made.")
        reads = await to_thread.run_sync(reach, context, given)
        if exists := await to_thread.run_sync(os.path.lexists, reads.path):
            await context.permit(reads)  # A diff or a nearest match would give its content away.

        def read() -> Target:
            shown = quoted(show(context, reads.path))
            before = _content(reads.path, shown) if exists else None
            return cls(context, given, reads.path, shown, before)

        return await to_thread.run_sync(read)

    def written(self, content: str) -> Change:
        """Replace the whole file, which the model must have seen as it is now."""
        is_binary = not is_text(self.before or b"")
        decoded = Decoded() if is_binary else self._decoded()
        as_cells = content.startswith("<<cell")

        def rewrite(text: str, from_model: Callable[[str], str]) -> str:
            return edits.rewrite(text, from_model(content.removeprefix("\ufeff")))

        if content.startswith("\ufeff") and not decoded.bom:
            decoded = replace(decoded, bom="\ufeff".encode(decoded.encoding, "ignore"))
        change = self._changed(decoded, rewrite, as_cells)
        if self.before and change.after != self.before:
            self._require_seen()
        if is_binary:
            diff = diffs.unified(self.shown, b"[binary content]\n", change.after)
            change = replace(change, diff=diff)
        return replace(change, is_seen=True)

    def edited(self, rewrite: Rewrite) -> Change:
        """An edit quotes what it replaces, so it needs no earlier read."""
        if self.before is None:
            raise ToolError(f"No file at {self.given}. Use find_files, or write_file.")
        if not is_text(self.before):
            raise ToolError(f"{self.given} is binary. Change it with run_command.")
        change = self._changed(self._decoded(), rewrite, as_cells=True)
        return replace(change, is_seen=self._first_unseen_line() is None)

    def deleted(self) -> Change:
        if self.before is None:
            raise ToolError(f"No file at {self.given}.")
        text = decode_file(self.before).text if is_text(self.before) else "[binary content]\n"
        return Change(self, None, diffs.unified(self.shown, text.encode(), None))

    def refuse_if_changed_since_read(self) -> None:
        versions = seen.versions_seen(self.context, self.shown)
        if versions and seen.version_of(self.before or b"") not in versions:
            raise ToolError(
                f"Not written: {self.shown} has changed since you last saw it. Read it again."
            )

    def _decoded(self) -> Decoded:
        """The old text, provided that saving it unchanged would give the same bytes."""
        decoded = decode_file(before := self.before or b"")
        again = decoded.bom + decoded.text.encode(decoded.encoding, "replace")
        if again != before or "\0" in decoded.text[:100]:  # Damaged UTF-16 decodes with NULs.
            raise ToolError(
                f"{self.shown} has bytes that can't be kept as {decoded.encoding} text. "
                "Change it with run_command."
            )
        return decoded

    def _first_unseen_line(self) -> int | None:
        return seen.first_unseen_line(self.context, self.shown, seen.version_of(self.before or b""))

    def _require_seen(self) -> None:
        self.refuse_if_changed_since_read()
        if line := self._first_unseen_line():
            part = f" from line {line} on" if line > 1 else ""
            raise ToolError(
                f"Not written: {self.shown} exists, and you have not read it{part}. "
                "Read it first, or change only a part of it."
            )

    def _changed(self, decoded: Decoded, rewrite: Rewrite, as_cells: bool) -> Change:
        is_notebook = self.path.suffix.lower() == ".ipynb"
        notebook = Notebook.parse(decoded.text or EMPTY_NOTEBOOK) if is_notebook else None
        if notebook and as_cells:
            sources = self._keeping_secrets(notebook.sources, rewrite)
            text = edits.rewrite(decoded.text, notebook.saved_with(sources))
        else:
            text = self._keeping_secrets(decoded.text, rewrite)
            if notebook and not Notebook.parse(text):
                raise ToolError(f"Not written: that is not a valid notebook. {HOW_TO_EDIT}")
        try:
            after = decoded.encode(text)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"Not written: {self.shown} is saved as {decoded.encoding}, which has no "
                f"{error.object[error.start]!r}. Use an escape, or ask to convert the file."
            ) from None
        if len(after) > MAX_EDITED_BYTES:
            raise _too_large(self.shown)
        before = None if self.before is None else decoded.text
        diff = diffs.unified(self.shown, None if before is None else before.encode(), text.encode())
        return Change(self, after, diff, syntax_error=introduced_error(self.shown, before, text))

    def _keeping_secrets(self, text: str, rewrite: Rewrite) -> str:
        masked = Masked(text)

        def from_model(given: str) -> str:
            try:
                given.encode()
            except UnicodeEncodeError:
                raise ToolError("The text holds half of a surrogate pair. Send it again.") from None
            return masked.from_model(given)

        try:
            changed = masked.restore(rewrite(masked.text, from_model))
        except ToolError as error:
            raise ToolError(masked.for_model(str(error))) from None
        if changed.count(MARKER) > text.count(MARKER) and seen.has_seen_redaction(self.context):
            raise ToolError(
                f"Not written. {MARKER_REFUSED} Have the code read the secret from its source, "
                "or copy the file with cp. To write the word itself, spell it another way."
            )
        return changed

    def is_stale(self) -> bool:
        if locate(self.context, self.given) != self.path:
            return True
        return self.before != (_content(self.path, self.shown) if self.path.exists() else None)


def _content(path: Path, shown: str) -> bytes:
    with open_regular(path, shown) as file:
        # A rename would get past the mode, and so would root.
        if not os.fstat(file.fileno()).st_mode & stat.S_IWUSR:
            raise ToolError(f"{shown} is read-only. If it should change, chmod it first.")
        content = file.read(MAX_EDITED_BYTES + 1)
    if len(content) > MAX_EDITED_BYTES:
        raise _too_large(shown)
    return content


def _too_large(shown: str) -> ToolError:
    return ToolError(f"{shown} is over the limit of {MAX_EDITED_BYTES >> 20} MB. Use run_command.")


def carry_out(changes: Sequence[Change]) -> ToolResult:
    """Make every change, or none. This blocks."""
    for change in changes:
        if change.target.is_stale():
            raise ToolError(
                f"Not written, because it is stale: {change.target.shown} changed after this "
                "edit was worked out. Read it again."
            )
    real = [change for change in changes if change.after != change.target.before]
    # The other names may be outside the grant, as in a package manager's shared store.
    notes = tuple(
        f"{change.target.shown} was a hard link. Its other names keep the old content."
        for change in real
        if change.target.before is not None and change.target.path.stat().st_nlink > 1
    )
    _write_all(real)
    diff = "".join(change.diff for change in real)
    outcome = diffs.tally(*(change.diff for change in real)) if real else "unchanged"
    return ToolResult(
        "\n".join(map(_report, changes)),
        outcome=outcome + ", syntax error" * any(change.syntax_error for change in real),
        diff=diff,
        notes=notes,
        seen=tuple(
            SeenFile(c.target.shown, seen.version_of(c.after), last=None if c.is_seen else 0)
            for c in changes
            if c.after is not None
        ),
    )


def _report(change: Change) -> str:
    shown, before = change.target.shown, change.target.before
    if change.after == before:
        return f"{shown} already has this content."
    verb = "Created" if before is None else "Deleted" if change.after is None else "Changed"
    fault = f" It now has a syntax error: {change.syntax_error}" if change.syntax_error else ""
    return f"{verb} {shown} ({diffs.tally(change.diff)}).{fault}"


def _write_all(changes: Sequence[Change]) -> None:
    """If one write fails, the earlier ones are reverted and the new folders removed."""
    missing = {up for change in changes for up in change.target.path.parents if not up.exists()}
    done: list[tuple[Target, int | None]] = []
    for change in sorted(changes, key=lambda change: change.after is None):  # Deletions go last.
        target = change.target
        try:
            mode = None if target.before is None else stat.S_IMODE(target.path.stat().st_mode)
            _put(target.path, change.after, change.mode)
            done.append((target, mode))
        except OSError as error:
            cause = "a file is in the way" if error.errno == errno.ENOTDIR else error.strerror
            left = _revert(done, missing)
            state = f"These stay changed: {', '.join(left)}." if left else "Nothing was changed."
            raise ToolError(f"Could not write {target.shown}: {cause}. {state}") from None


def _revert(done: Sequence[tuple[Target, int | None]], new_folders: set[Path]) -> list[str]:
    """Returns the files that could not be put back."""
    left = []
    for target, mode in reversed(done):
        try:
            _put(target.path, target.before, mode)
        except OSError:
            left.append(target.shown)
    for folder in sorted(new_folders, reverse=True):
        with suppress(OSError), nofollow.entered(folder.parent) as parent:
            os.rmdir(folder.name, dir_fd=parent)
    return left


def _put(path: Path, content: bytes | None, mode: int | None) -> None:
    if content is None:
        with nofollow.entered(path.parent) as folder:
            os.unlink(path.name, dir_fd=folder)
    else:
        nofollow.replace(path, content, 0o666 if mode is None else mode)
