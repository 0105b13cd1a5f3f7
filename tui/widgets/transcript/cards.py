"""A card for each call: what was asked, how it stands, and what came of it."""

from collections.abc import Iterator

from tui.runtime.protocol.events import CallFinished, CallOpened, CallRefused, FilesChanged
from tui.runtime.protocol.results import FileChange, ToolResult
from tui.runtime.util.naming import counted, some
from tui.runtime.util.text import one_line
from tui.widgets.transcript.blocks import BAR, PLAIN_PER_EFFORT, Block, marked, more
from tui.widgets.transcript.rows import INDENT, Row, Span, cells, shorten, wrap

LIVE_OUTPUT_CHARS = 32_000
OUTPUT_ROWS = 5
DIFF_LINES = 24
# One line each, unless they fail.
QUIET_TOOLS = (
    *("read_file", "list_dir", "find_files", "search", "skill", "web_search", "web_fetch"),
    *("todo", "delegate"),  # each has a place of its own on the screen
)

# A glyph, its style, and the words that say the same without colour.
_STATES = {
    "opened": ("○", "muted", ""),
    "waiting": ("?", "warning", "waiting for approval"),
    "asking": ("?", "warning", "waiting for your answer"),
    "running": ("●", "primary", "running"),
    "done": ("✓", "success", ""),
    "failed": ("✗", "error", "failed"),
    "interrupted": ("■", "warning", "interrupted"),
    "refused": ("⊘", "warning", "refused"),
}
_TAGS = {"built-in": "", "custom": " [custom]", "mcp": " [MCP]"}


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{seconds:.1f}s"


def _name_changes(changes: tuple[FileChange, ...], *, short: bool) -> str:
    names = [
        one_line(change.path)
        + (" (deleted)" if change.after is None else " (new)" if change.before is None else "")
        for change in changes
    ]
    return some(names) if short else ", ".join(names)


class Card(Block):
    expandable = True
    waiting = False  # on a question of its own
    started = False
    _live = ""
    _ending: CallFinished | CallRefused | None = None
    _files: FilesChanged | None = None

    def __init__(self, call: CallOpened) -> None:
        self.call = call
        self.quiet = call.tool in QUIET_TOOLS

    def stream(self, text: str) -> None:
        self._live = (self._live + text)[-LIVE_OUTPUT_CHARS:]

    def end(self, ending: CallFinished | CallRefused) -> None:
        self._ending, self._live = ending, ""

    def add_files(self, files: FilesChanged) -> None:
        self._files = files

    @property
    def _result(self) -> ToolResult | None:
        return self._ending.result if isinstance(self._ending, CallFinished) else None

    @property
    def state(self) -> str:
        if isinstance(self._ending, CallRefused):
            return "refused"
        if result := self._result:
            if result.is_error and result.outcome == "interrupted":
                return "interrupted"
            return "failed" if result.is_error or result.exit_code else "done"
        if self.waiting:
            return "asking" if self.call.tool == "ask_user" else "waiting"
        return "running" if self.started else "opened"

    @property
    def output(self) -> str:
        if isinstance(self._ending, CallRefused):
            return "\n".join((self._ending.reason, *map(str, self._ending.grants)))
        if result := self._result:
            # A command's text ends with its outcome, for the model. The heading has that.
            return result.diff or result.text.removesuffix(f"[{result.outcome}]").rstrip()
        return self._live

    @property
    def text(self) -> str:
        notes = self._result.notes if self._result else ()
        return "\n".join((f"{self.call.tool} {self.call.summary}".rstrip(), self.output, *notes))

    @property
    def copied(self) -> str:
        return self.output or self.call.summary

    @property
    def effort(self) -> int:
        if (result := self._result) and (diff := result.diff):
            coloured = [diff] if self.expanded else diff.split("\n", DIFF_LINES)[:DIFF_LINES]
            return sum(map(len, coloured)) + len(diff) // PLAIN_PER_EFFORT
        named = len(self._files.changes) if self._files and self.expanded else 0
        return super().effort + named

    def guess_height(self) -> int:
        return 1 if self.quiet else 2 + OUTPUT_ROWS

    def lay_out(self, width: int) -> list[Row]:
        return [*self._heading(width), *self._body(width), *self._remarks(width)]

    def _status(self) -> Iterator[Span]:
        _, style, words = _STATES[self.state]
        result = self._result
        if result and result.exit_code:
            words = f"exit {result.exit_code}"
            if result.outcome.startswith(words):  # it may name the signal too
                words = result.outcome
        if words:
            yield words, f"{style} bold" if self.state == "failed" else style
        if result and result.outcome not in ("", words, "exit 0"):
            yield one_line(result.outcome, 60), "muted"
        ending = self._ending
        if isinstance(ending, CallFinished) and ending.seconds >= (1 if self.quiet else 0.1):
            yield duration(ending.seconds), "muted"

    def _heading(self, width: int) -> list[Row]:
        call = self.call
        glyph, style, _ = _STATES[self.state]
        subdued = self.quiet and self.state in ("opened", "done")
        name = call.tool
        if call.source == "mcp":
            name = name.removeprefix("mcp__").replace("__", "/", 1)
        tags = _TAGS[call.source] + (" [by you]" if call.by_user else "")
        title = [(one_line(name, 80), "muted bold" if subdued else "bold"), (tags, "accent")]
        status = [span for part in self._status() for span in ((" · ", "muted"), part)]
        summary = call.summary
        if not self.expanded:
            # The summary gives way, so that the status is always shown.
            rows = 1 if self.quiet else 2
            room = (width - 2) * rows - cells(title + status) - 1
            summary = shorten(one_line(summary, 400), max(room, 12))
        spans = [*title, (f" {summary}" if summary else "", "muted" if subdued else ""), *status]
        return wrap(spans, width, marked(glyph, "muted" if subdued else f"{style} bold"), INDENT)

    def _body(self, width: int) -> list[Row]:
        result = self._result
        if isinstance(self._ending, CallRefused):
            return wrap([(self._ending.reason, "")], width, BAR)
        if result and result.diff:
            return self._diff(width)
        output = self.output.strip("\r\n").rstrip()
        if not output or (self.quiet and self.state == "done" and not self.expanded):
            return []
        if self.expanded:
            return wrap([(output.replace("\r\n", "\n"), "")], width, BAR)
        most = OUTPUT_ROWS * (4 if self.call.by_user else 1)
        tail = output[-(most + 2) * width * 2 :].replace("\r\n", "\n")
        rows = wrap([(tail, "" if self.call.by_user else "muted")], width, BAR)
        if len(rows) <= most + 1 and len(output) <= (most + 2) * width * 2:
            return rows
        rows = rows[-most:]
        hidden = output.count("\n") + 1 - sum(row.joint == "\n" for row in rows)
        return [more(counted(hidden, "earlier line") if result else "earlier output", BAR), *rows]

    def _diff(self, width: int) -> list[Row]:
        from tui.widgets.transcript.diff import parse_diff

        files = parse_diff(self.output)
        total = sum(len(file.lines) for file in files)
        limit = left = total if self.expanded or total <= DIFF_LINES + 1 else DIFF_LINES
        rows = []
        for file in files:
            if left > 0:
                rows += file.heading(width) if len(files) > 1 else []
                rows += file.rows(width, BAR, left)
                left -= len(file.lines)
        if len(rows) > DIFF_LINES * 2 and not self.expanded:
            return [*rows[:DIFF_LINES], more("the rest of the change", BAR)]
        return rows if limit == total else [*rows, more(counted(total - limit, "more line"), BAR)]

    def _remarks(self, width: int) -> Iterator[Row]:
        def remark(glyph: str, style: str, *spans: Span) -> list[Row]:
            return wrap(spans, width, (*INDENT, *marked(glyph, style)), INDENT * 2)

        result, files = self._result, self._files
        # A note on a call that went well, with nothing denied, is routine.
        routine = self.state == "done" and result and not (result.grants or result.rerun)
        glyph, style = ("·", "muted") if routine else ("!", "warning")
        for note in result.notes if result else ():
            yield from remark(glyph, f"{style} bold", (note, style))
        for note in files.uncovered if files else ():
            yield from remark("!", "warning bold", (note, "warning"))
        source = self._ending if isinstance(self._ending, CallRefused) else result
        for grant in source.grants if source else ():
            advice = ("To allow it: ", "muted")
            yield from remark("→", "accent", advice, (str(grant), "accent"))
        if result and result.images:
            yield from remark("·", "muted", (counted(len(result.images), "image"), "muted"))
        if files and files.changes and not (result and result.diff):
            names = _name_changes(files.changes, short=not self.expanded)
            changed = f"Changed {counted(len(files.changes), 'file')}: "
            yield from remark("±", "primary", (changed, "muted"), (names, ""))
