"""Word wrap, for the transcript, the composer and the dialogs alike."""

from collections.abc import Iterator

from rich.cells import cell_len, chop_cells


def fit(text: str, start: int, room: int) -> int:
    """The index at which a row that begins at `start` is full. It never splits a grapheme."""
    if text[start : start + room + 1].isascii():
        return start + room
    for reach in (room + 1, room * 4):  # Graphemes are slow to find, and most are one character.
        window = text[start : start + reach]
        parts = [part for part in chop_cells(window, room) if part]
        if len(parts) > 1:
            return start + len(parts[0])
    return start + len(window)


def row_breaks(line: str, room: int, *, drop_spaces: bool = False) -> Iterator[tuple[int, int]]:
    """The start and end of each row of a line. An empty line has one row.

    A row breaks after a space where it can. With `drop_spaces`, that space is in neither row.
    """
    start, room = 0, max(room, 1)
    last = len(line) - (drop_spaces and line.endswith(" "))
    while True:
        end = resume = min(fit(line, start, room), len(line))
        # Scripts of wide characters have no spaces between words, and may break anywhere.
        if end < last and cell_len(line[end]) < 2:
            space = line.rfind(" ", start, end + drop_spaces)
            if space > start and not line[start:space].isspace():
                end, resume = space + (not drop_spaces), space + 1
        yield start, end
        if (start := resume) >= len(line):
            return
