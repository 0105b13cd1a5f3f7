"""What a slash command is, and the part of the console that it may use."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from textual.app import App
from textual.screen import Screen, ScreenResultCallbackType

from tui.runtime.protocol.agents import Mode
from tui.runtime.protocol.commands import Command
from tui.widgets.composer import Composer
from tui.widgets.keys import Keys
from tui.widgets.transcript import Transcript

if TYPE_CHECKING:
    from tui.api import Koda

T = TypeVar("T")


class Chat(Protocol):
    """One session's screen, as a slash command sees it."""

    koda: Koda
    keys: Keys
    composer: Composer
    transcript: Transcript

    @property
    def app(self) -> App[Any]: ...

    @property
    def busy(self) -> bool: ...

    @property
    def mode(self) -> Mode: ...

    def send(self, command: Command) -> None: ...

    def prompt(self, text: str, shown: str = "") -> None: ...

    def notice(self, text: str, level: Literal["info", "warning", "error"] = "info") -> None:
        """Add a row to the transcript. It is not stored in the session."""

    def show(self, dialog: Screen[T], then: ScreenResultCallbackType[T] | None = None) -> None:
        """Open a dialog over this session, even if the user is looking at another."""

    def toggle_mode(self, mode: Mode) -> None: ...

    def slash_commands(self) -> list[Slash]: ...

    def quit(self) -> None: ...


@dataclass(frozen=True)
class Slash:
    """`run` gets the text after the name. A KodaError or OSError from it is shown to the user.

    Keys wait for `run`, so that what is typed next can't overtake it. It must therefore never wait
    for the user.
    """

    name: str
    summary: str
    run: Callable[[Chat, str], Awaitable[object] | None]
    argument: str = ""  # how help writes what may follow the name; empty if nothing may
