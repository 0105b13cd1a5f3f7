"""`koda undo`."""

import os
import signal
import sys

import anyio
import click

from tui.cli.shared import in_project, say
from tui.runtime.protocol import events
from tui.runtime.protocol.options import PICK_SESSION, Options
from tui.runtime.protocol.questions import Answer, Question
from tui.runtime.util.errors import first_of


@click.command()
@click.option("--redo", is_flag=True, help="Bring back what was last undone.")
@click.option("--session", metavar="ID", help="This session, and not the one that changed last.")
@in_project
def undo(options: Options, redo: bool, session: str | None) -> int:
    """Reverse the agent's latest changes to files."""
    from tui import api

    wanted = session or (options.resume if options.resume != PICK_SESSION else None)
    saved = api.saved_undo(options, wanted, _show, _ask, attended=sys.stdin.isatty())
    status = 1

    async def stop_on_a_signal(work: anyio.CancelScope) -> None:
        nonlocal status
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGHUP, signal.SIGTERM) as signals:
            async for number in signals:
                status = 128 + number
                work.cancel()

    async def reverse() -> None:
        nonlocal status
        async with anyio.create_task_group() as tasks:
            with anyio.CancelScope() as work:
                tasks.start_soon(stop_on_a_signal, work)
                status = 0 if await saved.reverse(redo=redo) else 1
            tasks.cancel_scope.cancel()

    try:
        anyio.run(reverse)
    except BaseExceptionGroup as group:
        raise first_of(group) from None
    finally:
        for warning in dict.fromkeys(saved.warnings):
            say(warning, err=True)
    return status


def _show(event: events.Event) -> None:
    erase = "\r\x1b[K" if sys.stderr.isatty() else ""
    if isinstance(event, events.Progressed) and erase:
        click.echo(f"{erase}{event.label}: {event.fraction or 0:.0%}", err=True, nl=False)
    elif isinstance(event, events.Noticed):
        click.echo(erase, err=True, nl=False)
        say(event.text)


async def _ask(question: Question) -> Answer | None:
    """It waits for the line without blocking, so that Ctrl+C is handled meanwhile."""
    if not sys.stdin.isatty():
        return None
    choices = (f"  {choice.key}  {choice.label}" for choice in question.choices)
    say("\n".join(filter(None, (question.title, question.preview, question.note, *choices))))
    keys = [choice.key for choice in question.choices]
    while True:
        click.echo(f"Your answer ({', '.join(keys)}): ", nl=False)
        await anyio.wait_readable(sys.stdin.fileno())
        if not (line := os.read(sys.stdin.fileno(), 1024)):
            return None
        if (key := line.decode(errors="replace").strip().lower()) in keys:
            return Answer(key)
