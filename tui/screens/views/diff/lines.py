"""One file's hunks as blocks, in one column or side by side, and the pane that has the cursor."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby, zip_longest

from tui.runtime.protocol.results import FileVersions
from tui.runtime.util import hunks
from tui.runtime.util.diffs import is_binary
from tui.runtime.util.secrets import redact
from tui.widgets.transcript.blocks import Block
from tui.widgets.transcript.code import highlight_part
from tui.widgets.transcript.pane import BlockPane, Line
from tui.widgets.transcript.rows import Row, Spans, cells, restyle, wrap
from tui.widgets.transcript.viewport import Place

COLOURED_TOGETHER = 100  # lines of a hunk; lexing more at once would hold up the keyboard
_LOOKS = {"+": ("success", "added"), "-": ("error", "removed"), " ": ("muted", "")}
_WITHHELD = {
    "secret": "A secret file. Its content is not shown.",
    "large": "This file is too large to compare.",
    "lost": "The earlier content of this file is no longer stored.",
}


class FileReview:
    """Building it blocks."""

    def __init__(self, versions: FileVersions, conflict: str = "") -> None:
        """With the reason for a `conflict`, it leaves out the hunks that would merge."""
        self.versions, self.path, self._conflict = versions, versions.path, conflict
        self.before, self.after = (data or b"" for data in versions.data)
        self.is_text = not (versions.withheld or is_binary(self.before) or is_binary(self.after))
        self.hunks = hunks.hunks(self.before, self.after) if self.is_text else []
        if conflict:
            self.hunks = [*filter(_has_markers, self.hunks)] or self.hunks
        signs = [line.sign for hunk in self.hunks for line in hunk.lines]
        self.added, self.removed = signs.count("+"), signs.count("-")
        self.digits = len(str(max(self.before.count(b"\n"), self.after.count(b"\n")) + 1))

    def blocks(self, *, side_by_side: bool) -> list[Block]:
        blocks: list[Block] = [Remark(text) for text in self._remarks()]
        for hunk in self.hunks:
            if hunk is not self.hunks[0]:
                blocks.append(Gap("⋮".rjust(self.digits)))
            code = _Code(self, hunk)
            pairs = code.pairs if side_by_side else ((n,) for n in range(len(hunk.lines)))
            blocks += (Lines(code, each) for each in pairs)
        return blocks or [Remark("An empty file.")]

    def _remarks(self) -> Iterator[str]:
        before, after = self.versions.before, self.versions.after
        if self._conflict:
            yield f"Conflict: {self._conflict}."
        elif not after:
            yield "Deleted."
        if any(side and side.is_link for side in (before, after)):
            yield "A symbolic link."
        elif before and after and before.mode != after.mode:
            yield f"The mode changed from {before.mode:o} to {after.mode:o}."
        if not self.is_text:
            yield _WITHHELD.get(self.versions.withheld, "A binary file.")


def _has_markers(hunk: hunks.Hunk) -> bool:
    return any(line.data.startswith((b"<<<<<<< ", b">>>>>>> ")) for line in hunk.lines)


class _Code:
    """A hunk's lines as styled text, worked out when they are first seen."""

    def __init__(self, file: FileReview, hunk: hunks.Hunk) -> None:
        self.file, self.hunk = file, hunk
        self._coloured: dict[int, Spans] = {}

    @cached_property
    def pairs(self) -> list[tuple[int | None, int | None]]:
        """Each removed line beside the added line that replaces it, and each kept line twice."""
        lines, pairs = self.hunk.lines, list[tuple[int | None, int | None]]()
        for is_kept, run in groupby(range(len(lines)), lambda n: lines[n].sign == " "):
            numbers = [*run]
            sides = ([n for n in numbers if is_kept or lines[n].sign == sign] for sign in "-+")
            pairs += zip_longest(*sides)  # type: ignore[arg-type]
        return pairs

    @cached_property
    def _partners(self) -> dict[int | None, int | None]:
        return {a: b for pair in self.pairs for a, b in (pair, pair[::-1]) if a != b}

    def text(self, index: int) -> str:
        data = self.hunk.lines[index].data
        return redact(data.decode(errors="replace")).removesuffix("\n").removesuffix("\r")

    def spans(self, index: int) -> Spans:
        if index not in self._coloured:
            self._colour(index - index % COLOURED_TOGETHER)
        spans, line = self._coloured[index], self.hunk.lines[index]
        if (partner := self._partners.get(index)) is not None:
            own, other = self.text(index), self.text(partner)
            for words in hunks.changed_words(own, other)[0]:
                spans = restyle(spans, words.start, words.stop, f"{_LOOKS[line.sign][1]}-word")
            if own == other:
                ends = {b"\r\n": "CRLF", b"\n": "LF"}
                end = next(
                    (name for e, name in ends.items() if line.data.endswith(e)), "no newline"
                )
                spans = (*spans, (f" ({end})", "muted italic"))
        return spans

    def _colour(self, start: int) -> None:
        """The old text and the new are lexed apart, since interleaved neither is valid code."""
        lines, language = self.hunk.lines, re.split("[./]", self.file.path)[-1]
        part = range(start, min(start + COLOURED_TOGETHER, len(lines)))
        for other in "+-":
            side = [index for index in part if lines[index].sign != other]
            coloured = highlight_part("\n".join(map(self.text, side)), language)
            self._coloured.update(zip(side, coloured, strict=False))


class Remark(Block):
    spaced = False

    def __init__(self, text: str) -> None:
        self._text = text

    @property
    def text(self) -> str:
        return self._text

    def lay_out(self, width: int) -> list[Row]:
        return wrap([(self._text, "muted italic")], width)


class Gap(Remark):
    """It stands between two hunks."""


class Lines(Block):
    """One line of a hunk, or two side by side."""

    spaced = False

    def __init__(self, code: _Code, indexes: tuple[int | None, ...]) -> None:
        self._code, self._indexes = code, indexes
        self._last = next(index for index in reversed(indexes) if index is not None)
        self.hunk, self.line = code.hunk, code.hunk.lines[self._last]
        self.was_removed = self.line.sign == "-"
        self.number = self.line.old if self.was_removed else self.line.new
        self.comment = ""

    @property
    def text(self) -> str:
        return self._code.text(self._last)

    @property
    def effort(self) -> int:
        return len(self.line.data) // 10

    def guess_height(self) -> int:
        return 1

    def lay_out(self, width: int) -> list[Row]:
        if len(self._indexes) == 1:
            rows = self._column(self._last, width, is_old=self.was_removed)
        else:
            (old, new), half = self._indexes, (width - 1) // 2
            halves = self._column(old, half, is_old=True), self._column(new, half, is_old=False)
            rows = [
                Row((*_padded(left, half), ("│", "faint"), *_padded(right, half)))
                for left, right in zip_longest(*halves, fillvalue=Row())
            ]
        if self.comment:
            lead = ((" " * (self._code.file.digits + 1), ""), ("┃ ", "warning"))
            rows += wrap([(self.comment, "warning")], width, lead)
        return rows

    def _column(self, index: int | None, width: int, *, is_old: bool) -> list[Row]:
        if index is None:
            return []
        line, digits = self.hunk.lines[index], self._code.file.digits
        ink, fill = _LOOKS[line.sign]
        number = (f"{line.old if is_old else line.new:>{digits}} ", f"{fill} muted")
        sign = (f"{line.sign} ", f"{fill} {ink} bold")
        hang = ((" " * (digits + 3), fill),)
        return wrap(self._code.spans(index), width, (number, sign), hang, fill)


def _padded(row: Row, width: int) -> Spans:
    body = (*row.body, (" " * (width - cells((*row.lead, *row.body))), ""))
    return (*row.lead, *((text, f"{row.fill} {style}") for text, style in body))


class CursorPane(BlockPane, can_focus=False):
    MARGIN = (" ", "")

    def __init__(self) -> None:
        super().__init__([])
        self.at = 0

    @property
    def blocks(self) -> list[Block]:
        return self.viewport.blocks

    @property
    def current(self) -> Lines | None:
        block = self.blocks[self.at] if self.blocks else None
        return block if isinstance(block, Lines) else None

    def go_to(self, index: int) -> None:
        """Scrolls no further than it takes to show that line. It passes over a gap's mark."""
        before, self.at = self.at, max(min(index, len(self.blocks) - 1), 0)
        if self.blocks and isinstance(self.blocks[self.at], Gap):
            self.at += 1 if self.at >= before else -1
        self.draw()
        if self.blocks and self.size:
            viewport, start = self.viewport, Place(self.at, 0)
            above = max(viewport.height - len(viewport.rows(self.at)), 0)
            viewport.hold(min(max(viewport.top, viewport.moved(start, -above)), start))
            self.draw()

    def decorate(self, frame: list[tuple[Place, Row]]) -> list[Line]:
        marked = ("▶", "primary bold")
        return [(marked if place == (self.at, 0) else self.MARGIN, row) for place, row in frame]

    def clicked(self, place: Place) -> None:
        self.go_to(place.block)
