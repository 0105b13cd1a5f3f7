"""Slash commands. Completion, the palette and /help all read this table and the one in `views`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from tui.runtime.commands import Compact, OpenSession, Redo, Undo
from tui.runtime.errors import KodaError
from tui.runtime.frozen import frozen
from tui.runtime.workspace import shorten_home

if TYPE_CHECKING:
    from tui.screens.chat import ChatScreen


@frozen
class Slash:
    """`run` gets the text after the name. A KodaError or OSError from it is shown to the user.

    Keys wait for it, so that what is typed next can't overtake it. It must never wait for the user.
    """

    name: str
    summary: str
    run: Callable[[ChatScreen, str], Awaitable[object] | None]
    argument: str = ""  # how help writes what may follow the name; empty if nothing may


def _help(chat: ChatScreen, _: str) -> None:
    from tui.screens.help import HelpScreen

    chat.app.push_screen(HelpScreen(chat.slash_commands(), chat.keys))


def _plan(chat: ChatScreen, task: str) -> None:
    if not task or chat.mode != "plan":
        chat.toggle_mode("plan")
    if task:
        chat.prompt(task)


async def _export(chat: ChatScreen, path: str) -> None:
    written = await chat.koda.runtime.export(chat.koda.workspace.resolve(path) if path else None)
    chat.notice(f"Saved the conversation as {shorten_home(written)}")


def _copy(chat: ChatScreen, which: str) -> None:
    if not which:
        if not (reply := chat.transcript.last_reply()):
            raise KodaError("There is no reply to copy yet.")
        return chat.app.copy_to_clipboard(reply)
    blocks = {str(n): code for n, code in enumerate(chat.transcript.code_blocks(), 1)}
    if not blocks:
        raise KodaError("No reply has a code block yet. /copy alone copies the last reply.")
    if (code := blocks.get(str(len(blocks)) if which.lower() == "code" else which)) is None:
        raise KodaError(f"Write /copy code for the last block, or a number up to {len(blocks)}.")
    return chat.app.copy_to_clipboard(code)


COMMANDS = (
    Slash("help", "List the commands and keys", _help),
    Slash("plan", "Toggle plan mode: read, and change nothing", _plan, "[task]"),
    Slash(
        "auto",
        "Toggle auto mode: what /undo covers runs unasked",
        lambda c, _: c.toggle_mode("auto"),
    ),
    Slash("new", "Start a new conversation", lambda c, _: c.send(OpenSession())),
    Slash(
        "compact",
        "Summarise the conversation to free context",
        lambda c, focus: c.send(Compact(focus)),
        "[focus]",
    ),
    Slash("undo", "Take back the last turn's changes to files", lambda c, _: c.send(Undo())),
    Slash("redo", "Bring back what /undo took", lambda c, _: c.send(Redo())),
    Slash("copy", "Copy the last reply, or one of its code blocks", _copy, "[code|N]"),
    Slash("export", "Save the conversation as Markdown", _export, "[file]"),
)
# What other agents call them. These are understood, and not listed.
ALIASES = {"exit": "quit", "clear": "new", "resume": "sessions", "models": "model"}
