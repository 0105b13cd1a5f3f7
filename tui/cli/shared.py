"""What the subcommands have in common."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import click

from tui.runtime.protocol.agents import Effort
from tui.runtime.protocol.options import Api, Options
from tui.runtime.util.errors import ConfigError
from tui.runtime.util.text import visible

Handler = Callable[..., Any]

_PROJECT_OPTIONS = (
    click.option(
        "-C",
        "folder",
        metavar="DIR",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Work in this folder.",
    ),
    click.option("--trust", is_flag=True, help="Trust the project's settings for this run."),
    click.option("--no-project-config", is_flag=True, help="Ignore the project's settings."),
)


_MODEL_OPTIONS = (
    click.option("-m", "--model", help="MODEL, PROVIDER:MODEL, local or FILE.gguf."),
    click.option("--base-url", metavar="URL", help="Your own model server. It is sent no key."),
    click.option(
        "--api",
        type=click.Choice(get_args(Api), case_sensitive=False),
        help="Its protocol; inferred for known hosts.",
    ),
    click.option(
        "--effort",
        type=click.Choice(get_args(Effort), case_sensitive=False),
        help="How hard the model thinks; medium unless set.",
    ),
)


def model_flags(handler: Handler) -> Handler:
    for option in reversed(_MODEL_OPTIONS):
        handler = option(handler)
    return handler


def in_project(handler: Handler) -> Handler:
    """Gives the handler `Options`. The flags that pick a project work after a subcommand too."""

    @wraps(handler)
    def with_options(folder: Path | None, trust: bool, no_project_config: bool, **rest: Any) -> Any:
        context = click.get_current_context()
        outer: Options = context.obj or Options(folder or _current_folder())
        context.obj = replace(
            outer,
            folder=folder or outer.folder,
            trust=trust or outer.trust,
            project_config=outer.project_config and not no_project_config,
        )
        return handler(context.obj, **rest)

    for option in reversed(_PROJECT_OPTIONS):
        with_options = option(with_options)
    return with_options


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise ConfigError("The current folder has been removed. Change to another.") from None


def say(text: str, *, err: bool = False) -> None:
    click.echo(visible(text), err=err)


def table(rows: Iterable[Sequence[str]]) -> str:
    cells = [[" ".join(visible(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
