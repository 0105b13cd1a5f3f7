"""What the `koda mcp` commands have in common."""

from dataclasses import replace
from functools import wraps
from typing import Any

import click

from tui.cli.shared import Handler, in_project, say
from tui.runtime.config.store import ConfigStore, Scope
from tui.runtime.protocol.options import Options
from tui.runtime.workspace.workspace import Workspace, shorten_home

scope_option = click.option(
    "--project",
    "scope",
    is_flag=True,
    callback=lambda _context, _option, is_set: "project" if is_set else "user",
    help="Save it in the project's koda.toml.",
)


def with_store(handler: Handler) -> Handler:
    @wraps(handler)
    def loaded(options: Options, **rest: Any) -> Any:
        store = ConfigStore(Workspace(options.folder.resolve()), replace(options, no_sandbox=False))
        if store.project.has_config and not store.project_trusted:
            say("The project's koda.toml is left out until you run `koda trust`.", err=True)
        return handler(store, **rest)

    return in_project(loaded)


def file_of(store: ConfigStore, scope: Scope) -> str:
    return shorten_home(store.project_file if scope == "project" else store.user_file)
