"""What the `koda mcp` commands have in common."""

import sys
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, Literal

import anyio
import click

from tui.api import mcp_admin
from tui.cli.shared import Handler, in_project, say
from tui.runtime.protocol.options import Options
from tui.runtime.protocol.questions import NO, YES, Answer, Question
from tui.runtime.util.errors import ConfigError
from tui.runtime.util.text import one_line

Scope = Literal["user", "project"]

scope_option = click.option(
    "--project",
    "scope",
    is_flag=True,
    callback=lambda _context, _option, is_set: "project" if is_set else "user",
    help="Save it in the project's koda.toml.",
)
yes_option = click.option(
    "--yes", "-y", is_flag=True, help="Confirm what is shown, without asking."
)


def with_admin(*, confirms: bool = False) -> Callable[[Callable[..., Awaitable[Any]]], Handler]:
    """Gives an async handler the admin service. With `confirms`, it needs no --yes."""

    def decorate(handler: Callable[..., Awaitable[Any]]) -> Handler:
        @wraps(handler)
        def run(options: Options, yes: bool = False, **rest: Any) -> Any:
            asked: list[Question] = []

            async def ask(question: Question) -> Answer:
                # --yes covers what the command itself shows, and not a later host or sign-in.
                is_first, at_terminal = not asked, sys.stdin.isatty()
                asked.append(question)
                say(f"{question.preview}\n\n{question.note}\n", err=not confirms)
                if is_first and not (yes or confirms or at_terminal):
                    raise ConfigError(
                        "Nothing was done. To confirm the above from a script, add --yes."
                    )
                agreed = (is_first and (yes or confirms)) or (
                    at_terminal and click.confirm(one_line(question.title), err=True)
                )
                return Answer((YES if agreed else NO).key)

            async def serve() -> Any:
                async with mcp_admin(options, ask, lambda text: say(text, err=True)) as admin:
                    return await handler(admin, **rest)

            return anyio.run(serve)

        return in_project(run)

    return decorate
