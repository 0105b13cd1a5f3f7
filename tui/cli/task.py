"""`koda task`: list, show, merge and drop tasks from a shell or a script."""

import json
import sys
from dataclasses import asdict

import anyio
import click

from tui import api
from tui.cli.shared import in_project, say, table
from tui.runtime.protocol.options import Options
from tui.runtime.protocol.results import FileVersions
from tui.runtime.util.diffs import is_binary, unified
from tui.runtime.util.errors import KodaError
from tui.runtime.util.naming import counted, quoted, some
from tui.runtime.util.secrets import redact
from tui.runtime.util.text import one_line


@click.group()
@in_project
def task(_: Options) -> None:
    """List, review, merge or drop the tasks that run in side copies."""


@task.command("list")
@click.option("--json", "as_json", is_flag=True)
@in_project
def list_tasks(options: Options, as_json: bool) -> None:
    """List the tasks of this workspace."""
    found = anyio.run(api.tasks_in(options).list)
    if as_json:
        click.echo(json.dumps([asdict(info) for info in found], indent=2))
    elif found:
        rows = [
            (
                info.name,
                "open" if info.is_open else "closed",
                str(info.changed),
                one_line(info.prompt, 60),
            )
            for info in found
        ]
        say(table([("TASK", "STATE", "FILES", "PROMPT"), *rows]))
    else:
        say("There is no task here. Start one with koda --task NAME, or /task.", err=True)


@task.command()
@click.argument("name")
@in_project
def diff(options: Options, name: str) -> None:
    """Print all that the task has changed, as a unified diff."""
    for file in anyio.run(api.tasks_in(options).versions, name):
        _print_diff(file)


@task.command()
@click.argument("name")
@in_project
def merge(options: Options, name: str) -> int:
    """Bring the task's changes into the workspace. On a conflict, change nothing and exit 1."""
    tasks = api.tasks_in(options)
    plan = anyio.run(tasks.merge, name, api.applier(options))
    for conflict in plan.conflicts:
        say(f"Conflict in {quoted(conflict.path)}: {conflict.reason}.", err=True)
        if conflict.marked:
            _print_diff(conflict.versions)
    if plan.conflicts:
        say(f"Nothing was changed. To resolve it: koda --task {name}, then m in /diff.", err=True)
        return 1
    done = f"Merged {counted(len(plan.files), 'file')}. koda undo reverts the merge."
    say(done if plan.files else "Your files already hold all of this task's changes.")
    for note in plan.notes:
        say(note)
    if plan.left_out:
        left = some([quoted(path) for path in plan.left_out])
        say(f"The task is kept, as these are not merged: {left}. koda task drop deletes it.")
        say(f"Its files are in {anyio.run(tasks.info, name).path}")
    elif anyio.run(tasks.info, name).is_open:
        say("The task is kept, as it is open in koda.")
    else:
        anyio.run(tasks.drop, name)
    return 0


@task.command()
@click.argument("name")
@click.option("-y", "--yes", "--force", is_flag=True, help="Even if it holds unmerged changes.")
@in_project
def drop(options: Options, name: str, yes: bool) -> None:
    """Delete the task, with its copy and its sessions."""
    tasks = api.tasks_in(options)
    if not (yes or options.yes) and (unmerged := anyio.run(tasks.unmerged, name)):
        warning = f"The task {name} has unmerged changes: {some([*map(quoted, unmerged)])}."
        if not sys.stdin.isatty():
            raise KodaError(f"{warning} Merge it, or add --yes to delete them.")
        say(warning)
        if not click.confirm("Delete them for good?"):
            raise click.exceptions.Exit(1)
    anyio.run(tasks.drop, name)
    say(f"Dropped {name}.")


def _print_diff(file: FileVersions) -> None:
    before, after = file.data
    if file.before and file.after and file.before.mode != file.after.mode:
        say(f"old mode {file.before.mode:o}\nnew mode {file.after.mode:o} {quoted(file.path)}")
    if file.withheld or is_binary(before or b"") or is_binary(after or b""):
        say(f"The {file.withheld or 'binary'} file {quoted(file.path)} differs.")
    elif text := redact(unified(file.path, before, after)):
        say(text.removesuffix("\n"))
