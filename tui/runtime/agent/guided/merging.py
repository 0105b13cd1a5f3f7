"""Fits a small model's code into the lines that it replaces, so that nothing is dropped unasked.

Told to write all of a section, such a model may write only the function or the line that it
changed, or put a comment in place of the rest.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from textwrap import indent

from tui.runtime.agent.guided.ranking import stems
from tui.runtime.agent.guided.sections import defined_in, extent, headings, indent_of
from tui.runtime.util.diffs import opcodes

FRAGMENT_SHARE = 0.6  # Code with less than this share of the old lines is only a part.
_ELISION = re.compile(
    r"\s*(\.\.\.$|(#|//|/\*|<!--)\s*(\.\.\.|…|(the )?rest of|.*\b(unchanged|remains? the same)\b))",
    re.IGNORECASE,
)
_REMOVAL = re.compile(
    r"\b(remov|delet|drop|rid of|take (\w+ )?out\b|inline|unused|no longer|don't need|stop \w+ing"
    r"|entfern|lösch|supprim|retir|elimin|borr|quit[ae]|rimuov|удал)|删除|削除",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"\s*(#|//|/\*|\*|<!--|\"\"\".*\"\"\"$|$)")
_CONTAINER = re.compile(r"\bclass\b|^[^(]*:\s*$|^[^(]*[=:] *[{\[]\s*$")
_IMPORT = re.compile(
    r"#include\s*[<\"](?P<header>[^>\"]+)|(?:from \S+ )?(?:import|use) (?P<names>.*[^({,\s])\s*$"
)
_FIRST_WORD = re.compile(r"^\W*([\w.-]+)")
_WORD = re.compile(r"\w+")


def merged(old: Sequence[str], new: Sequence[str], request: str, *, is_prose: bool) -> list[str]:
    """`new` has lost its margin."""
    had = {line.strip() for line in old}
    written = [line for line in new if is_prose or line.strip() in had or not _ELISION.match(line)]
    is_cut, may_drop = len(written) < len(new), bool(_REMOVAL.search(request))
    new = _indented(old, written)
    kept = _left_out(old, new, request, is_cut=is_cut, may_drop=may_drop)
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
            is_after = needs or any(map(_IMPORT.match, old[done:following]))
            start = end = following if is_after or not open_to_change else done
        lines += old[done : end if stays else start]
        if not stays:
            gap = [""] * bool(lines and not open_to_change and defined_in(new[0]))
            lines += [*gap, *come, *(old[at] for at in range(start, end) if at in kept)]
        done = end
    return [*lines, *old[done:]]


def _indented(old: Sequence[str], new: Sequence[str]) -> list[str]:
    """The margin is what puts the first line that the two share where it was."""
    margin = min((indent_of(line) for line in old if line.strip()), key=len, default="")
    margins = {indent_of(line) for line in old if line.strip()} - {""}
    widths = {len(indent_of(line)) for line in new if line.startswith(" ")}
    if margins and widths and all(one[0] == "\t" for one in margins):  # A Makefile needs its tabs.
        new = ["\t" * (len(indent_of(line)) // min(widths)) + line.lstrip() for line in new]
    by_text = {line.strip(): line for line in reversed(old) if _WORD.search(line)}
    for line in new[:1]:
        for same in get_close_matches(line.strip(), by_text, n=1, cutoff=0.75):
            margin = max(margin, indent_of(by_text[same])[len(indent_of(line)) :], key=len)
    return indent("\n".join(new), margin).split("\n")


def _left_out(
    old: Sequence[str], new: Sequence[str], request: str, *, is_cut: bool, may_drop: bool
) -> set[int]:
    """The indexes of the old lines that stay, although the new code lacks them."""
    after = "\n".join(new)
    blocks, used = defined_in(after, blocks_only=True), set(_WORD.findall(after))
    named, defined = set(_WORD.findall(request)), defined_in(after)
    # "Remove the call to f from g" removes something in g, and not f.
    removable = named if may_drop and named.isdisjoint(blocks) else set()
    margin = min((len(indent_of(line)) for line in old if line.strip()), default=0)
    surplus = _surplus_namesakes(old, new, request)
    lost, rewritten, is_part = set[int](), set[int](), is_cut
    for at, line in enumerate(old):
        if not (names := defined_in(line)):
            continue
        span = extent(old, at)
        is_outer = len(indent_of(line)) == margin or bool(defined_in(line, blocks_only=True))
        if names & removable - defined:
            rewritten.update(span)
        elif names & defined and not (is_outer and at in surplus):
            is_whole = is_outer and not is_cut and not _CONTAINER.search(line)
            rewritten.update(range(at, span.stop) if is_whole else [at])
        elif is_outer or (names & used and not may_drop):
            inside = defined_in("\n".join(old[at + 1 : span.stop]), blocks_only=True)
            lost.update([at] if inside & blocks else span)
            is_part |= is_outer
    texts = [line.strip() for line in new if line.strip()]
    is_short = len(texts) < FRAGMENT_SHARE * sum(bool(line.strip()) for line in old)
    if is_part or (is_short and not may_drop):
        others = (at for at, line in enumerate(old) if line.strip() and at not in rewritten)
        lost |= {at for at in others if at in surplus or not _likeness(old[at].strip(), texts)}
    if not blocks:  # Loose lines stand for those that they resemble.
        plain = (
            at for at, line in enumerate(old) if at not in surplus and defined_in(line) <= defined
        )
        places = {old[at].strip(): at for at in plain}
        lost -= {places[like] for text in texts for like in _likeness(text, list(places))}
    if not may_drop:
        lost |= _needed_imports(old, new, request)
    return lost | _blank_lines_around(old, lost)


def _needed_imports(old: Sequence[str], new: Sequence[str], request: str) -> set[int]:
    """A small model may write the imports that it wants in place of those that were there."""
    imports = "\n".join(filter(_IMPORT.match, new))
    code = "\n".join(line for line in new if not _IMPORT.match(line))
    imported, unbound = set(_WORD.findall(imports)), set(_WORD.findall(code)) - defined_in(code)

    def is_needed(found: re.Match[str]) -> bool:
        if header := found["header"]:  # The line does not say which names a header declares.
            return header not in f"{imports}\n{request}"
        bound = (_WORD.findall(part)[-1:] for part in found["names"].split(" from ")[0].split(","))
        names = {name for last in bound for name in last}
        return names.isdisjoint(imported) and bool(names & unbound)

    return {at for at, line in enumerate(old) if (one := _IMPORT.match(line)) and is_needed(one)}


def _likeness(line: str, others: Sequence[str]) -> list[str]:
    """The line that this one is a version of, if there is one."""
    first = _FIRST_WORD.findall(line)
    return get_close_matches(line, [one for one in others if _FIRST_WORD.findall(one) == first], 1)


def _surplus_namesakes(old: Sequence[str], new: Sequence[str], request: str) -> set[int]:
    """If a name is defined more often in the old code, the definitions that the new is not for."""
    above, wanted, surplus = headings(old), stems(request), set[int]()
    written = Counter(name for line in new for name in defined_in(line))
    places = defaultdict[str, list[int]](list)
    for at, line in enumerate(old):
        for name in defined_in(line) & written.keys():
            places[name].append(at)
    same = {line.strip() for line in new}

    def fit(at: int) -> tuple[bool, bool, int]:
        return old[at].strip() in same, above[at] in same, len(wanted & stems(above[at]))

    for name, found in places.items():
        surplus.update(sorted(found, key=fit, reverse=True)[written[name] :])
    return surplus


def _blank_lines_around(old: Sequence[str], kept: set[int]) -> set[int]:
    """Those after a kept line, and those that only kept lines follow."""
    last = max((at for at, line in enumerate(old) if line.strip() and at not in kept), default=-1)
    blank, follows = set(), False
    for at, line in enumerate(old):
        follows = at in kept if line.strip() else follows
        if not line.strip() and (follows or at > last):
            blank.add(at)
    return blank
