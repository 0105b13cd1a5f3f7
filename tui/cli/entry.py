"""The first of koda to run: it opens the input line, and only then imports the rest."""

import gc
import os
import sys
from contextlib import closing

from tui.terminal.early_input import LINE

_SWITCHES = {
    "--plan",
    "-c",
    "--continue",
    "--yes",
    "--no-sandbox",
    "--trust",
    "--no-project-config",
}
_WITH_A_VALUE = {"-m", "--model", "--base-url", "--api", "--agent", "--resume", "--record", "-C"}


def opens_the_console(arguments: list[str]) -> bool:
    """Decided before click is imported. In doubt, no: the console then only echoes later."""
    value_is_due = False
    for word in arguments:
        if value_is_due and not word.startswith("-"):
            value_is_due = False
        elif word in _SWITCHES or word.partition("=")[0] in _WITH_A_VALUE:
            value_is_due = word in _WITH_A_VALUE
        else:
            return False
    return True


def main() -> None:
    # Imports make next to no garbage, and looking for it takes a good part of their time.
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
