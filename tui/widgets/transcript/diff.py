"""A unified diff as numbered rows."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from tui.widgets.transcript.code import HIGHLIGHT_LIMIT, highlight_part
from tui.widgets.transcript.rows import Row, Span, Spans, wrap

_HUNK = re.compile(r"@@ -(\d{1,12})(?:,(\d{1,12}))? \+(\d{1,12})(?:,(\d{1,12}))? @@")
_LOOKS = {"+": ("success", "added"), "-": ("error", "removed"), " ": ("muted", "")}


class Line(NamedTuple):
    sign: str  # "+", "-" or " "; "@" between hunks; "" for a remark such as "Binary files differ"
    text: str = ""
    number: int = 0


@dataclass
class FileDiff:
    path: str = ""
    lines: list[Line] = field(default_factory=list)

    @property
    def counts(self) -> list[Span]:
        signs = [line.sign for line in self.lines]
        return [(f"+{signs.count('+')}", "success"), (f" -{signs.count('-')}", "error")]

    def heading(self, width: int) -> list[Row]:
        return wrap([(self.path, "bold"), ("  ", ""), *self.counts], width) if self.path else []

    def rows(self, width: int, lead: Spans = (), limit: int | None = None) -> list[Row]:
        """`limit` counts lines of the diff."""
        lines = self.lines[:limit]
        digits = len(str(max((line.number for line in self.lines), default=0)))
        rows = []
        for line, spans in zip(lines, self._highlight(lines), strict=True):
            if line.sign == "@":
                rows.append(Row(lead=(*lead, ("⋮".rjust(digits), "muted"))))
            elif not line.sign:
                rows += wrap([(line.text, "muted italic")], width, lead)
            else:
                ink, fill = _LOOKS[line.sign]
                number = (f"{line.number:>{digits}} ", f"{fill} muted")
                sign = (f"{line.sign} ", f"{fill} {ink} bold")
                hang = (*lead, (" " * (digits + 3), fill))
                rows += wrap(spans, width, (*lead, number, sign), hang, fill)
        return rows

    def _highlight(self, lines: list[Line]) -> list[Spans]:
        """The old text and the new are lexed apart: interleaved, neither is valid code."""
        coloured: list[Spans] = [()] * len(lines)
        small = sum(len(line.text) for line in lines) <= HIGHLIGHT_LIMIT
        language = re.split("[./]", self.path)[-1] if small else ""
        hunks: list[list[int]] = [[]]
        for index, line in enumerate(lines):
            if line.sign == "@":
                hunks.append([])
            elif line.sign:
                hunks[-1].append(index)
        for hunk in hunks:
            for other in "+-":
                side = [index for index in hunk if lines[index].sign != other]
                code = "\n".join(lines[index].text for index in side)
                for index, spans in zip(side, highlight_part(code, language), strict=False):
                    coloured[index] = spans
        return coloured


def parse_diff(diff: str) -> list[FileDiff]:
    """Whatever is not understood is kept as a remark, so that nothing is hidden."""
    files = [FileDiff()]
    old = new = old_left = new_left = 0
    before = ""
    for text in diff.removesuffix("\n").split("\n"):
        lines, sign = files[-1].lines, text[:1] or " "
        # Inside a hunk, "--- x" is a removed "-- x" and not the next file.
        if (old_left > 0 or new_left > 0) and sign in "+- ":
            lines.append(Line(sign, text[1:], old if sign == "-" else new))
            if sign != "+":
                old, old_left = old + 1, old_left - 1
            if sign != "-":
                new, new_left = new + 1, new_left - 1
        elif hunk := _HUNK.match(text):
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
            if any(line.sign for line in lines[-2:]):
                lines.append(Line("@"))
        elif text.startswith("+++ ") and lines and lines[-1].text == before != "":
            lines.pop()
            gone = text.startswith("+++ /dev/null")
            path = before[4:].removeprefix("a/") if gone else text[4:].removeprefix("b/")
            files.append(FileDiff(path))
            # A change of mode is written before its file's name.
            if lines and not lines[-1].sign and lines[-1].text.startswith("new mode "):
                files[-1].lines, lines[-2:] = lines[-2:], []
        elif text:
            before = text if text.startswith("--- ") else ""
            lines.append(Line("", text.removeprefix("\\ ")))
    return [file for file in files if file.path or file.lines]
