"""The comments of one review. Each stays on its line while the lines above it come and go."""

from dataclasses import dataclass

from tui.runtime.util.diffs import opcodes, split_lines
from tui.runtime.util.text import one_line
from tui.screens.views.diff.lines import FileReview, Lines


@dataclass(order=True)
class _Comment:
    path: str
    number: int
    was_removed: bool
    line: str
    version: bytes  # the file in which the line has that number
    text: str = ""
    is_gone: bool = False  # Its line has been dropped or rewritten since.


class Comments:
    def __init__(self) -> None:
        self._all: list[_Comment] = []

    def __len__(self) -> int:
        return len(self._all)

    def on(self, file: FileReview, block: Lines) -> str:
        return found.text if (found := self._find(file, block)) else ""

    def set(self, file: FileReview, block: Lines, text: str) -> None:
        """An empty text removes the comment."""
        if found := self._find(file, block):
            self._all.remove(found)
        if text:
            version = file.before if block.was_removed else file.after
            place = file.path, block.number, block.was_removed
            self._all.append(_Comment(*place, block.text, version, text))

    def follow(self, files: list[FileReview]) -> None:
        """Renumbers the comments for these versions of the files. It blocks."""
        by_path = {file.path: file for file in files if file.is_text}
        for each in (each for each in self._all if each.path in by_path):
            file = by_path[each.path]
            version, at = file.before if each.was_removed else file.after, each.number - 1
            steps = opcodes(split_lines(each.version), split_lines(version))
            kind, start, _, new_start, _ = next(s for s in steps if s[1] <= at < s[2])
            each.is_gone = kind != "equal"
            if not each.is_gone:
                each.number, each.version = each.number - start + new_start, version

    def as_prompt(self) -> str:
        parts = ["I reviewed the changes. Address each of these comments."]
        for each in sorted(self._all):
            place = f"{each.path}:{each.number}"
            if each.was_removed or each.is_gone:
                place = f"{each.path}, removed line {each.number}"
            parts.append(f"{place}\n> {one_line(each.line, 200)}\n{each.text}")
        return "\n\n".join(parts)

    def _find(self, file: FileReview, block: Lines) -> _Comment | None:
        place = file.path, block.number, block.was_removed, False
        found = (c for c in self._all if (c.path, c.number, c.was_removed, c.is_gone) == place)
        return next(found, None)
