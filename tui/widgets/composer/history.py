"""Earlier prompts, kept in a file that only the user can read."""

import json
import os
from contextlib import suppress

from tui.runtime.util.atomic import locked, write_atomically
from tui.runtime.util.dirs import private, state_dir
from tui.widgets.composer.draft import PromptDraft

MAX_ENTRIES = 1000
MAX_BYTES = 8 * 2**20  # of the file's end, which is all that is read
MAX_SAVED_CHARS = 50_000  # a longer prompt can be recalled until koda ends
_FILE = "history.jsonl"


def _parse(line: bytes) -> PromptDraft | None:
    with suppress(ValueError, RecursionError):
        match json.loads(line):
            case {"shown": str(shown), "pastes": dict(pastes)}:
                return PromptDraft(shown, {chip: str(text) for chip, text in pastes.items()})
    return None


def load() -> list[PromptDraft]:
    """Blocking. Skips a damaged line, and trims the file once it has doubled."""
    path = state_dir() / _FILE
    lines = []
    with suppress(OSError), locked(path.parent), path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - MAX_BYTES, 0))
        lines = file.read().splitlines()
        if len(lines) > 2 * MAX_ENTRIES or size > 2 * MAX_BYTES:
            write_atomically(path, b"\n".join(lines[-MAX_ENTRIES:]), 0o600)
    return [entry for line in lines[-MAX_ENTRIES:] if (entry := _parse(line))]


def save(entry: PromptDraft) -> None:
    """Blocking. As in a shell, a prompt that starts with a space is not saved."""
    if entry.shown.startswith(" ") or len(entry.text) > MAX_SAVED_CHARS:
        return
    # An image is not saved, so its chip must not come back as if it were attached.
    shown = PromptDraft(entry.shown, {chip: entry.pastes[chip] for chip in entry.images}).text
    pastes = {chip: text for chip, text in entry.pastes.items() if chip not in entry.images}
    folder = private(state_dir())
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
    with locked(folder), os.fdopen(os.open(folder / _FILE, flags, 0o600), "w") as file:
        # The line break comes first, so that a torn line can't spoil the next.
        file.write("\n" + json.dumps({"shown": shown, "pastes": pastes}))


class PromptHistory:
    def __init__(self) -> None:
        self.entries: list[PromptDraft] = []
        self._back = 0  # how many entries back the composer is
        self._unsent = PromptDraft("")

    def add(self, entry: PromptDraft) -> bool:
        """False for a repeat of the last."""
        self._back = 0
        if self.entries[-1:] == [entry]:
            return False
        self.entries = [*self.entries[-MAX_ENTRIES:], entry]
        return True

    def step(self, back: int, current: PromptDraft) -> PromptDraft | None:
        """What to show next. Stepping past the latest gives back the unsent draft."""
        if self._back and current.text != self.entries[-self._back].text:
            self._back = 0  # it was edited, so it is the draft now
        if not 0 <= self._back + back <= len(self.entries):
            return None
        if not self._back:
            self._unsent = current
        self._back += back
        return self.entries[-self._back] if self._back else self._unsent

    def search(self, query: str) -> list[PromptDraft]:
        """Latest first, without repeats."""
        words = query.casefold().split()
        latest = {entry.shown: entry for entry in reversed(self.entries)}
        return [e for e in latest.values() if all(word in e.shown.casefold() for word in words)]
