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
from tui.widgets.strips.tabs import TabLabel
from tui.widgets.transcript import Transcript

if TYPE_CHECKING:
    from tui.api import Koda

T = TypeVar("T")


class Sessions(Protocol):
    """The console's tabs. Each is one session, and a task's tab has the task's name."""

    @property
    def labels(self) -> list[TabLabel]: ...

    async def start_task(self, prompt: str) -> None:
        """Start a task in a new tab, and go there."""

    def open_task(self, name: str) -> None:
        """Go to the task's tab. If it has none, resume the task in a new one."""

    async def close_task(self, name: str) -> None:
        """End the task's session and remove its tab, if it has one. Its files stay."""

    def changed(self) -> None:
        """A tab's state may have changed."""

    def quit(self) -> None:
        """Leave koda. If that would end a job or another tab's turn, the first call only warns."""


class Chat(Protocol):
    """One session's screen, as a slash command sees it."""

    koda: Koda
    tabs: Sessions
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
