"""The review screen: files on one side, their hunks on the other, and the keys that act on them."""

import os
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from anyio import to_thread
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widgets import Input, Static

from tui.api import Koda, Scope
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Choice
from tui.runtime.protocol.results import FileContent, FileVersions
from tui.runtime.util import hunks
from tui.runtime.util.diffs import unified
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.naming import counted, some
from tui.runtime.util.secrets import redact
from tui.runtime.util.text import one_line
from tui.screens.dialogs.dialog import MOVES, Dialog
from tui.screens.dialogs.forms import Choose
from tui.screens.views.diff.comments import Comments
from tui.screens.views.diff.lines import CursorPane, FileReview, Lines, Remark
from tui.widgets.listing import Listing
from tui.widgets.strip import MUTED

if TYPE_CHECKING:
    from tui.api import MergePlan

SIDE_BY_SIDE_FROM = 150  # columns
FILE_LIST_FROM = 60
_SCOPES: dict[Scope, tuple[str, str]] = {
    "task": ("the task {}", "This task has changed no file."),
    "session": ("this session", "The agent has changed no file, or all of it has been undone."),
    "turn": ("the last turn", "The last turn changed no file."),
    "tree": ("the working tree", "The working tree is the same as the last commit."),
}


class _AskForLine(Dialog[str]):
    def __init__(self, title: str, text: str = "") -> None:
        super().__init__(title, [("Enter", "done")], small=True)
        self._input = Input(text, select_on_focus=False)

    def body(self) -> ComposeResult:
        yield self._input

    def on_input_submitted(self) -> None:
        self.dismiss(self._input.value.strip())


class DiffScreen(Dialog[None]):
    """`put_back` gets the comments that were not sent, so that closing loses none."""

    DEFAULT_CSS = """
    DiffScreen Listing { width: 28%; max-width: 40; height: 1fr; }
    DiffScreen Listing { border-right: solid $border-blurred; }
    DiffScreen #path { height: 1; padding-left: 1; text-wrap: nowrap; text-overflow: ellipsis; }
    DiffScreen CursorPane { height: 1fr; }
    """
    BINDINGS = [
        *MOVES,
        *(
            Binding(keys, action, show=False, priority=keys.endswith("tab"))
            for keys, action in {
                "j,shift+down": "move(1)",
                "k,shift+up": "move(-1)",
                "pagedown,space": "page(1)",
                "pageup": "page(-1)",
                "right,tab": "file(1)",
                "left,shift+tab": "file(-1)",
                "n": "hunk(1)",
                "p": "hunk(-1)",
                "slash": "find",
                "s": "scope",
                "d": "drop_hunk",
                "D": "drop_file",
                "u": "undo",
                "c": "comment",
                "enter": "send",
                "m": "merge",
                "ctrl+y": "copy",
            }.items()
        ),
    ]

    def __init__(self, koda: Koda, put_back: Callable[[str], None]) -> None:
        super().__init__("Changes")
        self._koda, self._put_back = koda, put_back
        self._scopes = [scope for scope in _SCOPES if scope != "task" or koda.task]
        self._files: list[FileReview] = []
        self._comments = Comments()
        self._conflicts: dict[str, str] = {}  # while they are shown: each path's reason
        self._drops = 0  # how many of the latest changes to the files are this screen's drops
        self._actions: deque[Callable[[], Awaitable[None]]] = deque()
        self._is_performing = self._is_wide = False
        self._list, self._path, self._pane = Listing(self._row), Static(id="path"), CursorPane()
        self._pane.replace([Remark("Comparing…")])

    def body(self) -> ComposeResult:
        yield Horizontal(self._list, Vertical(self._path, self._pane))

    def on_mount(self) -> None:
        self._tab = self.app.current_mode  # A question opens there, even after a change of tab.
        self._act(self._load)

    def on_resize(self) -> None:
        self._list.display = bool(self._files) and self.size.width >= FILE_LIST_FROM
        if self._is_wide != (self.size.width >= SIDE_BY_SIDE_FROM):
            self._is_wide = not self._is_wide
            if self._files:
                self._show_file(self._list.at, self._line_number)

    def apply(self, event: events.Event) -> None:
        """A turn may be under way, or another tab may merge a task into these files."""
        if self._is_performing:
            return
        if isinstance(event, events.FilesChanged | events.FilesRestored) and event.changes:
            self._drops = 0  # An undo would now revert that change, and not a drop.
        if isinstance(event, events.TurnFinished | events.FilesRestored):
            self._act(self._load)

    def _act(self, action: Callable[[], Awaitable[None]]) -> None:
        """Actions run in turn, so a key that is typed ahead is not lost. None waits twice."""

        async def run() -> None:
            while self._actions:
                try:
                    await self._actions[0]()
                except (KodaError, OSError) as error:
                    self.notify(explain(error), severity="error")
                self._actions.popleft()

        if action not in [*self._actions][1:]:
            self._actions.append(action)
            if len(self._actions) == 1:
                self.run_worker(run())

    # Showing

    async def _load(self) -> None:
        name, empty = _SCOPES[self._scopes[0]]
        name = name.format(self._koda.task)
        try:
            versions = await self._koda.changes(self._scopes[0])
        except (KodaError, OSError) as error:
            versions, empty = [], f"Can't compare the files. {explain(error)}"
        self._conflicts = {}
        await self._show(versions, f"Changes in {name}", empty)

    async def _show(self, versions: list[FileVersions], title: str, empty: str = "") -> None:
        reviews = (FileReview(each, self._conflicts.get(each.path, "")) for each in versions)
        files = await to_thread.run_sync(lambda: list(reviews))
        if not self._conflicts:
            await to_thread.run_sync(self._comments.follow, files)
        was, line = self._file.path if self._file else "", self._line_number
        self._files, paths = files, [file.path for file in files]
        added, removed = sum(f.added for f in files), sum(f.removed for f in files)
        figures = f": {counted(len(files), 'file')}, +{added:,} -{removed:,}"
        self.set_title(title + (figures if files and not self._conflicts else ""))
        self._list.show(len(files))
        if files:
            self._show_file(*((paths.index(was), line) if was in paths else (self._list.at, 0)))
        else:
            self._path.update()
            self._pane.replace([Remark(empty)])
            self._pane.go_to(0)
        self.on_resize()
        self._show_hints()

    def _show_file(self, index: int, line_number: int = 0) -> None:
        """The cursor goes to the first changed line from `line_number` on."""
        self._list.go_to(index)
        file = self._files[self._list.at]
        about = f"{self._list.at + 1} of {len(self._files)}"
        self._path.update(
            Content.assemble((one_line(file.path, 500), "bold"), (f"  {about}", MUTED))
        )
        blocks = file.blocks(side_by_side=self._is_wide)
        lines = [(n, block) for n, block in enumerate(blocks) if isinstance(block, Lines)]
        for _, block in lines if self._comments else ():
            block.comment = self._comments.on(file, block)
        changed = [(n, block.line.new) for n, block in lines if block.line.sign != " "]
        first = changed[0][0] if changed else 0
        self._pane.replace(blocks)
        self._pane.go_to(next((n for n, number in changed if number >= line_number), first))

    def _row(self, index: int) -> Content:
        file = self._files[index]
        added, removed = (f" {s}{n}" * bool(n) for s, n in (("+", file.added), ("-", file.removed)))
        room = max(self._list.scrollable_content_region.width - 2 - len(added + removed), 4)
        path = one_line(file.path, 4096)
        name = Content(path if len(path) <= room else f"…{path[1 - room :]}")
        name = name.truncate(room, pad=True)
        return Content.assemble(name, (added, "$text-success"), (removed, "$text-error"))

    def _show_hints(self) -> None:
        if self._conflicts:
            self.set_hints([("Enter", "have the task resolve it"), ("←→", "file"), ("s", "back")])
            return
        hints = [("Enter", f"send {counted(len(self._comments), 'comment')}")] * bool(
            self._comments
        )
        if self._files:
            hints += [("m", "merge")] * bool(self._koda.task)
            hints += [("←→", "file"), ("d", "drop hunk"), ("D", "drop file"), ("c", "comment")]
        hints += [("u", "undo")] * bool(self._drops) + [("s", "scope")]
        more = [("n p", "hunk"), ("/", "find"), ("Ctrl+Y", "copy")]
        self.set_hints(hints + more if self._files else hints)

    @property
    def _file(self) -> FileReview | None:
        return self._files[self._list.at] if self._files else None

    @property
    def _line_number(self) -> int:
        return self._pane.current.line.new if self._pane.current else 0

    # Moving

    def action_move(self, step: int) -> None:
        self._pane.go_to(self._pane.at + step)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self._pane.size.height - 1, 1))

    def action_file(self, step: int) -> None:
        if self._files:
            self._show_file((self._list.at + step) % len(self._files))

    def action_hunk(self, step: int) -> None:
        """Goes on into the next file."""
        if not (file := self._file):
            return
        current = self._pane.current
        index = file.hunks.index(current.hunk) + step if current else -1
        if 0 <= index < len(file.hunks):
            self._show_file(self._list.at, file.hunks[index].new.start + 1)
        else:
            self.action_file(step)
            if step < 0 and (hunks_there := self._files[self._list.at].hunks):
                self._show_file(self._list.at, hunks_there[-1].new.start + 1)

    def on_listing_clicked(self, event: Listing.Clicked) -> None:
        self._show_file(event.index)

    def action_find(self) -> None:
        def find(text: str | None) -> None:
            paths = (file.path.casefold() for file in self._files)
            if found := [n for n, path in enumerate(paths) if text and text.casefold() in path]:
                self._show_file(next((n for n in found if n > self._list.at), found[0]))
            elif text:
                self.notify("No changed file has that in its path.", severity="warning")

        self.app.push_screen(_AskForLine("Find a file"), find)

    def action_scope(self) -> None:
        async def turn() -> None:
            if not self._conflicts:
                self._scopes.append(self._scopes.pop(0))
            await self._load()

        self._act(turn)

    def action_copy(self) -> None:
        def text(file: FileReview) -> str:
            return unified(file.path, *file.versions.data)

        async def copy() -> None:
            files = [file for file in self._files if file.is_text]
            if diff := await to_thread.run_sync(lambda: redact("".join(map(text, files)))):
                self.app.copy_to_clipboard(diff)

        self._act(copy)

    # Judging

    def action_drop_hunk(self) -> None:
        file, current = self._file, self._pane.current
        before, after = (file.versions.before, file.versions.after) if file else (None, None)
        if not (file and file.hunks and before and after) or before.is_link or after.is_link:
            return self.action_drop_file()
        if not current:  # The cursor is on the remark about the mode.
            return self._drop(file, replace(after, mode=before.mode), f"the mode of {file.path}")
        data = hunks.without(current.hunk, file.before, file.after)
        what = f"the change at line {current.hunk.new.start + 1} of {file.path}"
        return self._drop(file, replace(after, data=data), what)

    def action_drop_file(self) -> None:
        if file := self._file:
            self._drop(file, file.versions.before, f"the changes to {file.path}")

    def _drop(self, file: FileReview, content: FileContent | None, what: str) -> None:
        path = file.path
        if path.startswith("../"):  # Undo names a file above the workspace by its full path.
            path = os.path.normpath(self._koda.workspace.root / path)

        async def drop() -> None:
            if file.versions.withheld and not (content and content.digest):
                raise KodaError("This change can't be dropped here. Use /undo, or git.")
            files, expected = {path: content}, {path: file.versions.after}
            try:
                await self._perform(
                    commands.ApplyFiles(files, f"The user dropped {what}.", expected)
                )
                self._drops += 1
                self.notify(f"Dropped {what}. u brings it back.")
            finally:
                await self._load()

        # During another action, the lines on the screen may no longer be those of the file.
        if not (self._conflicts or self._actions):
            self._act(drop)

    def action_undo(self) -> None:
        async def undo() -> None:
            if self._drops:
                await self._perform(commands.Undo())
                self._drops -= 1
                await self._load()

        self._act(undo)

    async def _perform(self, command: commands.Command) -> None:
        self._is_performing = not self._koda.status.busy  # If it is busy, the command is refused.
        try:
            if error := (await self._koda.perform(command)).error:
                raise KodaError(error)
        finally:
            self._is_performing = False

    def action_comment(self) -> None:
        if self._conflicts or not ((file := self._file) and (block := self._pane.current)):
            return

        def keep(text: str | None) -> None:
            block.comment = block.comment if text is None else text
            self._comments.set(file, block, block.comment)
            block.changed()
            self._pane.go_to(self._pane.at)
            self._show_hints()

        title = f"Comment on {file.path}:{block.number}"
        self.app.push_screen(_AskForLine(title, block.comment), keep)

    def action_send(self) -> None:
        async def resolve() -> None:
            await self._koda.resolve_conflicts()
            self.action_close()

        if self._conflicts and not self._actions:
            self._act(resolve)
        elif self._comments:
            self._koda.send(commands.Prompt(self._comments.as_prompt()))
            self.dismiss(None)

    def action_close(self) -> None:
        if self._comments:
            self._put_back(self._comments.as_prompt())
        self.dismiss(None)

    # Merging

    def action_merge(self) -> None:
        if not self._koda.task:
            self.notify("Only a task is merged. This session's changes are in your files already.")
        elif self._comments:
            self.notify("Send your comments first, with Enter.", severity="warning")
        elif self._koda.status.busy:
            self.notify("This task is still working. Wait, or interrupt it.", severity="warning")
        else:
            self._act(self._merge)

    async def _merge(self) -> None:
        name = self._koda.task or ""
        plan = await self._koda.tasks.plan(name)
        if not plan.conflicts:
            answer = await self.app.push_screen_wait(_merge_question(name, plan), mode=self._tab)
            if answer not in ("y", "d"):
                return
            # Your files may have changed while the question was open, so it can still conflict.
            plan = await self._koda.merge(give_up=plan.left_out if answer == "d" else ())
        if plan.conflicts:
            self._conflicts = {each.path: each.reason for each in plan.conflicts}
            title = f"{name} is not merged: {counted(len(plan.conflicts), 'conflict')}"
            await self._show([each.versions for each in plan.conflicts], title)
        elif self.is_active:
            self.dismiss(None)


def _merge_question(name: str, plan: "MergePlan") -> Choose:
    files = counted(len(plan.files), "file")
    about = [f"It changes {files} of yours, and /undo in the main session reverts that."]
    choices = [Choice("n", "No, not yet"), Choice("y", "Merge, and delete the task")]
    if plan.left_out:
        about.insert(0, f"Not merged: {some(plan.left_out)}.")
        choices[1] = Choice("y", "Merge, and keep the task")
        choices.append(Choice("d", "Merge, and delete the task with what is not merged"))
    return Choose(f"Merge {name}?", " ".join(about + plan.notes), choices)
