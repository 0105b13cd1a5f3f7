"""Changes to a file's bytes that keep its byte-order mark, its line ends and all the rest."""

import re
from codecs import BOM_UTF8
from difflib import get_close_matches

from tui.runtime.protocol.tool import ToolError
from tui.runtime.util.diffs import shared_ends

MAX_EDITED_BYTES = 20 * 2**20
MAX_LINES_NAMED = 20
MAX_LINES_COMPARED = 20_000  # in looking for the nearest match
NEAREST_LINES, NEAREST_WIDTH = 20, 200
_LINE_END = re.compile(rb"\r?\n")


def rewrite(before: bytes, content: bytes) -> bytes:
    """The new content, saved the way that the old was."""
    if _usual_end(before) == b"\r\n":
        content = _LINE_END.sub(b"\r\n", content)
    return BOM_UTF8 + content.removeprefix(BOM_UTF8) if before.startswith(BOM_UTF8) else content


def replace(before: bytes, old: bytes, new: bytes, everywhere: bool) -> bytes:
    """A line end in `old` matches either kind, and those in `new` follow the file's."""
    if not old:
        raise ToolError("`old` is empty. Give the text to replace, or use write_file.")
    old_lines, new_lines = _LINE_END.split(old), _LINE_END.split(new)
    if old_lines == new_lines:
        raise ToolError("`old` and `new` are the same, so there is nothing to change.")
    pattern = re.compile(rb"(?:\r\n|(?<!\r)\n)".join(map(re.escape, old_lines)))
    starts = _starts(pattern, before)
    if not starts:
        raise ToolError(f"`old` is not in the file. {_nearest(before, old_lines)}")
    if len(starts) > 1 and not everywhere:
        lines = dict.fromkeys(str(before.count(b"\n", 0, start) + 1) for start in starts)
        raise ToolError(
            f"`old` matches more than once, at lines {', '.join(lines)}"
            f"{' and more' if len(starts) == MAX_LINES_NAMED else ''}. "
            "Add the text around the one you mean, or set replace_all."
        )
    if sum(1 for _ in pattern.finditer(before)) * len(new) > MAX_EDITED_BYTES:
        raise ToolError(f"That would pass the limit of {MAX_EDITED_BYTES >> 20} MB for a file.")
    head, tail = shared_ends(old_lines[:-1], new_lines[:-1])[0], 0
    if len(old_lines) != len(new_lines):
        tail = shared_ends(old_lines[head:], new_lines[head:])[1]
    usual = _usual_end(before)

    def replacement(match: re.Match[bytes]) -> bytes:
        ends = _LINE_END.findall(match[0])
        if len(old_lines) != len(new_lines):  # lines that stay keep their own ends
            last = ends[len(ends) - max(tail - 1, 0) :]
            fresh = ends[min(head, len(ends) - 1)] if ends else usual
            ends = ends[:head] + [fresh] * (len(new_lines) - 1 - head - len(last)) + last
        return b"".join(line + end for line, end in zip(new_lines, [*ends, b""], strict=True))

    return pattern.sub(replacement, before)


def _usual_end(data: bytes) -> bytes:
    return b"\r\n" if 2 * data.count(b"\r\n") > data.count(b"\n") else b"\n"


def _starts(pattern: re.Pattern[bytes], data: bytes) -> list[int]:
    """Overlapping matches count, since they are as ambiguous as any."""
    starts: list[int] = []
    while len(starts) < MAX_LINES_NAMED:
        if not (match := pattern.search(data, starts[-1] + 1 if starts else 0)):
            break
        starts.append(match.start())
    return starts


def _nearest(data: bytes, wanted: list[bytes]) -> str:
    lines = _LINE_END.split(data.removeprefix(BOM_UTF8))
    have, want = ([line.strip()[:NEAREST_WIDTH] for line in side] for side in (lines, wanted))
    want = want[:NEAREST_LINES]
    key = max(want, key=len)
    close = [key] if key in have else get_close_matches(key, set(have[:MAX_LINES_COMPARED]), n=1)
    if not key or not close:
        return "Read the file again, and copy the text exactly."
    starts = (max(n - want.index(key), 0) for n, line in enumerate(have) if line == close[0])
    start = max(starts, key=lambda n: sum(map(bytes.__eq__, want, have[n : n + len(want)])))
    rows = (
        f"{number}\t{line[:NEAREST_WIDTH].decode(errors='replace')}"
        for number, line in enumerate(lines[start : start + len(want)], start + 1)
    )
    return "Copy it exactly, with its indentation and no line numbers. Nearest:\n" + "\n".join(rows)
