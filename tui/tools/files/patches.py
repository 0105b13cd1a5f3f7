"""The patch format that GPT models are trained on, also called V4A: its parser and its chunks."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tui.runtime.protocol.tool import ToolError
from tui.tools.files import edits

_SECTION = re.compile(r"\*\*\* *(Add|Update|Delete) File: *(\S.*)")
_MOVE = re.compile(r"\*\*\* *Move to: *(\S.*)")
_LINE_NUMBERS = re.compile(r"-\d+(,\d+)? \+\d+(,\d+)? @@ ?")
_FORM = (
    'A patch is "*** Begin Patch", then sections that start with "*** Add File: PATH", '
    '"*** Update File: PATH" or "*** Delete File: PATH", then "*** End Patch".'
)
# The ways of comparing lines, in the order in which they are tried.
_COMPARISONS: tuple[Callable[[str], str], ...] = (
    str,
    str.rstrip,
    str.strip,
    lambda line: edits.plain(line).strip(),
)


@dataclass
class Chunk:
    anchors: list[str] = field(default_factory=list)  # lines that come before the change
    old: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    at_end: bool = False


@dataclass
class Section:
    action: str  # Add, Update or Delete
    path: str
    move_to: str = ""
    chunks: list[Chunk] = field(default_factory=list)

    @property
    def content(self) -> str:
        """The text of a file that is added."""
        return "".join(f"{line}\n" for chunk in self.chunks for line in chunk.new)


def parse(patch: str) -> list[Section]:
    """What surrounds the two markers, such as a here-document or a code fence, is passed over."""
    lines = edits.LINE_END.split(patch)
    marks = [line.strip() for line in lines]
    if "*** Begin Patch" not in marks or "*** End Patch" not in marks:
        raise ToolError(f"Not applied: the first or last line is missing. {_FORM}")
    start, end = marks.index("*** Begin Patch"), len(marks) - marks[::-1].index("*** End Patch")
    bodies: list[tuple[Section, list[str]]] = []
    for line in lines[start + 1 : end - 1]:
        # In an update, a marker after a space is a line of the file.
        is_update = bodies and bodies[-1][0].action == "Update"
        mark = line.rstrip() if is_update else line.strip()
        if found := _SECTION.fullmatch(mark):
            bodies.append((Section(found[1], found[2]), []))
        elif mark in ("*** Begin Patch", "*** End Patch"):  # Two patches were sent as one.
            continue
        elif bodies:
            bodies[-1][1].append(line)
        elif mark:
            raise ToolError(f"Not applied: {line[:80]!r} is in no section. {_FORM}")
    if not bodies:
        raise ToolError(f"Not applied: the patch is empty. {_FORM}")
    for section, body in bodies:
        _fill(section, body)
    return [section for section, _ in bodies]


def merged(sections: Sequence[Section]) -> list[Section]:
    """Models replace a file by deleting and adding it, and may update one file in two sections."""
    by_path: dict[str, Section] = {}
    for section in sections:
        earlier = by_path.setdefault(section.path, section)
        if earlier is section or (earlier.action, section.action) == ("Delete", "Add"):
            by_path[section.path] = section
        elif earlier.action == section.action == "Update" and not earlier.move_to:
            earlier.chunks += section.chunks
            earlier.move_to = section.move_to
        else:
            raise ToolError(f"Not applied: two sections name {section.path}. Make them one.")
    return list(by_path.values())


def _fill(section: Section, body: list[str]) -> None:
    chunks, marks = section.chunks, {"Add": "+", "Update": " +-", "Delete": ""}[section.action]
    blanks = 0  # An empty line is a blank line of the file only if more of its chunk follows.
    for line in body:
        if not line:
            blanks += 1
            continue
        is_update = section.action == "Update"
        if is_update and not chunks and (move := _MOVE.fullmatch(line.strip())):
            section.move_to = move[1]
        elif is_update and line.startswith("@@"):
            if not chunks or chunks[-1].old or chunks[-1].new:
                chunks.append(Chunk())
            if anchor := _LINE_NUMBERS.sub("", line[2:].removeprefix(" ")).rstrip():
                chunks[-1].anchors.append(anchor)
        elif chunks and line.rstrip() == "*** End of File":
            chunks[-1].at_end = True
        elif line[0] in marks:
            if not chunks or chunks[-1].at_end:
                chunks.append(Chunk())
            chunk = chunks[-1]
            kept = [""] * (blanks if chunk.old or chunk.new else 0)
            chunk.old += kept + [line[1:]] * (line[0] != "+")
            chunk.new += kept + [line[1:]] * (line[0] != "-")
        else:
            starts = f"starts with one of {marks!r}" if marks else "belongs in a deletion"
            raise ToolError(
                f"Not applied: in {section.path}, {line[:80]!r} is not a line that {starts}."
            )
        blanks = 0
    if section.action == "Update" and not chunks and not section.move_to:
        raise ToolError(f"Not applied: the update of {section.path} has no lines.")


def apply(text: str, chunks: Sequence[Chunk]) -> str:
    """Each chunk goes at its first match after the one before it, as the models expect."""
    is_unfinished = bool(text) and not text.endswith("\n")
    usual = edits.usual_end(text)
    text += usual * is_unfinished
    file, ends = _Lines(edits.LINE_END.split(text)[:-1]), edits.LINE_END.findall(text)
    lines, done = file.lines, 0
    pieces: list[str] = []
    for chunk in chunks:
        start = _place(file, chunk, done, text)
        end = start + len(chunk.old)
        if (new := edits.transplant(lines[start:end], chunk.old, chunk.new)) is None:
            advice = edits.nearest(text, chunk.old)
            raise ToolError(f"A chunk differs in indentation from line {start + 1}. {advice}")
        pieces += map(str.__add__, lines[done:start], ends[done:start])
        matched = "".join(map(str.__add__, lines[start:end], ends[start:end]))
        pieces.append(edits.joined(matched, [*new, ""], usual))
        done = end
    changed = "".join([*pieces, *map(str.__add__, lines[done:], ends[done:])])
    return changed.removesuffix("\n").removesuffix("\r") if is_unfinished else changed


def _place(file: "_Lines", chunk: Chunk, start: int, text: str) -> int:
    earliest = start
    for anchor in chunk.anchors:
        if (found := file.find([anchor], start)) is None:
            advice = edits.nearest(text, [anchor])
            raise ToolError(f"The line after @@ is not in the file: {anchor[:200]!r}. {advice}")
        earliest, start = found, found + 1
    if not chunk.old:
        return start if chunk.anchors and not chunk.at_end else len(file.lines)
    if chunk.at_end:
        start = earliest = max(len(file.lines) - len(chunk.old), earliest)
    if file.lines[earliest : earliest + len(chunk.old)] == chunk.old:
        return earliest  # Models often repeat the anchor as the chunk's first line.
    if (found := file.find(chunk.old, start)) is not None:
        return found
    if "".join(chunk.new).strip() and (made := file.find(chunk.new, earliest)) is not None:
        raise ToolError(f"A chunk seems to be already made, at line {made + 1}.")
    advice = edits.nearest(text, chunk.old)
    raise ToolError(f"A chunk's lines are not in the file after line {start}. {advice}")


class _Lines:
    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._compared: dict[Callable[[str], str], list[str]] = {}

    def find(self, wanted: Sequence[str], start: int) -> int | None:
        for key in _COMPARISONS:
            if key not in self._compared:
                self._compared[key] = list(map(key, self.lines))
            have, want = self._compared[key], list(map(key, wanted))
            for at in range(start, len(have) - len(want) + 1):
                if have[at] == want[0] and have[at : at + len(want)] == want:
                    return at
        return None
