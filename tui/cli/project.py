"""`koda trust` and `koda undo`."""

import sys
from dataclasses import replace

import click

from tui.cli.shared import in_project, say
from tui.runtime.protocol import events
from tui.runtime.protocol.options import LAST_SESSION, PICK_SESSION, Options
from tui.runtime.protocol.questions import Answer, Question
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import Workspace


@click.command()
@in_project
def trust(options: Options) -> int:
    """Show the project's settings, and trust them until they change."""
    from tui.runtime.config.store import ConfigStore
    from tui.tools.mcp.setup.plan import install_steps

    options = replace(options, trust=False, project_config=True)
    store = ConfigStore(Workspace(options.folder.resolve()), options)
    if not store.awaits_trust:
        say(
            "Already trusted."
            if store.project_trusted
            else "This project has no settings to trust."
        )
        return 0
    shown = store.project
    say(shown.preview(install_steps) + "\n")
    if sys.stdin.isatty() and not click.confirm("Approve every command, grant and endpoint above?"):
        return 1
    store.trust(shown)
    say("Trusted, until it changes.")
    return 0


@click.command()
@click.option("--redo", is_flag=True, help="Bring back what was last undone.")
@click.option("--session", metavar="ID", help="Another session than the last.")
@in_project
def undo(options: Options, redo: bool, session: str | None) -> int:
    """Take back the agent's latest changes to files."""
    import anyio

    from tui.runtime.agent.conversation import Conversation
    from tui.runtime.protocol.bus import Bus
    from tui.runtime.storage import session_file
    from tui.runtime.undo.undo import Undo

    workspace = Workspace(options.folder.resolve())
    wanted = session or (options.resume != PICK_SESSION and options.resume) or LAST_SESSION
    saved = session_file.resume(workspace, wanted)
    if saved.is_copy:
        raise KodaError("That session is open in a console. Use /undo there.")
    for warning in saved.warnings:
        say(warning, err=True)
    bus = Bus(attended=False)
    conversation = Conversation(saved.file, saved.events, bus.emit)
    undoer = Undo(workspace, bus.emit, _ask_here, attended=sys.stdin.isatty())
    for event in saved.events:
        undoer.apply(event)
    levels = set()

    def follow(event: events.Event) -> None:
        conversation.record(event)
        if isinstance(event, events.Stored):
            undoer.apply(event)
        if isinstance(event, events.Noticed):
            levels.add(event.level)
            say(event.text)

    bus.subscribe(follow)
    try:
        anyio.run(undoer.redo if redo else undoer.undo)
    finally:
        conversation.close()
    return int("error" in levels)


async def _ask_here(question: Question) -> Answer | None:
    if not sys.stdin.isatty():
        return None
    choices = (f"  {choice.key}  {choice.label}" for choice in question.choices)
    say("\n".join(filter(None, (question.title, question.preview, question.note, *choices))))
    keys = click.Choice([choice.key for choice in question.choices], case_sensitive=False)
    return Answer(click.prompt("Your answer", type=keys))
