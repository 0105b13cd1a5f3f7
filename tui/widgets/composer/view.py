"""The input box: a draft, its history and its completions."""

import asyncio
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from rich.cells import cell_len
from textual import events
from textual.content import Content
from textual.geometry import Offset

from tui.runtime.util.errors import KodaError, explain
from tui.widgets.composer import history, images, mentions
from tui.widgets.composer.draft import Draft, PromptDraft
from tui.widgets.composer.menu import Menu, Suggestion
from tui.widgets.composer.vim import Vim
from tui.widgets.strip import MUTED, Rows, window

MAX_ROWS = 10
LISTING_LASTS_S = 5.0
_MARGIN = 2  # the mark before the first row


class Composer(Rows, can_focus=True):
    """The screen hands it keys directly, so that none is lost or overtaken as the focus moves."""

    def __init__(self, typed: str, commands: Callable[[], Iterable[Suggestion]]) -> None:
        super().__init__()
        self.draft = Draft()
        self.draft.load(PromptDraft(typed))
        self.menu = Menu()
        self.history = history.PromptHistory()
        self.placeholder = ""
        self.cramped = False  # a question needs the room
        self.root: Path | None = None  # where @ looks; None until koda has started
        self.resources: Callable[[], Iterable[Suggestion]] = tuple  # what @ offers beside paths
        self._commands = commands
        self._set_aside: PromptDraft | None = None  # the draft, while the history is searched
        self._query: str | None = None  # of the @ being typed
        self._files: mentions.FileIndex | None = None
        self._listed_at = 0.0
        self._finding = False
        self._top = 0
        self._stale = False  # The draft has changed since it was drawn.
        self.vim: Vim | None = None

    @property
    def text(self) -> str:
        return self.draft.text

    @property
    def searching(self) -> bool:
        return self._set_aside is not None

    @property
    def in_vim_normal_mode(self) -> bool:
        return bool(self.vim and self.vim.normal)

    @property
    def takes_escape(self) -> bool:
        """Whether Esc would close the menu, or go to vim's normal mode."""
        return bool(self.menu.rows or (self.vim and self.vim.takes_escape(self.draft)))

    @property
    def completing(self) -> bool:
        return bool(self.menu.suggestions) or self._query is not None

    def put(self, text: str | PromptDraft) -> None:
        self.draft.load(PromptDraft(text) if isinstance(text, str) else text)
        self.close_menu()

    def clear(self) -> None:
        """What is typed next starts a new draft, so vim goes back to insert mode."""
        self.vim = self.vim and Vim()
        self.put("")

    def put_back(self, entries: Iterable[PromptDraft]) -> None:
        """Before whatever has been typed since."""
        self.close_menu()
        parts = []
        for entry in [*entries, self.draft.entry]:
            self.draft.load(entry)
            parts.append(self.draft.text)
        self.draft.replace(0, len(self.draft.text), "\n".join(filter(None, parts)))
        self._changed()

    def take(self) -> PromptDraft:
        """Empty the box, and add what it held to the history."""
        entry, self.draft = self.draft.entry, Draft()
        self.vim = self.vim and Vim()
        if self.history.add(entry):
            # Not a worker, which quitting would cancel.
            saving = asyncio.get_running_loop().run_in_executor(None, history.save, entry)
            saving.add_done_callback(self._saved)
        self.close_menu()
        return entry

    def _saved(self, saving: asyncio.Future[None]) -> None:
        if error := saving.exception():
            self.notify(f"The prompt history was not saved. {explain(error)}", severity="warning")

    async def load_history(self) -> None:
        saved, typed_since = await asyncio.to_thread(history.load), self.history.entries
        self.history.entries = [entry for entry in saved if entry not in typed_since] + typed_since

    def paste(self, text: str) -> None:
        self.draft.paste(text)
        self._complete()

    async def attach_named_images(self, text: str) -> bool:
        """False unless the text is only paths of images, as a drop of files on a terminal is."""
        if self.searching or self.text.startswith(("!", "/")) or not images.may_name_images(text):
            return False
        paths = await asyncio.to_thread(images.image_paths, text, self.root or Path.cwd())
        try:
            loaded = [await asyncio.to_thread(images.load_file, path) for path in paths]
        except (KodaError, OSError) as error:
            self.notify(f"Pasted as text. {explain(error)}", severity="warning")
            return False
        for image, path in zip(loaded, paths, strict=True):
            self.draft.attach(image, str(path))
        self.close_menu()
        return bool(paths)

    async def attach_clipboard_image(self) -> None:
        image = await asyncio.to_thread(images.load_clipboard)
        self.close_menu()
        self.draft.attach(image, "from the clipboard")
        self._changed()

    def type(self, text: str) -> None:
        self.draft.type(text)
        self._complete()

    def key(self, action: str, character: str | None) -> bool:
        """False for a key that is the screen's: Enter on a finished draft, for one."""
        if self.menu.rows and not self.cramped and self._menu_key(action):
            return True
        if self.vim and not self.searching:
            if (plain := self.vim.key(self.draft, action, character)) is None:
                self.close_menu()
                return True
            action, character = plain
        if action in ("up", "down"):
            step = 1 if action == "down" else -1
            if self.draft.move_rows(step, self._width):
                self._changed()
            elif entry := self.history.step(-step, self.draft.entry):
                self.put(entry)  # with no menu, which would take the next Up
            return True
        if action == "history":
            self._set_aside = self.draft.entry
        elif action == "newline":
            self.draft.insert("\n")
        elif not self.draft.edit(action, character):
            return False
        self._complete()
        return True

    def _menu_key(self, action: str) -> bool:
        if action == "interrupt" or (action == "cancel" and self.searching):
            self.close_menu()
        elif action in ("up", "down") or (action == "history" and self.searching):
            self.menu.move(-1 if action == "up" else 1)
        elif action in ("send", "browse") and (chosen := self.menu.current):
            return self._accept(chosen, sending=action == "send")
        else:
            return action == "browse" or (action == "send" and self.searching)
        return True

    def _accept(self, chosen: Suggestion, *, sending: bool) -> bool:
        if chosen.entry:
            self._set_aside = None
            self.put(chosen.entry)
        elif self._query is None:
            self.put(chosen.label.split()[0] + ("" if sending else " "))
            return not sending
        elif sending and any(self._query == other.label for other in self.menu.suggestions):
            return False  # typed in full
        else:
            start = self.draft.cursor - len(self._query) - 1
            self.draft.replace(start, self.draft.cursor, mentions.mention(chosen.label) + " ")
            self.close_menu()
        return True

    def close_menu(self) -> None:
        if self._set_aside:
            self.draft.load(self._set_aside)
        self._set_aside = self._query = None
        self.menu.offer()
        self._changed()

    def _complete(self) -> None:
        text = self.draft.text
        self._query = None if self.searching else mentions.being_typed(text[: self.draft.cursor])
        if self.searching:
            found = [Suggestion(entry.shown, entry=entry) for entry in self.history.search(text)]
            self.menu.offer(found, "No earlier prompt matches.")
        elif re.fullmatch(r"/[\w:-]*", text):
            found = [c for c in self._commands() if c.label.lower().startswith(text.lower())]
            self.menu.offer(sorted(found, key=lambda c: c.label.split()[0] != text.lower()))
        elif self._query is None or self.root is None:
            self.menu.offer()
        elif not self._finding:
            self._finding = True
            self.run_worker(partial(self._find_files, self.root))  # type: ignore[arg-type]
        self._changed()

    async def _find_files(self, root: Path) -> None:
        """One search at a time; keys typed meanwhile are served by the next."""
        try:
            if not self._files or (not self.menu.rows and self._listing_is_old):
                self.menu.offer(empty="Listing the files…")
                self._files = await asyncio.to_thread(_index, root)
                self._listed_at = time.monotonic()
            answered = None
            while (query := self._query) not in (None, answered):
                paths, answered = await asyncio.to_thread(self._files.search, query or ""), query
                if query == self._query:
                    word = (query or "").lower()
                    named = [each for each in self.resources() if word in each.label.lower()]
                    found = [*map(Suggestion, paths)]
                    self.menu.offer(named + found if word else found + named, "No file matches.")
        finally:
            self._finding = False

    @property
    def _listing_is_old(self) -> bool:
        return time.monotonic() - self._listed_at > LISTING_LASTS_S

    def _changed(self) -> None:
        self.set_class(self.text.startswith("!") and not self.searching, "-shell")
        self._stale = True
        self.check_idle()

    def draw_changes(self) -> None:
        """Drawing waits for a pause in the keys, so that a flood of them is drawn once."""
        if self._stale:
            self._stale = False
            self.redraw()

    def on_idle(self) -> None:
        self.draw_changes()

    @property
    def _width(self) -> int:
        return max((self.size.width or self.app.size.width) - _MARGIN, 4)

    def draw(self, width: int) -> list[Content]:
        spans, current = self.draft.layout(self._width)
        most = 1 if self.cramped else self.app.size.height // 3
        shown = window(len(spans), max(1, min(MAX_ROWS, most)), current)
        self._top = shown.start
        active = self.screen.focused in (None, self) and bool(self.text or not self.cramped)
        rows, first_mark = [], "▪" if self.in_vim_normal_mode else "›"
        for index in shown:
            mark = first_mark if index == 0 else "↑" if index == shown.start else " "
            if index == shown[-1] != len(spans) - 1:
                mark = "↓"
            row = self.draft.row(spans[index], cursor=active and index == current)
            rows.append(Content.styled(f"{mark} ", "bold $text-primary" if active else MUTED) + row)
        if not self.text:
            hint = "Search earlier prompts" if self.searching else self.placeholder
            hint = "Other keys go into a draft" if self.cramped else hint
            rows = [rows[0] + Content.styled(hint, MUTED)]
        if active and self.screen.is_active:  # where an input method shows its candidates
            column = _MARGIN + cell_len(self.text[spans[current][0] : self.draft.cursor])
            self.app.cursor_position = self.content_region.offset + Offset(
                column, current - self._top
            )
        return rows

    async def on_unmount(self) -> None:
        """A draft outlives a closed terminal: Up brings it back at the next start."""
        entry = self._set_aside or self.draft.entry
        if entry.shown.strip() and self.history.add(entry):
            with suppress(OSError):  # there is no screen left to say it on
                await asyncio.to_thread(history.save, entry)

    def on_focus(self) -> None:
        self.redraw()

    def on_blur(self) -> None:
        self.redraw()

    def on_click(self, event: events.Click) -> None:
        if (at := event.get_content_offset(self)) is not None and at.y < len(self.rows):
            self.draft.move_to(self._top + at.y, max(at.x - _MARGIN, 0), self._width)
            self.close_menu()


def _index(root: Path) -> mentions.FileIndex:
    from tui.runtime.workspace.walk import list_files

    return mentions.FileIndex(list_files(root))
