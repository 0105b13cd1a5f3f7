"""One session's screen: the conversation, the strips under it, and the composer."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal, TypeVar

from textual import events as ui
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.errors import NoWidget
from textual.screen import Screen, ScreenResultCallbackType
from textual.widget import Widget

from tui.runtime.protocol import commands, events
from tui.runtime.protocol.agents import MAIN, Mode
from tui.runtime.protocol.options import PICK_SESSION, Options
from tui.runtime.util.errors import KodaError
from tui.runtime.util.text import one_line
from tui.runtime.workspace.git_files import branch_of
from tui.runtime.workspace.workspace import shorten_home
from tui.screens.chat import key_hints, slash_commands
from tui.screens.chat.approval_keys import Asker
from tui.screens.chat.submit import Outbox
from tui.screens.dialogs.base import BaseScreen
from tui.screens.slash import Sessions, Slash
from tui.terminal.early_input import SHORT_SCREEN
from tui.widgets.composer import Composer
from tui.widgets.composer.draft import PromptDraft
from tui.widgets.composer.menu import Menu, Suggestion
from tui.widgets.keys import NO_KEY, Keys
from tui.widgets.strip import Rows, share
from tui.widgets.strips.activity import Activity, Queue, Todos
from tui.widgets.strips.find import FindLine
from tui.widgets.strips.hints import Hints
from tui.widgets.strips.next_action import Offers
from tui.widgets.strips.status import StatusBar, Surroundings
from tui.widgets.strips.tabs import TabRow, TabState
from tui.widgets.subagents import SubagentPanes
from tui.widgets.transcript import Transcript, warm_up

if TYPE_CHECKING:
    from tui.api import Koda

T = TypeVar("T")
WARM_UP_AFTER_S = 0.3  # This lets a prompt that was typed ahead go first.
_MAY_CHANGE_THE_TAB = (
    events.StatusChanged,
    events.QuestionAsked,
    events.QuestionClosed,
    events.SessionOpened,
)
_PLACEHOLDERS = {
    "ask": "Ask about the project, or say what to change",
    "plan": "Say what to plan; nothing will be changed",
    "auto": "Say what to change; what /undo covers runs unasked",
}


class ChatScreen(BaseScreen[None], inherit_bindings=False):
    """Shows one session. Its dialogs stack over it in a Textual mode of its own, named `tab_id`."""

    AUTO_FOCUS = "Composer"
    koda: Koda  # This is set once it is built. The outbox holds what is entered until then.

    def __init__(
        self, tab_id: str, options: Options, keys: Keys, tabs: Sessions, typed: str = ""
    ) -> None:
        super().__init__()
        self.options, self.keys, self.tabs = options, keys, tabs
        self.tab_id = tab_id
        self.status: events.StatusChanged | None = None
        self.asker: Asker | None = None
        self.interrupted = False  # Ctrl+C has interrupted this turn, so the next one quits.
        self.mounted = asyncio.Event()
        self.tab_row = TabRow(keys)
        self.transcript = Transcript()
        self.panes = SubagentPanes()
        self.todos = Todos()
        self.queue = Queue()
        self.activity = Activity(keys)
        self.offers = Offers(keys)
        self.find = FindLine(self.transcript)
        self.composer = Composer(typed, self._suggestions)
        self.composer.placeholder = _PLACEHOLDERS["ask"]
        self.hints = Hints()
        self.status_bar = StatusBar()
        self.outbox = Outbox(self, self._show_queue)
        self._mode_before_plan: Mode = "ask"
        self._branch = ""
        self._last_turn: TabState = "idle"

    def compose(self) -> ComposeResult:
        yield self.tab_row
        # These shrink first, so that nothing can push the composer off the screen.
        yield Vertical(self.transcript, self.panes, self.activity, self.todos, self.queue)
        yield from (self.offers, self.find, self.composer.menu, self.composer)
        yield from (self.hints, self.status_bar)

    async def on_mount(self) -> None:
        self.show_hints()
        self.app.screen_change_signal.subscribe(self, self._place_question, immediate=True)
        if first := self.options.prompt:
            try:
                await self.outbox.submit(PromptDraft(first))
            except KodaError as refusal:
                self.composer.put_back([PromptDraft(first)])
                self.notify(str(refusal), severity="warning")
        self.call_later(self.mounted.set)

    def on_unmount(self) -> None:
        self.mounted.set()  # A session that is still starting waits for this.

    # What the keyboard, the slash commands and the tabs use

    @property
    def is_shown(self) -> bool:
        return self.app.current_mode == self.tab_id

    @property
    def tab_label(self) -> str:
        """The session's name. It is empty when there is no other session to tell it from."""
        return (self.options.task or MAIN) if len(self.tabs.labels) > 1 else ""

    @property
    def tab_state(self) -> TabState:
        if self.asker:
            return "waiting"
        return "working" if self.busy or not self.status else self._last_turn

    @property
    def running_jobs(self) -> list[str]:
        return [job.command for job in self.koda.jobs.running] if self.status else []

    @property
    def shows_a_draft(self) -> bool:
        return self.is_active and bool(self.composer.text)

    @property
    def can_interrupt(self) -> bool:
        return self.busy or bool(self.outbox.waiting)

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
        self.app.push_screen(dialog, then, mode=self.tab_id)

    def quit(self) -> None:
        self.tabs.quit()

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

    def _resources(self) -> list[Suggestion]:
        return [Suggestion(each.mention, each.description) for each in self.koda.resources()]

    def focus_composer(self) -> None:
        self.find.close()
        self.transcript.end_search()
        self.set_focus(self.composer)

    def mount_question(self, box: Widget) -> None:
        if self.is_active:
            self.mount(box, before=self.composer.menu)
        else:
            self.app.screen.mount(box.add_class("-docked"))

    def show_hints(self) -> None:
        """Name the keys that work now. Esc is named in one place only: where it would act."""
        escape_is_free = self.composing and not (self.find.is_open or self.composer.takes_escape)
        self.activity.offer_interrupt(escape_is_free)
        self.offers.offer_dismissal(escape_is_free and not self.can_interrupt)
        if self.asker:
            hints = []
        elif self.find.is_open:
            hints = key_hints.while_finding(self.keys)
        elif not self.composing:
            hints = key_hints.in_a_pane(self.keys, subagent=self.focused is not self.transcript)
        else:
            hints = key_hints.in_the_composer(self.keys, self.composer, self.mode, busy=self.busy)
        self.hints.show([hint for hint in hints if hint[0] != NO_KEY])

    def share_rows(self) -> None:
        """The strips between the transcript and the composer get a third of the screen at most."""
        rows = self.app.size.height // 3 - 1  # The activity row is always there.
        share(rows, (self.offers, self.panes, self.todos, self.queue))

    def catch_up(self) -> None:
        self._make_room()
        super().catch_up()

    # Events from the runtime

    def apply(self, event: events.Event) -> None:
        for widget in (self.transcript, self.panes, self.activity):
            widget.apply(event)
        if isinstance(event, events.Stored | events.SessionOpened):
            self.todos.apply(event)
            self.offers.apply(event)
            self.share_rows()
        match event:
            case events.StatusChanged():
                self._show_status(event)
            case events.ToolsChanged():
                self._show_status_bar()
            case events.QueueChanged():
                self.outbox.queue_changed(event.prompts)
            case events.QuestionAsked():
                self.asker = Asker(self, event)
                self._make_room()
                self._place_question()
            case events.QuestionClosed() if self.asker and self.asker.id == event.id:
                self.asker.close()
                self.asker = None
                self._make_room()
            case events.SessionOpened() | events.PromptSubmitted():
                self._last_turn = "idle"
            case events.TurnSummarized(passed=False):
                self._last_turn = "checks failed"
            case events.TurnSummarized():
                current = event.passed and (event.after_last_edit or not event.files)
                self._last_turn = "checks passed" if current else "done"
            case events.TurnFinished() if event.outcome != "done":
                if self._last_turn != "checks failed":  # That says more than "failed" does.
                    self._last_turn = event.outcome
        if isinstance(event, _MAY_CHANGE_THE_TAB):
            self.tabs.changed()

    def _show_queue(self, prompts: Sequence[str]) -> None:
        self.queue.show(prompts)
        self.share_rows()

    def _show_status(self, status: events.StatusChanged) -> None:
        before, self.status = self.status, status
        self._show_status_bar()
        if before is None:
            self.composer.root, self.composer.resources = self.koda.workspace.root, self._resources
            self.run_worker(self._begin)  # type: ignore[arg-type]
        elif status.mode == "plan" != before.mode:
            self._mode_before_plan = before.mode
        if before is None or (status.mode, status.withheld) != (before.mode, before.withheld):
            self._show_mode(status)
        if before is None or status.busy != before.busy:
            self.interrupted = False
            self.show_hints()
            if not status.busy:
                self.look_up_branch()

    def _show_status_bar(self) -> None:
        if self.status:
            workspace, jobs = self.koda.workspace, len(self.running_jobs)
            folder = shorten_home((workspace.original or workspace).root)
            branch = f"task {self.options.task}" if self.options.task else self._branch
            self.status_bar.show(self.status, Surroundings(folder, branch, jobs, self.options.yes))

    def look_up_branch(self) -> None:
        async def look_up() -> None:
            self._branch = await asyncio.to_thread(branch_of, self.koda.workspace.top)
            self._show_status_bar()

        if self.status:
            self.run_worker(look_up)  # type: ignore[arg-type]

    async def _begin(self) -> None:
        workspace = self.koda.workspace
        if self.options.task:
            self.transcript.name_place(f"This is the task {self.options.task}, in a side copy.")
        elif workspace.top != workspace.root:
            top = shorten_home(workspace.top)
            self.transcript.name_place(f"The project is the repository {top}, above this folder.")
        if not self.koda.status.model:
            from tui.screens.views.model import ModelScreen

            await self.app.push_screen_wait(ModelScreen(self.koda, self.keys), mode=self.tab_id)
        if self.options.resume == PICK_SESSION:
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

    def _make_room(self) -> None:
        """Hide the minor strips while a question is open, and on a short screen."""
        asking, short = self.asker is not None, self.app.size.height < SHORT_SCREEN
        self.set_class(short, "-short")
        self.set_class(asking, "-asking")
        for rows in (self.activity, self.offers, self.composer.menu):
            rows.set_aside(asking)
        self.todos.set_aside(asking or short)
        for minor in (self.queue, self.find, self.status_bar, self.tab_row):
            minor.set_aside(asking and short)
        self.composer.cramped = asking
        self.composer.redraw()
        self.share_rows()
        self.show_hints()

    def _place_question(self, _: object = None) -> None:
        """A hidden tab's question is on no screen, so it can't take keys."""
        if self.asker and self.is_shown:
            self.asker.place()
        elif self.asker:
            self.asker.close()

    # Events from Textual

    def on_resize(self) -> None:
        self.catch_up()

    def on_descendant_focus(self) -> None:
        if self.focused is self.composer:  # A click or Tab ends a search too.
            self.focus_composer()
        self.show_hints()

    def on_click(self) -> None:
        self.show_hints()

    def on_mouse_scroll_down(self, event: ui.MouseEvent) -> None:
        self._wheel(event, 1)

    def on_mouse_scroll_up(self, event: ui.MouseEvent) -> None:
        self._wheel(event, -1)

    def _wheel(self, event: ui.MouseEvent, direction: int) -> None:
        """Over the composer and the rows around it, which have nothing of their own to scroll."""
        try:
            under, _ = self.get_widget_at(*event.screen_offset)
        except NoWidget:  # A terminal can report a place off the screen.
            return
        if isinstance(under, Menu):
            under.move(direction)
        elif isinstance(under, Rows):
            self.transcript.scroll_rows(direction * int(self.app.scroll_sensitivity_y))

    def on_transcript_copied(self, message: Transcript.Copied) -> None:
        self.app.copy_to_clipboard(message.text)
