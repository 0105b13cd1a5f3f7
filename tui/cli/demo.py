"""`koda demo`."""

import math
import sys
from dataclasses import replace
from pathlib import Path

import click

from tui.runtime.protocol.options import Options
from tui.runtime.util.errors import ConfigError

# They are named here so that --help needs no Textual.
TOUR_NAMES = ("custom-tools", "plan-mode", "mcp", "tasks")


@click.command()
@click.argument("tour", required=False, type=click.Choice(TOUR_NAMES, case_sensitive=False))
@click.option(
    "--speed", type=click.FloatRange(0.1, 100), default=1.0, help="0.5 leaves more time to read."
)
@click.option(
    "--record",
    metavar="FILE.cast",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Record the tour as an asciicast.",
)
@click.pass_obj
def demo(options: Options, tour: str | None, speed: float, record: Path | None) -> int:
    """Watch a guided tour, offline, in a scratch project.

    The model is scripted; the app and its tools are real. With no tour named, all are played.
    """
    if math.isnan(speed):  # click's range check lets NaN through.
        raise click.BadParameter("it is not a number.", param_hint="--speed")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise ConfigError("The demo needs a terminal. Run it without a pipe or a redirection.")
    from tui.demo.app import play

    options = replace(options, record=record or options.record)
    return play(options, [tour] if tour else TOUR_NAMES, speed)
