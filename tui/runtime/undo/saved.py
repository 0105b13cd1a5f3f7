"""Undo for sessions that no console has open, as subcommands need it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tui.runtime.protocol.events import Emit, Event, Noticed, Stored
from tui.runtime.protocol.options import LAST_SESSION
from tui.runtime.protocol.questions import Ask
from tui.runtime.storage import session_file
from tui.runtime.storage.session_file import Resumed, SessionFile
from tui.runtime.undo import other_sessions
from tui.runtime.undo.undo import Files, Undo
from tui.runtime.util.errors import ConfigError, KodaError, explain
from tui.runtime.workspace.workspace import Workspace


class SavedUndo:
    def __init__(
        self, workspace: Workspace, session: str | None, show: Emit, ask: Ask, attended: bool
    ) -> None:
        """Without `session`, each operation picks the session that it applies to."""
        self._workspace, self._session = workspace, session
        self._show, self._ask, self._attended = show, ask, attended
        self.warnings: list[str] = []  # about session files that could not be read whole

    async def reverse(self, *, redo: bool) -> bool:
        """Undoes the latest change, or redoes the latest undo. False if any file was left alone."""
        tried: set[str] = set()
        while True:
            found = not self._session and other_sessions.latest(
                self._workspace, redo=redo, skipped=tried
            )
            saved = session_file.resume(self._workspace, found or self._session or LAST_SESSION)
            if saved.is_copy and (found or self._session):
                raise KodaError("That session is open in a console. Use /undo or /redo there.")
            if saved.is_copy:
                self._show(Noticed(f"Nothing to {'redo' if redo else 'undo'}."))
                return True
            with self._opened(saved) as undo:
                result = await (undo.redo if redo else undo.undo)(quietly=bool(found))
            if result is not None or not found:
                return result is not False
            tried.add(found)  # Its changes cancel each other out.

    async def apply_files(self, files: Files, summary: str, expected: Files | None = None) -> None:
        """As `Undo.apply_files`, in the last session if it is free, or else in a new one."""
        saved = None
        with suppress(ConfigError):
            saved = session_file.resume(self._workspace, self._session or LAST_SESSION)
        if not saved or saved.is_copy:
            saved = Resumed(SessionFile(self._workspace), [], [])
        with self._opened(saved) as undo:
            await undo.apply_files(files, summary, expected)

    @contextmanager
    def _opened(self, saved: Resumed) -> Iterator[Undo]:
        def emit(event: Event) -> None:
            if isinstance(event, Stored) and not isinstance(event, Noticed):
                saved.file.add(event)
                try:
                    saved.file.flush()
                except OSError as error:
                    raise KodaError(f"the session can't be saved ({explain(error)})") from None
                undo.apply(event)
            self._show(event)

        undo = Undo(self._workspace, emit, self._ask, attended=self._attended)
        try:
            self.warnings += saved.warnings
            for event in saved.events:
                undo.apply(event)
            yield undo
        finally:
            saved.file.close()
