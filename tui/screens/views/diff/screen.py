"""The review screen: files on one side, their hunks on the other, and the keys that act on them."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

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
from tui.screens.views.diff.lines import CursorPane, FileReview, Lines, Remark
from tui.widgets.listing import Listing
from tui.widgets.strip import MUTED

SIDE_BY_SIDE_FROM = 150  # columns
FILE_LIST_FROM = 60
_SCOPES: dict[Scope, tuple[str, str]] = {
    "task": ("this task", "This task has changed no file."),
    "session": ("this session", "The agent has changed no file, or all of it has been undone."),
    "turn": ("the last turn", "The last turn changed no file."),
    "tree": ("the working tree", "The working tree is the same as the last commit."),
}
Where = tuple[str, bool, int]  # a path, whether the line was removed, and its number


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
        self._comments: dict[Where, tuple[str, str]] = {}  # the line's text, and the comment
        self._conflicts: dict[str, str] = {}  # while they are shown: each path's reason
        self._drops = 0
        self._is_acting = self._is_wide = False
        self._list, self._path, self._pane = Listing(self._row), Static(id="path"), CursorPane()
        self._pane.replace([Remark("Comparing…")])

    def body(self) -> ComposeResult:
        yield Horizontal(self._list, Vertical(self._path, self._pane))

    def on_mount(self) -> None:
        self._act(self._load)

    def on_resize(self) -> None:
        self._list.display = bool(self._files) and self.size.width >= FILE_LIST_FROM
        if self._is_wide != (self.size.width >= SIDE_BY_SIDE_FROM):
            self._is_wide = not self._is_wide
            if self._files:
                self._show_file(self._list.at, self._line_number)

    def apply(self, event: events.Event) -> None:
        if isinstance(event, events.TurnFinished):
            self._act(self._load)

    def _act(self, action: Callable[[], Awaitable[None]]) -> None:
        """One at a time, or a repeated key would act on lines that are no longer there."""

        async def run() -> None:
            try:
                await action()
            except (KodaError, OSError) as error:
                self.notify(explain(error), severity="error")
            finally:
                self._is_acting = False

        if not self._is_acting:
            self._is_acting = True
            self.run_worker(run())

    # Showing

    async def _load(self) -> None:
        name, empty = _SCOPES[self._scopes[0]]
        try:
            versions = await self._koda.changes(self._scopes[0])
        except (KodaError, OSError) as error:
            versions, empty = [], f"Can't compare the files. {explain(error)}"
        self._conflicts = {}
        await self._show(versions, f"Changes in {name}", empty)

    async def _show(self, versions: list[FileVersions], title: str, empty: str = "") -> None:
        files = await to_thread.run_sync(lambda: [FileReview(each) for each in versions])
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
        about = self._conflicts.get(file.path) or f"{self._list.at + 1} of {len(self._files)}"
        self._path.update(
            Content.assemble((one_line(file.path, 500), "bold"), (f"  {about}", MUTED))
        )
        blocks = file.blocks(side_by_side=self._is_wide)
        lines = [(n, block) for n, block in enumerate(blocks) if isinstance(block, Lines)]
        for _, block in lines if self._comments else ():
            block.comment = self._comments.get(_where(file, block), ("", ""))[1]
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
        if not (file and current and file.versions.before and file.versions.after):
            return self.action_drop_file()
        data = hunks.without(current.hunk, file.before, file.after)
        what = f"the change at line {current.hunk.new.start + 1} of {file.path}"
        return self._drop(file, replace(file.versions.after, data=data), what)

    def action_drop_file(self) -> None:
        if file := self._file:
            self._drop(file, file.versions.before, f"the changes to {file.path}")

    def _drop(self, file: FileReview, content: FileContent | None, what: str) -> None:
        async def drop() -> None:
            if file.versions.withheld and not (content and content.digest):
                raise KodaError("This change can't be dropped here. Use /undo, or git.")
            files, expected = {file.path: content}, {file.path: file.versions.after}
            try:
                await self._perform(
                    commands.ApplyFiles(files, f"The user dropped {what}.", expected)
                )
                self._drops += 1
                self.notify(f"Dropped {what}. u brings it back.")
            finally:
                await self._load()

        if not self._conflicts:
            self._act(drop)

    def action_undo(self) -> None:
        async def undo() -> None:
            await self._perform(commands.Undo())
            self._drops -= 1
            await self._load()

        if self._drops:
            self._act(undo)

    async def _perform(self, command: commands.Command) -> None:
        if error := (await self._koda.perform(command)).error:
            raise KodaError(error)

    def action_comment(self) -> None:
        if self._conflicts or not ((file := self._file) and (block := self._pane.current)):
            return
        where = _where(file, block)

        def keep(text: str | None) -> None:
            block.comment = block.comment if text is None else text
            self._comments[where] = (block.text, block.comment)
            if not block.comment:
                del self._comments[where]
            block.changed()
            self._pane.go_to(self._pane.at)
            self._show_hints()

        title = f"Comment on {file.path}:{where[2]}"
        self.app.push_screen(_AskForLine(title, block.comment), keep)

    def _review(self) -> str:
        parts = ["I reviewed the changes. Address each of these comments."]
        for (path, was_removed, number), (line, comment) in sorted(self._comments.items()):
            place = f"{path}, removed line {number}" if was_removed else f"{path}:{number}"
            parts.append(f"{place}\n> {one_line(line, 200)}\n{comment}")
        return "\n\n".join(parts)

    def action_send(self) -> None:
        async def resolve() -> None:
            await self._koda.resolve_conflicts()
            self.action_close()

        if self._conflicts:
            self._act(resolve)
        elif self._comments:
            self._koda.send(commands.Prompt(self._review()))
            self.dismiss(None)

    def action_close(self) -> None:
        if self._comments:
            self._put_back(self._review())
        self.dismiss(None)

    # Merging

    def action_merge(self) -> None:
        async def merge() -> None:
            plan = await self._koda.tasks.plan(self._koda.task or "")
            if plan.conflicts:
                self._conflicts = {each.path: each.reason for each in plan.conflicts}
                title = f"Not merged: {counted(len(plan.conflicts), 'conflict')}"
                await self._show([each.versions for each in plan.conflicts], title)
                return
            about = (
                f"It changes {counted(len(plan.files), 'file')} of yours; /undo there reverts it."
            )
            if plan.left_out:
                about = f"The task is kept, as these are not merged: {some(plan.left_out)}. {about}"
            choices = (Choice("n", "No, not yet"), Choice("y", "Yes, merge it"))
            question = Choose(f"Merge {self._koda.task}?", about, choices)
            if await self.app.push_screen_wait(question) == "y":
                await self._koda.merge()
                if self.is_active:
                    self.dismiss(None)

        if not self._koda.task:
            self.notify("Only a task is merged. This session's changes are in your files already.")
        elif self._comments:
            self.notify("Send your comments first, with Enter.", severity="warning")
        else:
            self._act(merge)


def _where(file: FileReview, block: Lines) -> Where:
    was_removed = block.line.sign == "-"
    return file.path, was_removed, block.line.old if was_removed else block.line.new
