"""Replaces text in a file's text, keeping its line ends and all that the edit does not change."""

import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from itertools import islice

from tui.runtime.protocol.tool import ToolError
from tui.runtime.util.diffs import opcodes, shared_ends

MAX_EDITED_BYTES = 20 * 2**20
MAX_LINES_NAMED = 20
MAX_LINES_COMPARED = 20_000  # The search for the nearest match stops here.
NEAREST_LINES, NEAREST_WIDTH = 20, 200
LINE_END = re.compile(r"\r?\n")
_WORD = re.compile(r"\w+|.", re.DOTALL)
# Models write the plain character for each of these. The mapping keeps every position.
_PLAIN = {
    **dict.fromkeys("‘’‚‛", "'"),
    **dict.fromkeys("“”„‟", '"'),
    **dict.fromkeys("‐‑‒–—―−", "-"),
    **dict.fromkeys("\xa0\u2002\u2003\u2007\u2008\u2009\u200a\u202f\u205f\u3000", " "),
}
_TYPOGRAPHIC = re.compile(f"[{''.join(_PLAIN)}]")


def plain(text: str) -> str:
    """The text with typographic quotes, dashes and spaces made ASCII."""
    return _TYPOGRAPHIC.sub(lambda found: _PLAIN[found[0]], text)


def usual_end(text: str) -> str:
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def rewrite(before: str, content: str) -> str:
    """The new content, with the line ends that the old had."""
    return LINE_END.sub("\r\n", content) if usual_end(before) == "\r\n" else content


def replace(before: str, old: str, new: str, everywhere: bool) -> str:
    """A line end in `old` matches either kind, and those in `new` follow the file's.

    If `old` is not there exactly, one place that differs only in typography or in the space
    around its lines is taken.
    """
    if not old:
        raise ToolError("`old` is empty. Give the text to replace, or use write_file.")
    old_lines, new_lines = LINE_END.split(old), LINE_END.split(new)
    if old_lines == new_lines:
        raise ToolError("`old` and `new` are the same, so there is nothing to change.")
    pattern, usual = _exactly(old_lines), usual_end(before)
    starts = _starts(pattern, before) if _has_each(before, old_lines) else []
    if not starts:
        return _replace_loosely(before, old_lines, new_lines)
    if not everywhere:
        if len(starts) > 1:
            advice = "Add the text around the one you mean, or set replace_all."
            raise ToolError(f"`old` matches more than once, at {_lines(before, starts)}. {advice}")
        _refuse_repeated_insertion(before, starts[0], old, new)
    elif before.count(max(old_lines, key=len) or "\n") * len(new) > MAX_EDITED_BYTES:
        most = MAX_EDITED_BYTES // len(new)
        if next(islice(pattern.finditer(before), most, None), None):
            raise ToolError(f"That would pass the limit of {MAX_EDITED_BYTES >> 20} MB for a file.")
    if len(old_lines) == len(new_lines) == 1:
        return before.replace(old, new)
    return pattern.sub(lambda match: joined(match[0], new_lines, usual), before)


def _exactly(lines: Sequence[str]) -> re.Pattern[str]:
    return re.compile(r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, lines)))


def _has_each(text: str, lines: Sequence[str]) -> bool:
    """A quick test that spares a large file the search for something that can't be there."""
    return all(line.strip() in text for line in islice(dict.fromkeys(lines), NEAREST_LINES))


def _starts(pattern: re.Pattern[str], text: str) -> list[int]:
    """Overlapping matches count, since they are as ambiguous as any."""
    starts: list[int] = []
    while len(starts) < MAX_LINES_NAMED:
        if not (match := pattern.search(text, starts[-1] + 1 if starts else 0)):
            break
        starts.append(match.start())
    return starts


def _lines(text: str, starts: Sequence[int]) -> str:
    numbers = dict.fromkeys(str(text.count("\n", 0, start) + 1) for start in starts)
    more = " and more" if len(starts) == MAX_LINES_NAMED else ""
    return f"line{'s' * (len(numbers) > 1)} {', '.join(numbers)}{more}"


def joined(matched: str, new_lines: Sequence[str], usual: str) -> str:
    """Join the lines that replace `matched`. Those that stay keep their own line ends."""
    old_lines, ends = LINE_END.split(matched), LINE_END.findall(matched)
    if len(old_lines) != len(new_lines):
        head = shared_ends(old_lines[:-1], new_lines[:-1])[0]
        tail = shared_ends(old_lines[head:], new_lines[head:])[1]
        last = ends[len(ends) - max(tail - 1, 0) :]
        fresh = ends[min(head, len(ends) - 1)] if ends else usual
        ends = ends[:head] + [fresh] * (len(new_lines) - 1 - head - len(last)) + last
    return "".join(line + end for line, end in zip(new_lines, [*ends, ""], strict=True))


def _refuse_repeated_insertion(text: str, start: int, old: str, new: str) -> None:
    """An edit that adds lines beside `old` still matches after it has been made."""
    if old in new and new.count("\n") > old.count("\n") and re.search(r"\w", new.replace(old, "")):
        begins = start - len(rewrite(text, new[: new.index(old)]))
        if begins >= 0 and _exactly(LINE_END.split(new)).match(text, begins):
            raise _already_made(text, [begins])


def _already_made(text: str, starts: Sequence[int]) -> ToolError:
    where = _lines(text, starts)
    return ToolError(f"This edit seems to be already made: the file has `new` at {where}.")


def _replace_loosely(before: str, old: list[str], new: list[str]) -> str:
    simple, wanted = plain(before), [plain(line) for line in old]
    pattern, difference = _exactly(wanted), "quotes, dashes or no-break spaces"
    may_match = _has_each(simple, wanted)
    starts = _starts(pattern, simple) if may_match else []
    if may_match and not starts and "".join(old).strip():
        pattern, difference = _as_whole_lines(wanted), "indentation or trailing space"
        starts = _starts(pattern, simple)
    if not starts:
        made = _starts(_exactly(new), before) if "".join(new).strip() else []
        if len(made) == 1:
            raise ToolError(f"`old` is not in the file. {_already_made(before, made)}")
        raise ToolError(f"`old` is not in the file. {nearest(before, old)}")
    match = pattern.match(simple, starts[0])
    assert match
    found = before[match.start() : match.end()]
    if len(starts) > 1 or (lines := transplant(LINE_END.split(found), old, new)) is None:
        raise ToolError(
            f"`old` differs in {difference} from the text at {_lines(before, starts)}. "
            f"{nearest(before, old)}"
        )
    return before[: match.start()] + joined(found, lines, usual_end(before)) + before[match.end() :]


def _as_whole_lines(lines: Sequence[str]) -> re.Pattern[str]:
    """Matches these lines whatever space is around each. An empty first or last one is a break."""
    parts = [rf"[ \t]*+{re.escape(line.strip())}[ \t]*+" for line in lines]
    parts[0] = f"^{parts[0]}" if lines[0] else ""
    parts[-1] = rf"{parts[-1]}(?=\r?$)" if lines[-1] else ""
    return re.compile(r"(?:\r\n|(?<!\r)\n)".join(parts), re.MULTILINE)


def transplant(have: Sequence[str], old: Sequence[str], new: Sequence[str]) -> list[str] | None:
    """Make the change from `old` to `new` in `have`, which spells the lines of `old` otherwise.

    Returns None if the two differ in their indentation by no one rule.
    """
    pairs = [(_indent(a), _indent(b)) for a, b in zip(old, have, strict=True) if a.strip()]
    if not (reindent := _reindenter(pairs, new)) and pairs and not pairs[0][0]:
        reindent = _reindenter(pairs[1:], new)  # The model may have begun after the indentation.
    if not reindent:
        return None
    lines: list[str] = []
    for kind, i, i_end, j, j_end in opcodes(old, new):
        if kind == "equal":
            lines += have[i:i_end]
        elif j < j_end:
            blocks = (have[i:i_end], old[i:i_end], new[j:j_end])
            texts = _respelled(*("\n".join(line.strip() for line in b) for b in blocks)).split("\n")
            for line, text in zip(new[j:j_end], texts, strict=True):
                lines.append(reindent(line) + text + line[len(line.rstrip()) :] if text else line)
    return lines


def _respelled(have: str, old: str, new: str) -> str:
    """`new`, with the file's own characters wherever it repeats `old`."""
    if have == old:
        return new
    own, before, after = (_WORD.findall(text) for text in (have, old, new))
    return "".join(
        "".join(own[i:i_end] if kind == "equal" else after[j:j_end])
        for kind, i, i_end, j, j_end in opcodes(before, after)
    )


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _reindenter(pairs: list[tuple[str, str]], new: Sequence[str]) -> Callable[[str], str] | None:
    """Gives a line of `new` the file's indentation, from pairs of the model's and the file's."""
    known = dict(pairs)
    if all(given == real for given, real in pairs):
        return _indent
    if not len(set(pairs)) == len(known) == len(set(known.values())):
        return None
    low, high = min(known, key=len), max(known, key=len)
    unit = known[high][-1:] or high[-1:]
    if len(low) < len(high):
        scale = (len(known[high]) - len(known[low])) / (len(high) - len(low))
    else:
        scale = len(known[low]) / len(low) if low and low[-1] != unit else 1
    for indent in {_indent(line) for line in new if line.strip()} - known.keys():
        width = len(known[low]) + scale * (len(indent) - len(low))
        if width < 0 or width % 1:
            return None
        known[indent] = unit * int(width)
    return (lambda line: known[_indent(line)]) if scale > 0 else None


def nearest(text: str, wanted: Sequence[str]) -> str:
    """Advice for text that was not found, with the lines that are most like it."""
    lines = LINE_END.split(text)
    sides = (plain(text).split("\n"), map(plain, wanted))
    have, want = ([line.strip()[:NEAREST_WIDTH] for line in side] for side in sides)
    want = want[:NEAREST_LINES]
    key = max(want, key=len, default="")
    close = [key] if key in have else get_close_matches(key, set(have[:MAX_LINES_COMPARED]), n=1)
    if not key or not close:
        return "Read the file again, and copy the text exactly."
    starts = (max(n - want.index(key), 0) for n, line in enumerate(have) if line == close[0])
    start = max(
        islice(starts, MAX_LINES_COMPARED),
        key=lambda n: sum(map(str.__eq__, want, have[n : n + len(want)])),
    )
    shown = enumerate(lines[start : start + len(want)], start + 1)
    rows = "\n".join(f"{number}\t{line[:NEAREST_WIDTH]}" for number, line in shown)
    return f"Copy it exactly, with its indentation and no line numbers. Nearest:\n{rows}"
