"""The `koda` command. It stands outside `tui` so that a project's own `tui` can't shadow it."""

import os
import sys


def main() -> None:
    # PYTHONPATH is meant for the user's project. Its commands still get it; koda's imports don't.
    inherited = os.environ.get("PYTHONPATH")
    if inherited:
        foreign = {os.path.abspath(entry) for entry in inherited.split(os.pathsep)}  # noqa: PTH100
        foreign.discard(os.path.dirname(__file__))  # noqa: PTH120
        sys.path[:] = [entry for entry in sys.path if entry not in foreign]

    from tui.cli.entry import main as run

    run()
