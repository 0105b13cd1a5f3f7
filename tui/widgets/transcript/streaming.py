"""Renders Markdown that is still growing, at a cost that does not grow with it.

An element is settled once the next has begun, and is never parsed again. The front of a long
open element is kept as a draft, and only the rest is parsed. When that element ends it is
rendered once more as a whole, so the result never depends on how the text arrived.
"""

import sys

from markdown_it.token import Token

from tui.widgets.transcript.markdown import Renderer
from tui.widgets.transcript.parsing import parse
from tui.widgets.transcript.rows import Row

DRAFT_AFTER = 600  # characters of an open element
MAX_MARKER = 14  # of a list item: three spaces, nine digits, a stop and a space


def _offset(text: str, line: int) -> int:
    return len(text) - len(text.split("\n", line)[-1])


def _line(token: Token) -> int:
    return token.map[0] if token.map else 0


def _open_element(tokens: list[Token], text: str) -> int:
    """The index before which nothing can change."""
    lines = text.split("\n")
    for index in reversed(range(len(tokens))):
        if tokens[index].level == 0 and (line := _line(tokens[index])):
            # The next line can make this one a table's heading, so it must be complete too.
            if line + 2 < len(lines):
                return index
            # After a blank line, the only doubt is whether a list goes on.
            if not lines[line - 1].strip(" \r") and len(lines[line]) > MAX_MARKER:
                return index
    return 0


def _takes_more_than(effort: int, text: str) -> bool:
    """A table's short rows are filled up, so that a little text can make a great many cells."""
    if len(text) > effort:
        return True
    pipes = [line.count("|") for line in text.split("\n")]
    return 4 * len(pipes) * max(pipes) > effort


class GrowingMarkdown:
    """`source` is all that has arrived. Where it would take more than `effort`, None comes back."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._renderer = Renderer(width)
        self._start_over()

    def _start_over(self) -> None:
        self._source = ""
        self._settled: list[Row] = []
        self._settled_to = 0
        self._drop_draft()

    def _drop_draft(self) -> None:
        self._draft: list[Row] = []
        self._draft_to = self._settled_to
        self._opening = ""  # the drafted fence's first line, or the table's heading
        self._renderer.least_columns = []

    def _parse_the_rest(self, source: str, effort: int) -> tuple[str, list[Token] | None]:
        if not source.startswith(self._source):
            self._start_over()
        self._source = source
        text = self._opening + source[self._draft_to :]
        return text, None if _takes_more_than(effort, text) else parse(text)

    def finish(self, source: str, effort: int = sys.maxsize) -> list[Row] | None:
        self._drop_draft()
        _, tokens = self._parse_the_rest(source, effort)
        return None if tokens is None else self._settled + self._renderer.render(tokens)

    def update(self, source: str, effort: int = sys.maxsize) -> list[Row] | None:
        text, tokens = self._parse_the_rest(source, effort)
        if tokens is None:
            return None
        if self._draft and _open_element(tokens, text):
            self._drop_draft()
            return self.update(source, effort)
        if start := _open_element(tokens, text):
            self._settled += self._renderer.render(tokens[:start])
            self._settled_to += _offset(text, _line(tokens[start]))
            self._drop_draft()
            return self._settled + self._renderer.render(tokens[start:])
        rows = self._continue(tokens)
        shown = self._settled + self._draft + rows
        alone = sum(token.level == 0 and token.nesting >= 0 for token in tokens) == 1
        if alone and len(text) - len(self._opening) > DRAFT_AFTER:
            self._extend_draft(text, tokens, rows)
        return shown

    def _continue(self, tokens: list[Token]) -> list[Row]:
        """Renders what follows the draft, without the rows that the draft begins with."""
        rows = self._renderer.render(tokens)
        if not self._draft:
            return rows
        if not self._opening:
            return rows[1:]
        self._renderer.least_columns = self._renderer.columns
        opening = self._renderer.render(parse(self._opening))
        return rows[len(opening) if any(row.fill or row.body for row in opening) else 1 :]

    def _extend_draft(self, text: str, tokens: list[Token], rows: list[Row]) -> None:
        first, opening = tokens[0], ""
        ends = first.map[1] if first.map else 0
        if first.type == "paragraph_open":
            # Cut where the last row begins, so that the break falls where a wrap would.
            last_row = rows[-1].text if len(rows) > 2 else ""
            if not last_row[:1].isalnum() or not text.rstrip().endswith(last_row):
                return
            end, drafted = len(text.rstrip()) - len(last_row), rows[:-1]
        else:
            line = min(text.count("\n"), ends) - 1
            if first.type in ("fence", "table_open"):
                below = _line(first) + (1 if first.type == "fence" else 2)
                opening = text[_offset(text, _line(first)) : _offset(text, below)]
            elif first.type.endswith("list_open"):
                items = (_line(t) for t in tokens if t.level == 1 and t.nesting == 1)
                line = max((start for start in items if start <= line), default=0)
            end = _offset(text, max(line, 0))
            if line <= _line(first) + opening.count("\n"):
                return
            drafted = self._continue(parse(text[:end]))
            # Lexing that starts inside a string or a comment gets the colours inside out.
            if len(text) < DRAFT_AFTER * 8 and _ends_in_quote(first, text[:end], opening):
                return
        self._draft += drafted
        self._draft_to += end - len(self._opening)
        self._opening = opening
        self._renderer.least_columns = self._renderer.columns if first.tag == "table" else []


def _ends_in_quote(first: Token, text: str, opening: str) -> bool:
    code = text.removeprefix(opening) if first.type == "fence" else ""
    unpaired = any(code.count(quote) % 2 for quote in ('"""', "'''", "`"))
    return unpaired or code.rfind("/*") > code.rfind("*/")
