"""`koda acp`."""

import asyncio
import os
import stat
from dataclasses import replace
from typing import Any

import click

from tui.cli.shared import in_project, model_flags
from tui.runtime.protocol.options import Options
from tui.runtime.util.errors import ConfigError


@click.command()
@model_flags
@in_project
def acp(options: Options, **flags: Any) -> None:
    """Serve the Agent Client Protocol on stdio, for an editor or a script."""
    for descriptor in (0, 1):
        mode = os.fstat(descriptor).st_mode
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)):
            raise ConfigError("koda acp talks over pipes. Have an editor or a client start it.")
    from tui.acp.server import serve

    asyncio.run(serve(replace(options, **{name: value for name, value in flags.items() if value})))
