"""Fits a small model's code into the lines that it replaces, so that nothing is dropped unasked.

Told to write all of a section, such a model may write only the function or the line that it
changed, or put a comment in place of the rest.
"""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from textwrap import indent

from tui.runtime.agent.guided.sections import defined_in, extent, indent_of
from tui.runtime.util.diffs import opcodes

FRAGMENT_SHARE = 0.6  # Code with less than this share of the old lines is only a part.
_ELISION = re.compile(
    r"\s*(\.\.\.$|(#|//|/\*|<!--)\s*(\.\.\.|…|(the )?rest of|.*\b(unchanged|remains? the same)\b))",
    re.IGNORECASE,
)
_REMOVAL = re.compile(
    r"\b(remov|delet|drop|rid of|take out|inline|unused|no longer|don't need|stop \w+ing"
    r"|entfern|lösch|supprim|retir|elimin|borr|quit[ae]|rimuov|удал)|删除|削除",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"\s*(#|//|/\*|\*|<!--|\"\"\".*\"\"\"$|$)")
_CONTAINER = re.compile(r"\bclass\b|^[^(]*[:{]\s*$")
_WORD = re.compile(r"\w+")


def merged(old: Sequence[str], new: Sequence[str], request: str) -> list[str]:
    """`new` has lost its margin."""
    written = [
        line for line in new if not _ELISION.match(line) or line.strip() in map(str.strip, old)
    ]
    is_cut, may_drop = len(written) < len(new), bool(_REMOVAL.search(request))
    new = _indented(old, written)
    kept = _left_out(old, new, set(_WORD.findall(request)) if may_drop else None, is_cut=is_cut)
    open_to_change = [at for at in range(len(old)) if at not in kept]
    present, lines, done = {line.strip() for line in new}, list[str](), 0
    steps = opcodes([old[at].rstrip() for at in open_to_change], [line.rstrip() for line in new])
    for kind, i, i_end, j, j_end in steps:
        gone = open_to_change[i:i_end]
        is_moved = any(old[at].strip() in present for at in gone if _WORD.search(old[at]))
        is_aside = (
            i == 0 or i_end == len(open_to_change) or all(_COMMENT.match(old[at]) for at in gone)
        )
        stays = kind == "equal" or (kind == "delete" and is_aside and not (is_moved or may_drop))
        come = new[j:j_end]
        if gone:
            start, end = gone[0], gone[-1] + 1
        else:  # New lines go before the kept ones, unless they use what those define.
            following = open_to_change[i] if i < len(open_to_change) else len(old)
            needs = defined_in("\n".join(old[done:following])) & {*_WORD.findall(" ".join(come))}
            start = end = following if needs or not open_to_change else done
        lines += old[done : end if stays else start]
        if not stays:
            gap = [""] * bool(lines and not open_to_change and defined_in(new[0]))
            lines += [*gap, *come, *(old[at] for at in range(start, end) if at in kept)]
        done = end
    return [*lines, *old[done:]]


def _indented(old: Sequence[str], new: Sequence[str]) -> list[str]:
    """The margin is what puts the first line that the two share where it was."""
    margin = min((indent_of(line) for line in old if line.strip()), key=len, default="")
    by_text = {line.strip(): line for line in reversed(old) if _WORD.search(line)}
    for line in new[:1]:
        for same in get_close_matches(line.strip(), by_text, n=1, cutoff=0.75):
            margin = max(margin, indent_of(by_text[same])[len(indent_of(line)) :], key=len)
    return indent("\n".join(new), margin).split("\n")


def _left_out(
    old: Sequence[str], new: Sequence[str], removable: set[str] | None, *, is_cut: bool
) -> set[int]:
    """The indexes of the old lines that stay, although the new code lacks them."""
    after = "\n".join(new)
    defined, used = defined_in(after), set(_WORD.findall(after))
    margin = min((len(indent_of(line)) for line in old if line.strip()), default=0)
    lost, rewritten, is_part = set[int](), set[int](), is_cut
    for at, line in enumerate(old):
        if not (names := defined_in(line)):
            continue
        span = extent(old, at)
        is_outer = len(indent_of(line)) == margin or bool(defined_in(line, blocks_only=True))
        if names & defined or names & (removable or set()):
            is_whole = names.isdisjoint(defined) or not _CONTAINER.search(line)
            rewritten.update(span if is_whole and is_outer else [at])
        elif is_outer or (names & used and removable is None):
            holds_new_code = not defined.isdisjoint(
                defined_in("\n".join(old[at : span.stop]), blocks_only=True)
            )
            lost.update([at] if holds_new_code else span)
            is_part |= is_outer
    texts = [line.strip() for line in new if line.strip()]
    is_short = len(texts) < FRAGMENT_SHARE * sum(bool(line.strip()) for line in old)
    if is_part or (is_short and removable is None):
        others = (at for at, line in enumerate(old) if line.strip() and at not in rewritten)
        lost |= {at for at in others if not get_close_matches(old[at].strip(), texts, cutoff=0.7)}
    if not defined_in(after, blocks_only=True):  # Loose lines stand for those that they resemble.
        plain = {line.strip(): at for at, line in enumerate(old) if not defined_in(line) - defined}
        lost -= {plain[like] for text in texts for like in get_close_matches(text, plain, 1, 0.75)}
    return lost | _blank_lines_around(old, lost)


def _blank_lines_around(old: Sequence[str], kept: set[int]) -> set[int]:
    """Those after a kept line, and those that only kept lines follow."""
    last = max((at for at, line in enumerate(old) if line.strip() and at not in kept), default=-1)
    blank, follows = set(), False
    for at, line in enumerate(old):
        follows = at in kept if line.strip() else follows
        if not line.strip() and (follows or at > last):
            blank.add(at)
    return blank
