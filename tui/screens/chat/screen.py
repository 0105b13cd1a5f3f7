"""The main screen: the conversation, and under it everything that the user steers with."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, TypeVar

from textual import events as ui
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.screen import Screen, ScreenResultCallbackType

from tui.runtime.protocol import commands, events
from tui.runtime.protocol.agents import Mode
from tui.runtime.protocol.options import PICK_SESSION
from tui.runtime.util.text import one_line
from tui.runtime.workspace.workspace import shorten_home
from tui.screens.chat import slash_commands
from tui.screens.chat.keymap import Keyboard
from tui.screens.chat.submit import Outbox
from tui.screens.dialogs.base import BaseScreen
from tui.screens.slash import Slash
from tui.terminal.early_input import SHORT_SCREEN
from tui.widgets.composer import Composer
from tui.widgets.composer.menu import Menu, Suggestion
from tui.widgets.keys import Keys
from tui.widgets.strips.activity import Activity, Queue, Todos
from tui.widgets.strips.find import FindLine
from tui.widgets.strips.hints import Hints
from tui.widgets.strips.next_action import Offers
from tui.widgets.strips.status import StatusBar
from tui.widgets.strips.strip import Rows
from tui.widgets.subagents import SubagentPanes
from tui.widgets.transcript import Transcript, warm_up

if TYPE_CHECKING:
    from tui.api import Koda
    from tui.screens.chat.approval_keys import Asker

T = TypeVar("T")
WARM_UP_AFTER_S = 0.3  # a prompt that was typed ahead goes first
_PLACEHOLDERS = {
    "ask": "Ask about the project, or say what to change",
    "plan": "Say what to plan; nothing will be changed",
    "auto": "Say what to change; what /undo covers runs unasked",
}


class ChatScreen(BaseScreen[None], inherit_bindings=False):
    AUTO_FOCUS = "Composer"
    koda: Koda  # once it is built; commands are held until then

    def __init__(self, typed: str = "") -> None:
        super().__init__(id="chat")
        self.keys = Keys()
        self.status: events.StatusChanged | None = None
        self.asker: Asker | None = None
        self.transcript = Transcript()
        self.panes = SubagentPanes()
        self.todos = Todos()
        self.queue = Queue()
        self.activity = Activity(self.keys)
        self.offers = Offers(self.keys)
        self.find = FindLine(self.transcript)
        self.composer = Composer(typed, self._suggestions)
        self.composer.placeholder = _PLACEHOLDERS["ask"]
        self.hints = Hints()
        self.status_bar = StatusBar()
        self.outbox = Outbox(self)
        self.keyboard = Keyboard(self)
        self._mode_before_plan: Mode = "ask"

    def compose(self) -> ComposeResult:
        # What is above gives way, so that nothing can push the composer off the screen.
        yield Vertical(self.transcript, self.panes, self.activity, self.todos, self.queue)
        yield from (self.offers, self.find, self.composer.menu, self.composer)
        yield from (self.hints, self.status_bar)

    def on_mount(self) -> None:
        self.keyboard.show_hints()
        self.app.screen_change_signal.subscribe(self, self._move_question, immediate=True)

    # What slash commands and the other screens use

    @property
    def busy(self) -> bool:
        return bool(self.status and self.status.busy)

    @property
    def mode(self) -> Mode:
        return self.status.mode if self.status else "ask"

    @property
    def composing(self) -> bool:
        return self.focused in (None, self.composer)

    @property
    def awaits_a_prompt(self) -> bool:
        """Whether the user is in the middle of nothing: no draft, no search, no other screen."""
        started = self.composer.text or self.composer.searching or self.find.is_open
        return self.is_active and self.composing and not started

    def send(self, command: commands.Command) -> None:
        if isinstance(command, commands.Interrupt):
            if waiting := self.outbox.recall():
                self.composer.put_back(waiting)
            if not self.status:
                return
        self.koda.send(command)

    def prompt(self, text: str, shown: str = "") -> None:
        self.send(commands.Prompt(text, shown))

    def notice(self, text: str, level: Literal["info", "warning", "error"] = "info") -> None:
        self.transcript.apply(events.Noticed(text, level))

    def show(self, dialog: Screen[T], then: ScreenResultCallbackType[T] | None = None) -> None:
        self.app.push_screen(dialog, then)

    def quit(self) -> None:
        self.app.exit()

    def toggle_mode(self, mode: Mode) -> None:
        """Leaving plan mode goes back to the mode before it."""
        back = self._mode_before_plan if mode == "plan" else "ask"
        if self.mode == "plan" and back == "auto":
            self.send(commands.SetMode("ask"))  # at once, where auto mode may have to ask first
            mode = "auto"
        elif self.mode == mode:
            mode = back
        self.send(commands.SetMode(mode))

    def slash_commands(self) -> list[Slash]:
        skills = slash_commands.skill_commands(self.koda) if self.status else []
        named: dict[str, Slash] = {}
        for command in (*slash_commands.COMMANDS, *skills):
            named.setdefault(command.name, command)
        return list(named.values())

    def _suggestions(self) -> Iterator[Suggestion]:
        for command in self.slash_commands():
            yield Suggestion(f"/{command.name} {command.argument}".strip(), command.summary)

    # Events from the runtime

    def apply(self, event: events.Event) -> None:
        for widget in (self.transcript, self.panes, self.activity, self.todos, self.offers):
            widget.apply(event)
        match event:
            case events.StatusChanged():
                self._show_status(event)
            case events.QueueChanged():
                self.outbox.queue_changed(event.prompts)
            case events.QuestionAsked():
                from tui.screens.chat.approval_keys import Asker

                self.asker = Asker(self, event)
                self._share_rows()
                self.asker.place()
            case events.QuestionClosed() if self.asker and self.asker.id == event.id:
                self.asker.close()
                self.asker = None
                self._share_rows()

    def _show_status(self, status: events.StatusChanged) -> None:
        before, self.status = self.status, status
        root = self.koda.workspace.root
        self.status_bar.show(status, shorten_home(root))
        if before is None:
            self.composer.root = root
            self.run_worker(self._begin)  # type: ignore[arg-type]
        elif status.mode == "plan" != before.mode:
            self._mode_before_plan = before.mode
        if before is None or (status.mode, status.withheld) != (before.mode, before.withheld):
            self._show_mode(status)
        if before is None or status.busy != before.busy:
            self.keyboard.interrupted = False
            self.keyboard.show_hints()

    async def _begin(self) -> None:
        if not self.koda.status.model:
            from tui.screens.views.model import ModelScreen

            await self.app.push_screen_wait(ModelScreen(self.koda, self.keys))
        if self.koda.options.resume == PICK_SESSION:
            await self.outbox.run_by_name("sessions")
        await self.outbox.start()
        self.set_timer(WARM_UP_AFTER_S, lambda: self.run_worker(warm_up, thread=True))

    def _show_mode(self, status: events.StatusChanged) -> None:
        composer = self.composer
        composer.update_classes({f"-{mode}": mode == status.mode for mode in _PLACEHOLDERS})
        composer.placeholder = _PLACEHOLDERS[status.mode]
        titles = {"plan": "Plan mode", "auto": "Auto mode"}
        composer.border_title = Content(titles[status.mode]) if status.mode in titles else None
        withheld = one_line(", ".join(status.withheld), 400)
        label = f"Withheld ({len(status.withheld)}): {withheld}"
        composer.border_subtitle = Content(label) if withheld else None
        composer.redraw()

    def _share_rows(self) -> None:
        """A question gets the room that it needs, and so does the conversation when it is short."""
        asking, short = self.asker is not None, self.app.size.height < SHORT_SCREEN
        self.set_class(short, "-short")
        self.set_class(asking, "-asking")
        for rows in (self.activity, self.offers, self.composer.menu):
            rows.set_aside(asking)
        self.todos.set_aside(asking or short)
        for minor in (self.queue, self.find, self.status_bar):
            minor.set_aside(asking and short)
        self.composer.cramped = asking
        self.composer.redraw()
        self.keyboard.show_hints()

    def _move_question(self, _: Screen[object]) -> None:
        if self.asker:
            self.asker.place()

    # Events from Textual

    def on_resize(self) -> None:
        self._share_rows()
        for rows in self.query(Rows):
            rows.redraw()

    def on_descendant_focus(self) -> None:
        if self.focused is self.composer:  # a click or Tab ends a search too
            self.keyboard.to_the_composer()
        self.keyboard.show_hints()

    def on_click(self) -> None:
        self.keyboard.show_hints()

    async def on_menu_clicked(self, _: Menu.Clicked) -> None:
        if chosen := self.composer.menu.current:
            await self.keyboard.perform("send" if chosen.label.startswith("/") else "browse")

    def on_mouse_scroll_down(self, event: ui.MouseEvent) -> None:
        self._wheel(event, 1)

    def on_mouse_scroll_up(self, event: ui.MouseEvent) -> None:
        self._wheel(event, -1)

    def _wheel(self, event: ui.MouseEvent, direction: int) -> None:
        """Over the composer and the rows around it, which have nothing of their own to scroll."""
        under, _ = self.get_widget_at(*event.screen_offset)
        if isinstance(under, Menu):
            under.move(direction)
        elif isinstance(under, Rows):
            self.transcript.scroll_rows(direction * int(self.app.scroll_sensitivity_y))

    def on_transcript_copied(self, message: Transcript.Copied) -> None:
        self.app.copy_to_clipboard(message.text)
