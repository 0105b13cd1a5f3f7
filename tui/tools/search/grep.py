"""Stands in for ripgrep. It is run as a script, since `re` can be stopped only by a signal.

Reads a JSON request on stdin, and prints what `rg --null` would. Standard library only.
"""

import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

_MAX_LINE = 64 * 2**20


def _matches(pattern: re.Pattern[str], path: str) -> Iterator[tuple[int, str]]:
    with (
        suppress(OSError),
        Path(path).open(encoding="utf-8-sig", errors="replace", newline="\n") as file,
    ):
        for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE), ""), 1):
            if pattern.search(text := line.removesuffix("\n").removesuffix("\r")):
                yield number, text


def main() -> None:
    request = json.load(sys.stdin)
    signal.alarm(request["seconds"])  # ends it even if koda is killed first
    try:
        pattern = re.compile(request["pattern"])
    except (re.error, RecursionError, OverflowError) as error:
        sys.exit(str(error))
    write = sys.stdout.buffer.write
    for path in request["paths"]:
        if request["lines"]:
            for number, text in islice(_matches(pattern, path), request["lines"]):
                write(
                    b"%s\0%d:%s\n" % (os.fsencode(path), number, text[: request["width"]].encode())
                )
        elif next(_matches(pattern, path), None):
            write(os.fsencode(path) + b"\0")


if __name__ == "__main__":
    main()
