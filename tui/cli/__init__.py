"""The command line."""

import sys


def main() -> None:
    from tui.cli.root import run

    sys.exit(run(sys.argv[1:]))
