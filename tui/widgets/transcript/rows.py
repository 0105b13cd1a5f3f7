"""Styled text, cut into screen rows that remember how to become the text again."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from tui.runtime.util.text import visible
from tui.widgets.wrapping import fit, row_breaks

Span = tuple[str, str]
"""Text, and the names of its styles with spaces between. The palette gives them colours."""
Spans = tuple[Span, ...]

TAB_SIZE = 4
INDENT: Spans = (("  ", ""),)


class Row(NamedTuple):
    body: Spans = ()
    lead: Spans = ()  # bars, bullets and line numbers: drawn before the body, never copied
    fill: str = ""  # a style for the body that carries on to the right edge
    joint: str = "\n"  # what stood before the body in the source; a wrap leaves " " or ""

    @property
    def text(self) -> str:
        return plain(self.body)

    def source(self, start: int = 0, end: int | None = None) -> str:
        """Part of the body, with its tabs put back."""
        return "".join(
            "\t" if style.endswith(" tab") else text
            for text, style in cut(self.body, start, end)
            if not style.endswith(" pad")
        )


BLANK = Row()


def plain(spans: Iterable[Span]) -> str:
    return "".join([text for text, _ in spans])


def cells(spans: Iterable[Span]) -> int:
    return cell_len(plain(spans))


def cut(spans: Spans, start: int, end: int | None = None) -> Spans:
    """The characters from `start` to `end`, with their styles."""
    kept, at = [], 0
    for text, style in spans:
        if part := text[max(start - at, 0) : None if end is None else max(end - at, 0)]:
            kept.append((part, style))
        at += len(text)
    return tuple(kept)


def restyle(spans: Spans, start: int, end: int, style: str) -> Spans:
    marked = ((text, f"{old} {style}") for text, old in cut(spans, start, end))
    return (*cut(spans, 0, start), *marked, *cut(spans, end))


def shorten(text: str, width: int) -> str:
    return text if cell_len(text) <= width else text[: fit(text, 0, max(width - 1, 1))] + "…"


def lines_of(spans: Iterable[Span]) -> Iterator[Spans]:
    line: list[Span] = []
    for text, style in spans:
        for index, part in enumerate(text.split("\n")):
            if index:
                yield tuple(line)
                line = []
            if part:
                line.append((part, style))
    yield tuple(line)


def wrap(
    spans: Iterable[Span],
    width: int,
    lead: Spans = (),
    hang: Spans | None = None,
    fill: str = "",
) -> list[Row]:
    """`lead` starts the first row, and `hang` the others if they differ.

    All text reaches the screen through here, so this is where it is made harmless.
    """
    hang = lead if hang is None else hang
    room = max(width - cells(lead), 2)
    rows: list[Row] = []
    for line in lines_of((visible(text), style) for text, style in spans):
        for body, joint in _fold(_expand_tabs(line), room):
            rows.append(Row(body, hang if rows else lead, fill, joint))
    return rows


def _expand_tabs(line: Spans) -> Spans:
    if "\t" not in plain(line):
        return line
    spans, column = [], 0
    for text, style in line:
        for index, part in enumerate(text.split("\t")):
            if index:
                gap = TAB_SIZE - column % TAB_SIZE
                spans += [(" ", f"{style} tab"), (" " * (gap - 1), f"{style} pad")]
                column += gap
            spans.append((part, style))
            column += cell_len(part)
    return tuple(span for span in spans if span[0])


def _fold(line: Spans, room: int) -> Iterator[tuple[Spans, str]]:
    if cells(line) <= room:
        yield line, "\n"
        return
    # A break swallows a space, which must not be part of a tab.
    text = "".join(
        "_" * len(part) if style.endswith((" tab", " pad")) else part for part, style in line
    )
    previous_end = 0
    index = at = 0  # the first span that is not used up, and where it begins
    for start, end in row_breaks(text, room, drop_spaces=True):
        body = []
        while index < len(line):
            part, style = line[index]
            if piece := part[max(start - at, 0) : max(end - at, 0)]:
                body.append((piece, style))
            if at + len(part) > end:
                break
            index, at = index + 1, at + len(part)
        yield tuple(body), " " * (start - previous_end) if start else "\n"
        previous_end = end


def unwrap(rows: Sequence[Row]) -> tuple[str, list[int]]:
    """The rows as running text, and where in it each one's body begins."""
    parts, starts, at = [], [], 0
    for row in rows:
        parts.append(row.joint + row.text)
        starts.append(at + len(row.joint))
        at += len(parts[-1])
    return "".join(parts), starts
