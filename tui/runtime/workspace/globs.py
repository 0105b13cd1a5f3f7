"""Git's globs, as regular expressions that can't take long.

`re` can't be interrupted and holds up every thread, and a glob comes from a model or a cloned
repository. So what follows a wildcard takes the first place that fits, and is never tried again.
"""

import re
from collections.abc import Iterator

MAX_GLOB_ALTERNATIVES = 100
POSIX_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:blank:]": r" \t",
    "[:cntrl:]": r"\x00-\x1f\x7f",
    "[:digit:]": "0-9",
    "[:graph:]": "!-~",
    "[:lower:]": "a-z",
    "[:print:]": " -~",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r" \t\n\r",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9A-Fa-f",
}
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_TOKEN = re.compile(r"\[[!^]?+\]?+(?:\[:\w*:\]|\\.|[^]\\])*+\]|\\.|.", re.DOTALL)
_MEMBER = re.compile(r"(\[:\w*:\])|\\?(.)(?:-\\?(.))?", re.DOTALL)
_FOLDERS = "(?:[^/]++/)*"


def translate(glob: str) -> str:
    """A pattern for a whole path, which has no slash at either end. Raises ValueError."""
    parts: list[list[str]] = [[]]
    for token in (found[0] for found in _TOKEN.finditer(glob)):
        if token in ("[", "\\"):
            raise ValueError(f"a {token} is left open")
        if token in ("/", r"\/"):
            parts.append([])
        else:
            parts[-1].append(token)
    if _is_any_depth(parts[-1]):
        parts.append(["*"])  # a/** is what is in a, and not a itself
    runs = [""]
    for number, part in enumerate(parts, 1):
        if _is_any_depth(part):
            runs.append("")
        else:
            runs[-1] += _name(part) + ("/" if number < len(parts) else "")
    return _joined(runs, _FOLDERS)


def alternatives(glob: str) -> Iterator[str]:
    """Expands each `{a,b}`, as a shell does. Raises ValueError."""
    pending = [glob]
    for _ in range(2 * MAX_GLOB_ALTERNATIVES):
        one = pending.pop()
        if found := _BRACES.search(one):
            pending += (one[: found.start()] + x + one[found.end() :] for x in found[1].split(","))
        else:
            yield one
        if not pending:
            return
    raise ValueError(f"it has more than {MAX_GLOB_ALTERNATIVES} alternatives")


def _is_any_depth(part: list[str]) -> bool:
    return len(part) > 1 and set(part) == {"*"}


def _name(tokens: list[str]) -> str:
    runs = [""]
    for token in tokens:
        if token == "*":
            runs.append("")
        else:
            runs[-1] += _character(token)
    return _joined(runs, "[^/]*")


def _joined(runs: list[str], wildcard: str) -> str:
    """Only the last run may need a later place than its first, since it has to reach the end."""
    if len(runs) == 1:
        return runs[0]
    first, *middle, last = runs
    return first + "".join(f"(?>{wildcard}?{run})" for run in middle if run) + wildcard + last


def _character(token: str) -> str:
    if token == "?":
        return "[^/]"
    if not token.startswith("["):
        return re.escape(token[-1])
    negated, members = token[1] in "!^", ""
    for named, low, high in _MEMBER.findall(token[1 + negated : -1]):
        if named and named not in POSIX_CLASSES:
            raise ValueError(f"there is no class {named}")
        members += POSIX_CLASSES[named] if named else re.escape(low)
        if high > low:  # to git, z-a is just z
            members += f"-{re.escape(high)}"
    return f"(?!/)[{'^' * negated}{members}]"
