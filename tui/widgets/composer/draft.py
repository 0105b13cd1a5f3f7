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

from tui.runtime.protocol.messages import Image
from tui.runtime.util.errors import KodaError
from tui.runtime.util.text import visible
from tui.widgets.wrapping import row_breaks

CHIP_LINES, CHIP_CHARS = 8, 800  # a paste longer than either is shown as a chip
MAX_CHARS = 1_000_000
MAX_UNDO = 200
_CHIP = re.compile(r"\[Paste \d+: [\d,]+ \w+\]|\[Image \d+\]")
_MAX_GRAPHEME = 32
_WORD_RIGHT = re.compile(r"\W*\w*")


@dataclass(frozen=True)
class PromptDraft:
    """A draft as it was sent."""

    shown: str
    pastes: dict[str, str] = field(default_factory=dict)  # by the chip that stands for each
    images: dict[str, Image] = field(default_factory=dict)  # Their chips are in `pastes` too.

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
    return tuple(row_breaks(line.replace("\t", " "), width))


class Draft:
    def __init__(self, text: str = "") -> None:
        self.text, self.cursor = text, len(text)
        self._pastes: dict[str, str] = {}  # kept after their chips are gone, for undo and yank
        self._images: dict[str, Image] = {}
        self.cut = ""  # the text that was last cut
        self._undo: deque[tuple[str, int]] = deque(maxlen=MAX_UNDO)
        self._last = ""  # the kind of the last edit, so that a run of them counts as one

    @property
    def entry(self) -> PromptDraft:
        chips = [self.text[start:end] for start, end in self._chips()]
        images = {chip: self._images[chip] for chip in chips if chip in self._images}
        return PromptDraft(self.text, {chip: self._pastes[chip] for chip in chips}, images)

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

    def paste_at(self, index: int, text: str) -> None:
        """Put back text that was cut from this draft."""
        check_size(len(self.text) + len(text), "Not pasted")
        self.replace(index, index, text)

    def type(self, text: str) -> None:
        """Insert many typed characters at once. Unlike a paste, they stay editable."""
        check_size(len(self.text) + len(text), "Not typed")
        self.insert(text if visible(text) == text else "".join(c for c in text if visible(c) == c))

    def paste(self, text: str) -> None:
        check_size(len(self.entry.text) + len(text), "Not pasted")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        long = len(text) > CHIP_CHARS or text.count("\n") > CHIP_LINES
        self.insert(self._chip(text) if long or visible(text) != text else text)

    def load(self, entry: PromptDraft) -> None:
        """Replace all the text. Chips get numbers of this draft's."""

        def renumber(chip: str) -> str:
            if chip in entry.images:
                return self._image_chip(entry.images[chip], entry.pastes[chip])
            return self._chip(entry.pastes[chip]) if chip in entry.pastes else chip

        shown = _CHIP.sub(lambda chip: renumber(chip[0]), entry.shown)
        if len(shown) > 25 * CHIP_CHARS or visible(shown) != shown:
            shown = " ".join((self._chip(entry.text), *map(renumber, entry.images)))
        self.replace(0, len(self.text), shown)

    def attach(self, image: Image, source: str) -> None:
        """In the prompt's text, the image's chip becomes a note of where it came from."""
        self.insert(self._image_chip(image, f"[Image: {source}]") + " ")

    def _image_chip(self, image: Image, text: str) -> str:
        known = next((chip for chip, other in self._images.items() if other is image), None)
        chip = known or f"[Image {len(self._images) + 1}]"
        self._images[chip], self._pastes[chip] = image, text
        return chip

    def _chip(self, text: str) -> str:
        known = next((chip for chip, paste in self._pastes.items() if paste == text), None)
        lines = text.rstrip("\n").count("\n") + 1
        size = f"{lines:,} lines" if lines > 1 else f"{len(text):,} characters"
        chip = known or f"[Paste {len(self._pastes) - len(self._images) + 1}: {size}]"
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

    def left(self) -> int:
        before = self.text[max(0, self.cursor - _MAX_GRAPHEME) : self.cursor]
        line = before.rpartition("\n")[2].rpartition("\t")[2]
        step = len(line) - split_graphemes(line)[0][-1][0] if line else len(before[-1:])
        return self.cursor - step

    def right(self) -> int:
        after = self.text[self.cursor : self.cursor + _MAX_GRAPHEME]
        line = after.partition("\n")[0].partition("\t")[0]
        return self.cursor + (split_graphemes(line)[0][0][1] if line else len(after[:1]))

    def back_over(self, pattern: str) -> int:
        match = re.match(pattern, self.text[: self.cursor][::-1])
        return self.cursor - (match.end() if match else 0)

    def word_right(self) -> int:
        match = _WORD_RIGHT.match(self.text, self.cursor)
        return match.end() if match else self.cursor

    def line_start(self) -> int:
        return self.text.rfind("\n", 0, self.cursor) + 1

    def line_end(self) -> int:
        end = self.text.find("\n", self.cursor)
        return len(self.text) if end < 0 else end

    # Edits

    def move(self, index: int) -> None:
        self.cursor, self._last = self._outside_chips(index, back=index < self.cursor), ""

    def delete_to(self, index: int, kind: str = "delete") -> None:
        self.replace(min(index, self.cursor), max(index, self.cursor), "", kind)

    def cut_to(self, index: int) -> None:
        index = self._outside_chips(index, back=index < self.cursor)
        if index != self.cursor:
            kept = self.cut if self._last == "cut" else ""
            self.cut = self.text[index : self.cursor] + kept + self.text[self.cursor : index]
            self.delete_to(index, "cut")

    def undo(self) -> None:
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
            row = row.stylize("reverse", at, max(self.right() - start, at + 1))
        return row

    def line(self, width: int, *, cursor: bool = True) -> Content:
        """For a field of one row: the row that holds the cursor."""
        rows, row = self.layout(max(width, 4))
        return self.row(rows[row], cursor=cursor)


_EDITS: dict[str, Callable[[Draft], None]] = {
    "left": lambda d: d.move(d.left()),
    "right": lambda d: d.move(d.right()),
    "word_left": lambda d: d.move(d.back_over(r"\W*\w*")),
    "word_right": lambda d: d.move(d.word_right()),
    "line_start": lambda d: d.move(d.line_start()),
    "line_end": lambda d: d.move(d.line_end()),
    "backspace": lambda d: d.delete_to(d.left()),
    "delete": lambda d: d.delete_to(d.right()),
    "cut_word_left": lambda d: d.cut_to(d.back_over(r"\s*\S*")),
    "cut_word_right": lambda d: d.cut_to(d.word_right()),
    "cut_to_start": lambda d: d.cut_to(min(d.line_start(), d.left())),
    "cut_to_end": lambda d: d.cut_to(max(d.line_end(), d.right())),
    "yank": lambda d: d.insert(d.cut),
    "undo_edit": Draft.undo,
}
