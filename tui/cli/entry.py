"""The entry point. It opens an input line at once, and only then imports the rest of koda."""

import gc
import os
import sys
from contextlib import closing

from tui.cli import SUBCOMMANDS
from tui.terminal.early_input import LINE

_WITHOUT_THE_CONSOLE = ("--prompt", "--help", "--version", "--json")


def opens_the_console(arguments: list[str]) -> bool:
    """A guess made before click is imported. A wrong "no" only delays the echo of typing."""
    return not any(
        word in SUBCOMMANDS
        or word.startswith(_WITHOUT_THE_CONSOLE)
        or (word.startswith("-") and not word.startswith("--") and {"p", "h"} & {*word})
        for word in arguments
    )


def main() -> None:
    # Imports create almost no garbage, so collecting during them only slows the start.
    gc.set_threshold(250_000)
    sys.setswitchinterval(0.001)  # a key crosses two threads, each of which waits this long
    try:
        with closing(LINE):
            if os.isatty(0) and os.isatty(1) and opens_the_console(sys.argv[1:]):
                LINE.open()
            from tui.cli.root import run

            sys.exit(run(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
