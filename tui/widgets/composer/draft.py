"""Text being typed, with readline's edits.

Textual's TextArea is not used: it imports tree-sitter before the first frame, lays the screen out
at each key, and has no way to keep a paste as one unit.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from rich.cells import cell_len, split_graphemes
from textual.content import Content

from tui.runtime.util.errors import KodaError
from tui.runtime.util.text import visible
from tui.widgets.strips.strip import row_spans

CHIP_LINES, CHIP_CHARS = 8, 800  # a paste longer than either is shown as a chip
MAX_CHARS = 1_000_000
MAX_UNDO = 200
_CHIP = re.compile(r"\[Paste \d+: [\d,]+ \w+\]")
_MAX_GRAPHEME = 32
_WORD_RIGHT = re.compile(r"\W*\w*")


@dataclass(frozen=True)
class PromptDraft:
    """A draft as it was sent."""

    shown: str
    pastes: dict[str, str] = field(default_factory=dict)  # by the chip that stands for each

    @property
    def text(self) -> str:
        return _CHIP.sub(lambda chip: self.pastes.get(chip[0], chip[0]), self.shown)


def check_size(characters: int, refusal: str) -> None:
    if characters > MAX_CHARS:
        raise KodaError(
            f"{refusal}: that makes {characters:,} characters, and the limit is {MAX_CHARS:,}. "
            "Save it as a file and name it with @."
        )


@lru_cache(maxsize=1024)
def _wrap(line: str, width: int) -> tuple[tuple[int, int], ...]:
    return tuple(row_spans(line.replace("\t", " "), width))


class Draft:
    def __init__(self, text: str = "") -> None:
        self.text, self.cursor = text, len(text)
        self._pastes: dict[str, str] = {}  # kept after their chips are gone, for undo and yank
        self._cut = ""
        self._undo: deque[tuple[str, int]] = deque(maxlen=MAX_UNDO)
        self._last = ""  # the kind of the last edit, so that a run of them counts as one

    @property
    def entry(self) -> PromptDraft:
        chips = (self.text[start:end] for start, end in self._chips())
        return PromptDraft(self.text, {chip: self._pastes[chip] for chip in chips})

    def replace(self, start: int, end: int, text: str, kind: str = "") -> None:
        start, end = self._outside_chips(start, back=True), self._outside_chips(end, back=False)
        if start == end and not text:
            return
        if not kind or kind != self._last or text == " ":
            self._undo.append((self.text, self.cursor))
        self.text = self.text[:start] + text + self.text[end:]
        self.cursor, self._last = start + len(text), kind

    def insert(self, text: str) -> None:
        self.replace(self.cursor, self.cursor, text, "type" if len(text) == 1 else "")

    def paste(self, text: str) -> None:
        check_size(len(self.entry.text) + len(text), "Not pasted")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        long = len(text) > CHIP_CHARS or text.count("\n") > CHIP_LINES
        self.insert(self._chip(text) if long or visible(text) != text else text)

    def load(self, entry: PromptDraft) -> None:
        """Replace all the text. Chips get numbers of this draft's."""
        shown = _CHIP.sub(
            lambda chip: self._chip(entry.pastes[chip[0]]) if chip[0] in entry.pastes else chip[0],
            entry.shown,
        )
        if len(shown) > 25 * CHIP_CHARS or visible(shown) != shown:
            shown = self._chip(entry.text)
        self.replace(0, len(self.text), shown)

    def _chip(self, text: str) -> str:
        known = next((chip for chip, paste in self._pastes.items() if paste == text), None)
        lines = text.rstrip("\n").count("\n") + 1
        size = f"{lines:,} lines" if lines > 1 else f"{len(text):,} characters"
        chip = known or f"[Paste {len(self._pastes) + 1}: {size}]"
        self._pastes[chip] = text
        return chip

    def _chips(self) -> Iterator[tuple[int, int]]:
        return (chip.span() for chip in _CHIP.finditer(self.text) if chip[0] in self._pastes)

    def _outside_chips(self, index: int, *, back: bool) -> int:
        for start, end in self._chips():
            if start < index < end:
                return start if back else end
        return index

    # Places in the text

    def _left(self) -> int:
        before = self.text[max(0, self.cursor - _MAX_GRAPHEME) : self.cursor]
        line = before.rpartition("\n")[2].rpartition("\t")[2]
        step = len(line) - split_graphemes(line)[0][-1][0] if line else len(before[-1:])
        return self.cursor - step

    def _right(self) -> int:
        after = self.text[self.cursor : self.cursor + _MAX_GRAPHEME]
        line = after.partition("\n")[0].partition("\t")[0]
        return self.cursor + (split_graphemes(line)[0][0][1] if line else len(after[:1]))

    def _back_over(self, pattern: str) -> int:
        match = re.match(pattern, self.text[: self.cursor][::-1])
        return self.cursor - (match.end() if match else 0)

    def _word_right(self) -> int:
        match = _WORD_RIGHT.match(self.text, self.cursor)
        return match.end() if match else self.cursor

    def _line_start(self) -> int:
        return self.text.rfind("\n", 0, self.cursor) + 1

    def _line_end(self) -> int:
        return (self.text + "\n").index("\n", self.cursor)

    # Edits

    def move(self, index: int) -> None:
        self.cursor, self._last = self._outside_chips(index, back=index < self.cursor), ""

    def _delete_to(self, index: int, kind: str = "delete") -> None:
        self.replace(min(index, self.cursor), max(index, self.cursor), "", kind)

    def _cut_to(self, index: int) -> None:
        index = self._outside_chips(index, back=index < self.cursor)
        if index != self.cursor:
            kept = self._cut if self._last == "cut" else ""
            self._cut = self.text[index : self.cursor] + kept + self.text[self.cursor : index]
            self._delete_to(index, "cut")

    def _take_back(self) -> None:
        if self._undo:
            (self.text, self.cursor), self._last = self._undo.pop(), ""

    def edit(self, action: str, character: str | None) -> bool:
        """Carry out a key: one of the editing actions, or a character. False if it is neither."""
        if action in _EDITS:
            _EDITS[action](self)
        elif not action and character:
            self.insert(character)
        else:
            return False
        return True

    # On screen

    def layout(self, width: int) -> tuple[list[tuple[int, int]], int]:
        """The span of each row, and the row that holds the cursor."""
        rows, offset = list[tuple[int, int]](), 0
        for line in self.text.split("\n"):
            # One cell is kept for the cursor at the end of a full row.
            rows += [(offset + start, offset + end) for start, end in _wrap(line, width - 1)]
            offset += len(line) + 1
        return rows, sum(start <= self.cursor for start, _ in rows) - 1

    def move_rows(self, step: int, width: int) -> bool:
        rows, row = self.layout(width)
        if not 0 <= row + step < len(rows):
            return False
        self.move_to(row + step, cell_len(self.text[rows[row][0] : self.cursor]), width)
        return True

    def move_to(self, row: int, column: int, width: int) -> None:
        rows, _ = self.layout(width)
        start, end = rows[row]
        continues = row + 1 < len(rows) and rows[row + 1][0] == end
        index = start
        for begin, after, cells in split_graphemes(self.text[start:end].replace("\t", " "))[0]:
            index, column = start + begin, column - cells
            if column < 0:
                break
            index = index if continues else start + after
        self.move(index)

    def row(self, span: tuple[int, int], *, cursor: bool) -> Content:
        start, end = span
        row = Content(self.text[start:end].replace("\t", "→") + " ")
        for begin, after in self._chips():
            if begin < end and after > start:
                row = row.stylize(
                    "$text-primary on $panel", max(begin - start, 0), min(after, end) - start
                )
        if cursor:
            at = self.cursor - start
            row = row.stylize("reverse", at, max(self._right() - start, at + 1))
        return row

    def line(self, width: int, *, cursor: bool = True) -> Content:
        """For a field of one row: the row that holds the cursor."""
        rows, row = self.layout(max(width, 4))
        return self.row(rows[row], cursor=cursor)


_EDITS: dict[str, Callable[[Draft], None]] = {
    "left": lambda d: d.move(d._left()),
    "right": lambda d: d.move(d._right()),
    "word_left": lambda d: d.move(d._back_over(r"\W*\w*")),
    "word_right": lambda d: d.move(d._word_right()),
    "line_start": lambda d: d.move(d._line_start()),
    "line_end": lambda d: d.move(d._line_end()),
    "backspace": lambda d: d._delete_to(d._left()),
    "delete": lambda d: d._delete_to(d._right()),
    "cut_word_left": lambda d: d._cut_to(d._back_over(r"\s*\S*")),
    "cut_word_right": lambda d: d._cut_to(d._word_right()),
    "cut_to_start": lambda d: d._cut_to(min(d._line_start(), d._left())),
    "cut_to_end": lambda d: d._cut_to(max(d._line_end(), d._right())),
    "yank": lambda d: d.insert(d._cut),
    "undo_edit": Draft._take_back,
}
