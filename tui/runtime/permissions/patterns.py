"""Matches tool names, paths and hosts against the user's allow and deny rules."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from tui.runtime.config.patterns import Pattern
from tui.runtime.protocol.policy import Policy
from tui.runtime.workspace import globs

_WILDCARD = re.compile(r"[*?\[\\]")


def names_tool(pattern: Pattern, name: str) -> bool:
    """`mcp__notes` stands for every tool of that server, as `mcp__notes__*` does."""
    name = name.lower()
    is_server = name.startswith("mcp__") and name.startswith(f"{pattern.tool}__")
    return is_server or fnmatchcase(name, pattern.tool)


def names_whole_tool(patterns: Iterable[Pattern], name: str) -> bool:
    return any(not pattern.argument and names_tool(pattern, name) for pattern in patterns)


def names_host(pattern: Pattern, host: str, port: int) -> bool:
    """`*.example.org` stands for the subdomains, without the domain itself."""
    named = Policy(network_hosts=(pattern.argument.removeprefix("*."),))
    if not pattern.argument.startswith("*."):
        return not pattern.argument or named.allows_host(host, port)
    labels = host.split(".")
    return any(named.allows_host(".".join(labels[n:]), port) for n in range(1, len(labels)))


@dataclass(frozen=True)
class Glob:
    """One interpretation of a rule's path. What matches a folder matches everything below it."""

    pattern: Pattern
    start: Path  # the part before the first wildcard, with links resolved
    rest: str
    expression: re.Pattern[str]

    def matches(self, path: str) -> bool:
        return self.expression.match(path) is not None


def globs_of(patterns: Iterable[Pattern], tool: str, *, deny: bool) -> tuple[Glob, ...]:
    """A deny rule is read in every way that its author could have meant it."""
    found = []
    for pattern in patterns:
        if pattern.tool != tool or not pattern.argument:
            continue
        for folder, glob in _readings(pattern, deny):
            parts = [part for part in glob.split("/") if part not in ("", ".")]
            while parts[-1:] == ["**"]:
                parts.pop()
            fixed = next((n for n, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
            written, rest = folder.joinpath(*parts[:fixed]), "/".join(parts[fixed:])
            # A link must not carry an allow rule elsewhere, but a deny rule has to follow it.
            start = Path(os.path.realpath(written) if deny else os.path.normpath(written))
            below = f"/{globs.translate(rest)}" if rest else ""
            whole = rf"{re.escape(str(start).rstrip('/'))}{below}(?:/|\Z)"
            found.append(Glob(pattern, start, rest, re.compile(whole, re.I if deny else 0)))
    return tuple(found)


def _readings(pattern: Pattern, deny: bool) -> Iterator[tuple[Path, str]]:
    glob = pattern.argument
    if glob == "~" or glob.startswith("~/"):
        yield Path.home().resolve(), glob[1:]
        return
    if glob.startswith("/"):
        yield Path("/"), glob
        if not deny or glob.startswith("//") or glob == "/":
            return
    is_anchored = "/" in glob.rstrip("/") or glob in (".", "./")
    for folder in pattern.folders:
        yield folder, glob if is_anchored else f"**/{glob}"
