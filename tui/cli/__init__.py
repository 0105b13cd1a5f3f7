"""The command line."""

from tui.cli.entry import main as main
from tui.cli.entry import opens_the_console as opens_the_console
