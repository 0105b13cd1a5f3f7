"""Stands in for ripgrep. It is run as a script, since `re` can be stopped only by a signal.

Reads a JSON request on stdin, and prints what `rg --null` would. Standard library only.
"""

import json
import os
import re
import signal
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MAX_LINE = 64 * 2**20


def _lines(path: str) -> Iterator[str]:
    with (
        suppress(OSError),
        Path(path).open(encoding="utf-8-sig", errors="replace", newline="\n") as file,
    ):
        if os.pread(file.fileno(), 2, 0) in (b"\xff\xfe", b"\xfe\xff"):
            file.reconfigure(encoding="utf-16", errors="replace")
        for line in iter(lambda: file.readline(_MAX_LINE), ""):
            yield line.removesuffix("\n").removesuffix("\r")


def _rows(
    pattern: re.Pattern[str], path: str, most: int, context: int
) -> Iterator[tuple[int, bytes, str]]:
    """Each is a line's number, ":" for a match or "-" for context, and its text."""
    before: deque[tuple[int, bytes, str]] = deque(maxlen=context)
    shown_until = 0
    for number, text in enumerate(_lines(path), 1):
        if most and pattern.search(text):
            yield from before
            before.clear()
            yield number, b":", text
            most, shown_until = most - 1, number + context
        elif number <= shown_until:
            yield number, b"-", text
        elif most:
            before.append((number, b"-", text))
        else:
            return


def main() -> None:
    request = json.load(sys.stdin)
    signal.alarm(request["seconds"])  # This ends the search even if koda is killed first.
    try:
        pattern = re.compile(request["pattern"], re.IGNORECASE if request["ignore_case"] else 0)
    except (re.error, RecursionError, OverflowError) as error:
        sys.exit(str(error))
    write, width = sys.stdout.buffer.write, request["width"]
    for path in request["paths"]:
        if request["lines"]:
            for number, mark, text in _rows(pattern, path, request["lines"], request["context"]):
                write(b"%s\0%d%s%s\n" % (os.fsencode(path), number, mark, text[:width].encode()))
        elif any(map(pattern.search, _lines(path))):
            write(os.fsencode(path) + b"\0")


if __name__ == "__main__":
    main()
